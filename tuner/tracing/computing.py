"""Computes a traced call with the reference, and finds where it uses data as an index."""

import math
import time
from collections.abc import Sequence
from contextlib import closing

from iree.compiler import ir

from dispatch_ir.elements import bits, is_float
from dispatch_ir.families.summary import Family
from dispatch_ir.graph import (
    Dispatch,
    Extract,
    Result,
    Scalar,
    Shape,
    Size,
    Symbol,
    Tensor,
    operands_of,
)
from dispatch_ir.reference import NoReferenceError
from dispatch_ir.reference.interpreter import typical_outputs
from dispatch_ir.sample import Array, Sample
from executors.processes.host import Host
from executors.processes.supervisor import ChildError, ChildTimeoutError, ResourceLimits
from tuner.frontend.listing import Listing
from tuner.frontend.modules import called_ops

SMALL_ELEMENTS = 1 << 25
SMALL_ITERATIONS = 1 << 33
"""Up to these, a call is not worth the start of a child."""
MEMORY_SHARE = 0.5
_READ = "stream.resource.load"


def compute(
    dispatch: Dispatch, sample: Sample, deadline: float, seed: tuple[int, int] | None
) -> list[Array] | NoReferenceError:
    """Gives what ``typical_outputs`` does. A call that exceeds its memory has no reference.

    Raises:
        TimeoutError: If a large call has not ended by the ``time.monotonic()`` of ``deadline``.
    """
    if _is_small(dispatch, sample):
        return typical_outputs(dispatch, sample, seed)
    resources = ResourceLimits.of_machine(MEMORY_SHARE)
    with closing(Host(preload=[])) as host, host.worker(resources) as worker:
        try:
            timeout = deadline - time.monotonic()
            return worker.call(typical_outputs, dispatch, sample, seed, timeout=timeout)
        except ChildTimeoutError:
            raise TimeoutError from None
        except ChildError as error:
            return NoReferenceError(str(error))


def _is_small(dispatch: Dispatch, sample: Sample) -> bool:
    """Counts the tensors inside the dispatch too, which may be far larger than its operands."""

    def count(shape: Shape) -> float:
        return math.prod(sample.scalars[n.position] if isinstance(n, Symbol) else n for n in shape)

    tensors = dispatch.tensors()
    elements = sum(count(each.shape) for each in tensors)
    iterations = (count(each.op.extents) for each in tensors if isinstance(each, Result))
    return elements <= SMALL_ELEMENTS and max(iterations, default=0) <= SMALL_ITERATIONS


def is_steered(listing: Listing, function: str) -> bool:
    """Tells whether the host code reads data: for a size, a branch or the end of a loop."""
    return any(op.operation.name == _READ for op in called_ops(listing.view, function))


def steering_dispatches(listing: Listing, function: str) -> frozenset[ir.Operation]:
    """Finds the calls on whose results such a read may depend."""
    calls, count, last_read = list[ir.Operation](), 0, -1
    starts: dict[ir.Block, int] = {}
    for place, op in enumerate(each.operation for each in called_ops(listing.view, function)):
        starts.setdefault(op.block, place)
        if op.name == "stream.cmd.dispatch":
            calls.append(op)
        elif op.name == _READ:
            count, last_read = len(calls), place
        elif op.name == "scf.yield" and op.parent.name != "scf.if":  # A loop steers its next step.
            count = len(calls) if starts[op.parent.regions[0].blocks[0]] <= last_read else count
        elif any(starts.get(block, place + 1) <= last_read for block in op.successors):
            count = len(calls)
    return frozenset(calls[:count])


def gather_extents(dispatch: Dispatch, scalars: Sequence[int | float]) -> frozenset[int]:
    """Gives the sizes of what a dispatch gathers from or scatters to: likely bounds of indices."""
    return frozenset(
        int(scalars[size.position]) if isinstance(size, Symbol) else size
        for size in _gathered_sizes(dispatch)
    )


def may_hide_indices(dispatch: Dispatch) -> bool:
    """Tells whether a dispatch could not be read and takes wide integers, which may be indices."""
    elements = (each.element for each in dispatch.bindings if each.access == "readonly")
    return bool(dispatch.unreadable) and any(not is_float(e) and bits(e) > 8 for e in elements)


def _gathered_sizes(dispatch: Dispatch) -> list[Size]:
    seen: set[Tensor | Scalar] = set()
    pending: list[Tensor | Scalar] = [store.tensor for store in dispatch.stores]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending.extend(operands_of(node))
    indexed = [node.source for node in seen if isinstance(node, Extract)]
    indexed += [op.outputs[0] for op in dispatch.linalg_ext() if op.kind == Family.SCATTER]
    return [size for tensor in indexed for size in tensor.shape]
