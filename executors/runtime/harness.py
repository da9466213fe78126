"""Calls and times loaded code: one candidate, one program, or the candidates of a race."""

import contextlib
import ctypes
import functools
import gc
import math
import os
import pickle
import statistics
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, repeat
from pathlib import Path
from typing import Any

import numpy as np

from dispatch_ir.graph import Dispatch
from dispatch_ir.problem import RefusedError
from dispatch_ir.reference import Expected, expect
from dispatch_ir.reference.comparison import mismatch
from dispatch_ir.sample import Sample, Value, WeightOperands
from dispatch_ir.target import Target
from executors.base import AnyTask, CustomTask, Timing
from executors.bundle import Bundle, CustomModule, Entrant, Module, Peer
from executors.racing import timing_of, weighted
from executors.runtime.custom import CustomFunction
from executors.runtime.device import Device, LoadedFunction, values_of

_BATCH_SECONDS = 3e-4
"""Short calls are timed in batches this long, beside which reading the clock costs nothing."""

ENTRY = "main"

Loaded = LoadedFunction | CustomFunction

_TIMING_SECONDS, _FEWEST_TURNS = 0.04, 3
_LOSER_FACTOR = 2.0
_WARM_CALL_SECONDS = 0.01
"""Cold caches hardly show in a call that is longer than this."""

_COPIES_BYTES = 64 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_IN_HEAP = 32 << 20
"""Where glibc's own threshold stops rising."""


class Stopwatch:
    """Gives seconds for one call.

    Args:
        repeat: Makes so many calls.
        is_inline: Whether they run on this thread alone.
    """

    def __init__(self, repeat: Callable[[int], None], is_inline: bool) -> None:
        gc.disable()
        keep_freed_pages()
        self._repeat, self._clock = repeat, _clock(is_inline)

    @classmethod
    def of(cls, function: Loaded, arguments: Iterator[Any]) -> "Stopwatch":
        """``arguments`` has those of each call, without end."""
        if _device_of(function) == "local-task":
            _wait_without_preempting()
        return cls(
            functools.partial(function.repeat, arguments), _device_of(function) == "local-sync"
        )

    def batch(self, calls: int = 1) -> float:
        """Gives the mean of some calls."""
        start = self._clock()
        self._repeat(calls)
        return max(self._clock() - start, 1e-9) / calls

    def batches(self, seconds: float, estimate: float) -> list[float]:
        """Times batches, at least one, until another would end after ``seconds``."""
        end = time.perf_counter() + seconds
        samples: list[float] = []
        while not samples or time.perf_counter() + estimate < end:
            estimate = self.batch(math.ceil(_BATCH_SECONDS / estimate))
            samples.append(estimate)
        return samples


@functools.cache
def keep_freed_pages() -> None:
    """Stops the C library from handing a call's buffers back, to be faulted in by the next call.

    Whether it would depends on all that the process did before, and can multiply a time.
    """
    with contextlib.suppress(AttributeError):  # Only glibc has these settings.
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGEST_IN_HEAP)


def _wait_without_preempting() -> None:
    """Keeps this thread, when it wakes, from taking the core of the worker that woke it.

    IREE's caller spins until that worker has set a flag, so it would lose a tick of the scheduler.
    """
    with contextlib.suppress(OSError):  # Some sandboxes have only one policy.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _device_of(function: Loaded) -> str | None:
    return function.device.name if isinstance(function, LoadedFunction) else None


def clock_for(function: Loaded) -> Callable[[], float]:
    return _clock(_device_of(function) == "local-sync")


def _clock(is_inline: bool) -> Callable[[], float]:
    """Picks CPU time for a call on this thread, as it leaves out other users of the core."""
    return time.thread_time if is_inline and _thread_time_is_fine() else time.perf_counter


@functools.cache
def _thread_time_is_fine() -> bool:
    """Some sandboxes count CPU time in ticks of several milliseconds."""
    return len({time.thread_time_ns() for _ in range(20)}) > 10


@dataclass(frozen=True)
class Case:
    """The arguments of a task's function, and what it must return."""

    inputs: tuple[Value, ...]
    expected: tuple[Expected, ...]
    weights: WeightOperands
    share: float


def inputs_of(sample: Sample) -> tuple[Value, ...]:
    """Gives the arguments of a task's function."""
    return (*(np.asarray(array) for array in sample.arrays if array is not None), *sample.scalars)


def candidate_of(task: AnyTask, binary: bytes) -> bytes | CustomModule:
    """Gives a task's binary what it needs to be loaded."""
    return CustomModule(binary, task.hooks) if isinstance(task, CustomTask) else binary


