"""Computes a traced call with the reference: a small one here, a large one under limits."""

import math
import time
from contextlib import closing

from executors.processes.host import Host
from executors.processes.supervisor import Allowance, ChildError, ChildTimeoutError
from executors.reference import NoReferenceError
from executors.reference.typical import typical_outputs
from executors.sample import Array, Sample
from search_spaces.dispatch import Dispatch, Result, Shape, Symbol

SMALL_ELEMENTS = 1 << 25
SMALL_ITERATIONS = 1 << 33
"""Up to these, a call is not worth the start of a child."""
MEMORY_SHARE = 0.5


def compute(
    dispatch: Dispatch, sample: Sample, deadline: float, seed: tuple[int, int] | None
) -> list[Array] | NoReferenceError:
    """Gives what ``typical_outputs`` does. A call that exceeds its memory has no reference.

    Raises:
        TimeoutError: If a large call has not ended by the ``time.monotonic()`` of ``deadline``.
    """
    if _is_small(dispatch, sample):
        return typical_outputs(dispatch, sample, seed)
    allowance = Allowance.of_machine(MEMORY_SHARE)
    with closing(Host(preload=[])) as host, host.worker(allowance) as worker:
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
