"""Turning a listing's dispatches into tasks."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

import numpy as np

from dispatch_ir.mlir.function import read_function, site_of
from dispatch_ir.mlir.view import spec_view
from dispatch_ir.problem import Problem
from dispatch_ir.sample import Array, Sample, Weights
from dispatch_ir.target import Target
from executors.base import Build, Executor, Task
from executors.outcome import Status
from executors.spill import LARGE_BYTES
from tuner.errors import TunerError
from tuner.frontend.isolation import can_isolate, isolate
from tuner.frontend.listing import Entry, Listing
from tuner.frontend.modules import parse
from tuner.frontend.phases import TIMEOUT, advance
from tuner.tracing.arguments import Arguments
from tuner.tracing.trace import Trace, trace


@dataclass(frozen=True, eq=False)
class ExtractedTask:
    """A distinct dispatch, how often the weighted calls run it, and how to tune it.

    Attributes:
        task: ``None`` if the dispatch cannot be tuned, in which case ``reason`` says why.
        unread: The task of a dispatch that cannot be read, which serves only to time it.
    """

    entry: Entry
    calls: int
    task: Task | None
    reason: str = ""
    unread: Task | None = None


def prepare_tasks(
    listing: Listing,
    arguments: Sequence[Arguments],
    target: Target,
    executor: Executor,
    *,
    strict_fp: bool = False,
    entries: Sequence[Entry] | None = None,
    known: Mapping[str, Task] = MappingProxyType({}),
    timeout: float = TIMEOUT,
) -> list[ExtractedTask]:
    """Traces and isolates ``entries``, which default to all of the listing's.

    Args:
        known: Tasks that need not be made again, by signature.
    """
    deadline = time.monotonic() + timeout
    entries = listing.entries if entries is None else entries
    phases = ("flow", "executable-sources")
    builds = {
        entry: advance(_isolate(entry, listing), phases, listing.flags, executor, timeout)
        for entry in entries
        if can_isolate(listing.functions[entry.name][1]) and entry.dispatch.signature not in known
    }
    traces = _traces(listing, arguments, deadline)
    isolated = []
    for entry in entries:
        calls, samples = _samples(entry.dispatch.signature, traces)
        made: Task | str
        if not calls or not samples:
            made = "it does no work with these inputs"
        elif entry not in builds:
            made = known.get(entry.dispatch.signature, "")
        else:
            problem = Problem(entry.dispatch, samples[0].scalars, target, strict_fp)
            made = _task(builds[entry].result(), problem, listing.flags, samples)
        task, reason = (made, "") if isinstance(made, Task) else (None, made)
        if entry.dispatch.unreadable:
            isolated.append(ExtractedTask(entry, calls, None, entry.dispatch.unreadable, task))
        else:
            isolated.append(ExtractedTask(entry, calls, task, reason))
    return isolated


def _isolate(entry: Entry, listing: Listing) -> bytes:
    function, _ = listing.functions[entry.name]
    return isolate(listing.view, function, entry.dispatch)


def _traces(
    listing: Listing, calls: Sequence[Arguments], deadline: float
) -> list[tuple[float, Trace]]:
    """Gives each call's weight and trace. One that is only checked may not suit a variant."""
    traces = []
    for arguments in calls:
        found, weight = (
            trace(listing, arguments.call, arguments.values, deadline),
            arguments.call.weight,
        )
        if found.fault and weight:
            raise TunerError(f"{found.fault.name} cannot run: {found.fault.reason}")
        if not found.fault:
            kept = {key: each for key, each in found.samples.items() if weight or each.scalars}
            traces.append((weight, replace(found, samples=kept)))
    return traces


def _samples(
    signature: str, traces: Sequence[tuple[float, Trace]]
) -> tuple[int, tuple[Sample, ...]]:
    """Counts a dispatch's calls, and gives a sample for each set of scalars: the largest first."""
    distinct: dict[tuple[int | float, ...], Sample] = {}
    counts: dict[tuple[int | float, ...], float] = defaultdict(float)
    constants: dict[object, Array] = {}
    for weight, found in traces:
        sample = found.samples.get(signature)
        if sample and all(array is None or array.size for array in sample.arrays):
            counts[sample.scalars] += weight * found.calls[signature]
            weights = Weights(found.weights[signature], found.weight_bytes)
            arrays = tuple(_owned(array, constants) for array in sample.arrays)
            distinct.setdefault(sample.scalars, Sample(sample.scalars, arrays, weights))
    if not (total := sum(counts.values())):
        return round(sum(weight * found.calls[signature] for weight, found in traces)), ()
    samples = [replace(sample, share=counts[key] / total) for key, sample in distinct.items()]
    samples.sort(
        key=lambda each: -bool(each.share) * sum(np.size(a) for a in each.arrays if a is not None)
    )
    return round(total), tuple(samples)


def _owned(array: Array | None, constants: dict[object, Array]) -> Array | None:
    """Samples share a constant. A view of it would keep all the variant's weights in memory."""
    if array is None or array.flags.writeable:
        return array
    key = array.ctypes.data, array.shape, array.dtype
    return constants.setdefault(key, array if array.nbytes > LARGE_BYTES else array.copy())


def _task(
    build: Build, problem: Problem, flags: tuple[str, ...], samples: tuple[Sample, ...]
) -> Task | str:
    """Reads an isolated program back. Gives the reason if it is not the dispatch that it was."""
    if build.status is not Status.OK:
        return f"it does not compile alone: {build.reason}"
    module = parse(build.output)
    functions = spec_view(module)
    if len(functions) != 1:
        return f"it becomes {len(functions)} dispatches when compiled alone"
    alone, original = read_function(functions[0]).dispatch, problem.dispatch
    is_lost = alone.unreadable and not original.unreadable
    if is_lost or (alone.bindings, alone.scalars) != (original.bindings, original.scalars):
        return "its operands change when it is compiled alone"
    problem = replace(problem, dispatch=replace(alone, signature=original.signature))
    return Task(problem, site_of(functions[0]), build.output, flags, samples)
