"""Turning a listing's dispatches into tasks."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

from dispatch_ir.mlir.function import read_function, site_of
from dispatch_ir.mlir.view import spec_view
from dispatch_ir.problem import Problem
from dispatch_ir.sample import Array, Sample, Weights
from dispatch_ir.target import Target
from executors.base import Build, Executor, Task
from executors.outcome import Status
from tuner.errors import TunerError
from tuner.frontend.isolation import isolate
from tuner.frontend.listing import Entry, Listing
from tuner.frontend.modules import parse
from tuner.frontend.phases import TIMEOUT, advance
from tuner.tracing.arguments import Arguments, traces_at_other_sizes
from tuner.tracing.trace import Trace, trace


@dataclass(frozen=True, eq=False)
class ExtractedTask:
    """A distinct dispatch, how often one call of the program runs it, and how to tune it.

    Attributes:
        task: ``None`` if the dispatch cannot be tuned, in which case ``reason`` says why.
    """

    entry: Entry
    calls: int
    task: Task | None
    reason: str = ""


def prepare_tasks(
    listing: Listing,
    arguments: Arguments,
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
        if not entry.dispatch.unreadable and entry.dispatch.signature not in known
    }
    traces = _traces(listing, arguments, deadline)
    isolated = []
    for entry in entries:
        calls, samples = traces[0].calls[entry.dispatch.signature], _samples(entry, traces)
        made: Task | str
        if entry.dispatch.unreadable:
            made = entry.dispatch.unreadable
        elif not calls or not samples:
            made = "it does no work with these inputs"
        elif entry not in builds:
            made = known[entry.dispatch.signature]
        else:
            problem = Problem(entry.dispatch, samples[0].scalars, target, strict_fp)
            made = _task(builds[entry].result(), problem, listing.flags, samples)
        task, reason = (made, "") if isinstance(made, Task) else (None, made)
        isolated.append(ExtractedTask(entry, calls, task, reason))
    return isolated


def _isolate(entry: Entry, listing: Listing) -> bytes:
    function, _ = listing.functions[entry.name]
    return isolate(listing.view, function, entry.dispatch)


def _traces(listing: Listing, arguments: Arguments, deadline: float) -> list[Trace]:
    tuned = trace(listing, arguments.values, deadline)
    if tuned.fault:
        raise TunerError(f"{tuned.fault.name} cannot run: {tuned.fault.reason}")
    others = [
        replace(found, samples={key: each for key, each in found.samples.items() if each.scalars})
        for found in traces_at_other_sizes(listing, arguments, deadline)
    ]
    return [tuned, *others]


def _samples(entry: Entry, traces: Sequence[Trace]) -> tuple[Sample, ...]:
    """Gives one sample for each set of scalars, or none if the first trace has none."""
    distinct: dict[tuple[int | float, ...], Sample] = {}
    for found in traces:
        sample = found.samples.get(entry.dispatch.signature)
        if sample and all(array is None or array.size for array in sample.arrays):
            weights = Weights(found.weights[entry.dispatch.signature], found.weight_bytes)
            arrays = tuple(map(_owned, sample.arrays))
            distinct.setdefault(sample.scalars, Sample(sample.scalars, arrays, weights))
        elif not distinct:
            break
    return tuple(distinct.values())


def _owned(array: Array | None) -> Array | None:
    """A view of a constant would keep all the variant's weights in memory."""
    return array if array is None or array.flags.writeable else array.copy()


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
    if alone.unreadable or (alone.bindings, alone.scalars) != (original.bindings, original.scalars):
        return "its operands change when it is compiled alone"
    problem = replace(problem, dispatch=replace(alone, signature=original.signature))
    return Task(problem, site_of(functions[0]), build.output, flags, samples)
