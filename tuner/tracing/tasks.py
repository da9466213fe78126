"""Turning a listing's dispatches into tasks."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType

import numpy as np

from dispatch_ir.loop_nest.algebra import guards_of
from dispatch_ir.loop_nest.expression import walk
from dispatch_ir.loop_nest.memory import Read
from dispatch_ir.mlir.function import read_function, site_of
from dispatch_ir.mlir.view import spec_view
from dispatch_ir.problem import Problem, RefusedError
from dispatch_ir.sample import Array, Launch, Sample, WeightOperands
from dispatch_ir.target import Target
from executors.base import Build, Executor, Task
from executors.outcome import Status
from executors.spill import LARGE_BYTES
from search_spaces.kernel import is_fallback
from search_spaces.stages import nests_of
from tuner.errors import TunerError
from tuner.frontend.isolation import isolate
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
        launches: How each call of the program that has a sample of it first calls it.
    """

    entry: Entry
    calls: int
    task: Task | None
    reason: str = ""
    launches: Mapping[Arguments, Launch] = field(default_factory=dict)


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
    is_outline: bool = False,
) -> list[ExtractedTask]:
    """Traces and isolates ``entries``, which default to all of the listing's.

    Args:
        known: Tasks that need not be made again, by signature.
        is_outline: Gives tasks with sizes, but with no module and no data. That takes no compile.
    """
    deadline = time.monotonic() + timeout
    entries = listing.entries if entries is None else entries
    phases = ("flow", "executable-sources")
    builds = {
        entry: advance(_isolate(entry, listing), phases, listing.flags, executor, timeout)
        for entry in entries
        if not (is_outline or entry.dispatch.unreadable or entry.dispatch.signature in known)
    }
    traces = _traces(listing, arguments, deadline, is_outline)
    isolated = []
    for entry in entries:
        signature = entry.dispatch.signature
        calls, samples = _samples(signature, traces)
        made: Task | str
        if entry.dispatch.unreadable:
            made = entry.dispatch.unreadable
        elif not samples:
            made = "it does no work with these inputs"
        elif signature in known:
            made = known[signature]
        else:
            problem = Problem(entry.dispatch, samples[0].scalars, target, strict_fp)
            made = Task(problem, entry.site, b"", listing.flags, samples)
            if not is_outline:
                made = _task(builds[entry].result(), problem, listing.flags, samples)
        task, reason = (made, "") if isinstance(made, Task) else (None, made)
        launches = {
            call: found.launches[signature]
            for call, found in traces.items()
            if signature in found.samples
        }
        isolated.append(ExtractedTask(entry, calls, task, reason, launches))
    return isolated


def _isolate(entry: Entry, listing: Listing) -> bytes:
    function, _ = listing.functions[entry.name]
    return isolate(listing.view, function, entry.dispatch)


def _traces(
    listing: Listing, calls: Sequence[Arguments], deadline: float, is_dry: bool
) -> dict[Arguments, Trace]:
    """Traces each call. One that is only checked may not suit a variant."""
    traces: dict[Arguments, Trace] = {}
    for arguments in calls:
        if is_dry:
            found = arguments.dry_trace(listing, deadline)
        else:
            found = trace(listing, arguments.call, arguments.values, deadline)
        weight = arguments.call.weight
        if found.fault and weight:
            raise TunerError(f"{found.fault.name} cannot run: {found.fault.reason}")
        if not found.fault:
            seen = {key for other in traces.values() for key in other.samples}
            kept = {
                k: each
                for k, each in found.samples.items()
                if weight or each.scalars or k not in seen
            }
            traces[arguments] = replace(found, samples=kept)
    return traces


def _samples(signature: str, by_call: Mapping[Arguments, Trace]) -> tuple[int, tuple[Sample, ...]]:
    """Counts a dispatch's calls, and gives a sample for each set of scalars: the largest first."""
    traces = [(arguments.call.weight, found) for arguments, found in by_call.items()]
    distinct: dict[tuple[int | float, ...], Sample] = {}
    counts: dict[tuple[int | float, ...], float] = defaultdict(float)
    constants: dict[object, Array] = {}
    for weight, found in traces:
        sample = found.samples.get(signature)
        if sample and all(array is None or array.size for array in sample.arrays):
            counts[sample.scalars] += weight * found.calls[signature]
            weights = WeightOperands(found.weights[signature], found.weight_bytes)
            arrays = tuple(_owned(array, constants) for array in sample.arrays)
            distinct.setdefault(sample.scalars, Sample(sample.scalars, arrays, weights))
    reached = round(sum(weight * found.calls[signature] for weight, found in traces))
    if not counts or (reached and not sum(counts.values())):
        return reached, ()
    if not (calls := sum(counts.values())):  # It is on a branch that only other data takes.
        counts[next(iter(counts))] = 1
    total = sum(counts.values())
    samples = [replace(sample, share=counts[key] / total) for key, sample in distinct.items()]
    samples.sort(
        key=lambda each: -bool(each.share) * sum(np.size(a) for a in each.arrays if a is not None)
    )
    return round(calls), tuple(samples)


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
    samples += tuple(_with_fallbacks(problem, samples[0]))
    return Task(problem, site_of(functions[0]), build.output, flags, samples)


def _with_fallbacks(problem: Problem, sample: Sample) -> Iterator[Sample]:
    """Gives a sample on which sums are checked that ordinary data never takes, if there are any."""
    try:
        nest = nests_of(problem)[-1]
    except RefusedError:
        return
    if is_fallback(nest):
        reads = (x for x in walk(guards_of(nest.reductions, nest.writes)) if isinstance(x, Read))
        tested, random = {read.buffer.binding for read in reads}, np.random.default_rng(0)
        arrays = (
            array
            if array is None or at not in tested
            else random.normal(-1, 1, array.shape).astype(array.dtype)
            for at, array in enumerate(sample.arrays)
        )
        yield replace(sample, arrays=tuple(arrays), share=0)