def write_cases(source: Dispatch | bytes, samples: Sequence[Sample], path: Path) -> None:
    """Computes the reference of a dispatch or of pickled hooks, for ``TrialHarness`` to read."""
    inputs = list(map(inputs_of, samples))
    if isinstance(source, Dispatch):
        outputs = [expect(source, each) for each in samples]
    else:
        outputs = pickle.loads(source).expect(inputs)
    cases = [
        Case(given, expected, sample.weights, sample.share)
        for given, expected, sample in zip(inputs, outputs, samples, strict=True)
    ]
    with path.open("wb") as file:
        pickle.dump(cases, file, pickle.HIGHEST_PROTOCOL)


class TrialHarness:
    """A candidate, loaded on both devices.

    Calling and comparing are separate steps, so that each can have its own time limit.
    """

    def __init__(
        self, module: bytes | CustomModule, cases: Path, threads: int, target: Target
    ) -> None:
        with cases.open("rb") as file:
            self._cases: list[Case] = pickle.load(file)
        self._poisoned, self._threaded, self._timed = _loads(module, threads, target)
        self._results: Any = None

    def call(self, case: int, threaded: bool) -> float:
        """Calls the candidate on fresh copies of a case's inputs, and gives the seconds taken.

        A custom kernel may refuse the sizes of a case that is not timed.
        """
        function = self._threaded if threaded else self._poisoned
        arguments, clock = function.arguments(self._cases[case].inputs), clock_for(function)
        start, self._results = clock(), None
        with contextlib.suppress(*() if self._cases[case].share else (RefusedError,)):
            self._results = function.call(arguments)
        return clock() - start

    def compare(self, case: int) -> str | None:
        """Says how the last call's results are wrong, if they are."""
        results, self._results = self._results, None
        if results is None:
            return None
        values = values_of(results) if isinstance(self._poisoned, LoadedFunction) else results
        return mismatch(self._cases[case].expected, [np.asarray(value) for value in values])

    def count(self) -> Timing:
        """Gives the instructions of an emulated target, whose last call was of the first case."""
        counts, shares = [], [case.share for case in self._cases if case.share]
        for case in range(len(shares)):
            if case:
                self.call(case, threaded=True)
            counts.append(self._threaded.last_count())
        return weighted(counts, shares)

    def time(self, best_cost: float | None, pacer: tuple[bytes, float] | None) -> Timing:
        """Times the cases that have a share. A clear loser gets one call, or two short ones."""
        cases = [case for case in self._cases if case.share]
        shares = [case.share for case in cases]
        inputs = [cycle(self._timed.argument_cycle(x.inputs, x.weights)) for x in cases]
        watches = [Stopwatch.of(self._timed, each) for each in inputs]
        firsts = list(map(_warm_call, watches))
        rough = weighted(list(map(Timing, firsts)), shares)
        if is_clear_loser(rough.cost or 0.0, best_cost):
            return rough
        is_long = pacer is None or max(pacer[1], *firsts) > _WARM_CALL_SECONDS
        if not pacer or is_long or not isinstance(self._timed, LoadedFunction):
            return weighted(list(map(_alone, watches, firsts)), shares)
        other = self._timed.device.load(pacer[0], ENTRY)
        turns = map(_in_turns, watches, (Stopwatch.of(other, each) for each in inputs), firsts)
        own, fixed = (weighted(side, shares) for side in zip(*turns, strict=True))
        return timing_of(
            [pacer[1] * a / b for a, b in zip(own.samples, fixed.samples, strict=True)]
        )


def _warm_call(watch: Stopwatch) -> float:
    first = watch.batch()
    return min(first, *watch.batches(0, first)) if first < _WARM_CALL_SECONDS else first


def _alone(watch: Stopwatch, first: float) -> Timing:
    samples = sorted([first, *watch.batches(_TIMING_SECONDS - first, first)])
    # Other slots keep the machine busy, and that only ever adds time.
    return Timing(samples[len(samples) // 4], noise=timing_of(samples).noise)


def _in_turns(own: Stopwatch, other: Stopwatch, estimate: float) -> tuple[Timing, Timing]:
    _warm_call(other)
    calls = math.ceil(_BATCH_SECONDS / estimate)
    rounds = max(round(_TIMING_SECONDS / (2 * calls * estimate)), _FEWEST_TURNS)
    ours, theirs = zip(
        *((own.batch(calls), other.batch(calls)) for _ in range(rounds)), strict=True
    )
    return timing_of(list(ours)), timing_of(list(theirs))


def _load(module: Entrant, name: str, device: Callable[[], Device]) -> Loaded:
    assert not isinstance(module, Peer)
    return (
        CustomFunction(module) if isinstance(module, CustomModule) else device().load(module, name)
    )


def _loads(
    module: bytes | CustomModule, threads: int, target: Target
) -> tuple[Loaded, Loaded, Loaded]:
    """Loads a candidate to be checked with poisoned outputs, checked on threads, and timed."""
    if isinstance(module, CustomModule):
        return (CustomFunction(module),) * 3
    poisoned = Device(None, target, poisoned=True).load(module, ENTRY)
    threaded = Device(threads, target).load(module, ENTRY)
    is_one = threads > 1 or target.is_counted
    return poisoned, threaded, threaded if is_one else Device(None).load(module, ENTRY)


def is_clear_loser(seconds: float, best_cost: float | None) -> bool:
    """Tells whether a call was so slow that better timing would change nothing."""
    return best_cost is not None and seconds > _LOSER_FACTOR * best_cost + 2e-5


class RaceHarness:
    """Candidates share one device and one copy of the inputs, so that none gets luckier memory."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[Value],
        weights: WeightOperands,
        threads: int,
        target: Target | None = None,
    ) -> None:
        self._device = functools.cache(lambda: Device.for_threads(threads, target))
        self._name, self._threads = name, threads
        self._peers: dict[int, Stopwatch] = {}
        self._inputs, self._weights = inputs, weights
        self._copies: list[Iterator[Any]] = []
        self._functions: dict[int, Loaded] = {}
        self._latest: dict[int, float] = {}
        self._changing: dict[int, Bundle] = {}

    def enter(self, candidate: int, module: Entrant) -> float:
        """Loads a module, and gives the seconds of its first call."""
        if isinstance(module, Peer):
            repeat_call = functools.partial(_repeat, module.load(self._inputs, self._threads))
            self._peers[candidate] = watch = Stopwatch(repeat_call, self._threads == 1)
            watch.batch()  # A runtime may pack its weights in the first call.
            self._latest[candidate] = watch.batch()
            return self._latest[candidate]
        self._functions[candidate] = _load(module, self._name, self._device)
        if isinstance(module, Bundle):
            function = self._functions[candidate]
            arguments = function.arguments(self._inputs)
            before = _digests(arguments)
            self._latest[candidate] = Stopwatch.of(function, repeat(arguments)).batch()
            if module.keeps_state or _digests(arguments) != before:
                self._changing[candidate] = module
        if not self._copies:
            self.move_inputs()
        if candidate in self._latest:
            return self._latest[candidate]
        self._latest[candidate] = self._watch(candidate).batch()
        return self._latest[candidate]

    def move_inputs(self) -> None:
        """Copies the inputs to other pages, since where they lie decides what fits in a cache."""
        size = sum(np.asarray(each).nbytes for each in self._inputs) + self._weights.model_bytes
        if self._functions and size * len(self._copies) < _COPIES_BYTES:
            function = next(iter(self._functions.values()))
            self._copies.append(cycle(function.argument_cycle(self._inputs, self._weights)))

    def _watch(self, candidate: int) -> Stopwatch:
        return self._peers.get(candidate) or Stopwatch.of(
            self._functions[candidate], self._copies[-1]
        )

    def turn(self, candidate: int, seconds: float) -> float:
        """Gives a candidate's seconds for one call. The first of several batches is a warm-up."""
        if candidate in self._changing:
            end, samples = time.perf_counter() + seconds, [self._fresh_call(candidate)]
            while time.perf_counter() < end:
                samples.append(self._fresh_call(candidate))
            return statistics.median(samples)
        samples = self._watch(candidate).batches(seconds, self._latest[candidate])
        self._latest[candidate] = statistics.median(samples[1:] or samples)
        return self._latest[candidate]

    def _fresh_call(self, candidate: int) -> float:
        """Times a call on new copies of the inputs, with the globals as they are at the start."""
        if (module := self._changing[candidate]).keeps_state:
            self._functions[candidate] = _load(module, self._name, self._device)
        function = self._functions[candidate]
        return Stopwatch.of(function, repeat(function.arguments(self._inputs))).batch()


def _repeat(call: Callable[[], object], calls: int) -> None:
    for _ in range(calls):
        call()


def _digests(arguments: Any) -> list[int]:
    return [zlib.crc32(np.asarray(value).tobytes()) for value in values_of(arguments)]


def run_program(
    module: Module, name: str, inputs: Sequence[Value], threads: int, target: Target | None
) -> tuple[Value, ...]:
    """Calls a function once, on the device that code is timed on."""
    return run_on(Device.for_threads(threads, target), module, name, inputs)


def run_on(device: Device, module: Module, name: str, inputs: Sequence[Value]) -> tuple[Value, ...]:
    function = device.load(module, name)
    arguments = function.arguments(inputs)
    results = function.call(arguments)
    outputs = values_of(results)
    del arguments, results  # On local-task, a buffer that outlives its device crashes when freed.
    return outputs


def count_program(module: Entrant, name: str, inputs: Sequence[Value], target: Target) -> Timing:
    """Counts the instructions of one call, without those of the module's initializers."""
    function = _load(module, name, lambda: Device(None, target))
    function.call(function.arguments(inputs))
    return function.last_count()
