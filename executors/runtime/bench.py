"""Checks and times one candidate."""

import contextlib
import ctypes
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from executors.checking import mismatch
from executors.interface import Timing, Value
from executors.reference import Expected, expect
from executors.runtime.device import Device, Function, values_of
from executors.runtime.stopwatch import Stopwatch, clock_for
from executors.sample import Sample
from executors.verdict import summarize
from search_spaces.dispatch import Dispatch

ENTRY = "main"

_TIMING_SECONDS = 0.04
_LOSER_FACTOR = 2.0
_WARM_CALL_SECONDS = 0.01
"""Cold caches hardly show in a call that is longer than this."""

_M_PERTURB = -6
_POISON = 0x7F
"""Repeated, this byte is a huge number or a NaN in every type."""


@dataclass(frozen=True)
class Case:
    """The arguments of a task's function, and what it must return."""

    inputs: tuple[Value, ...]
    expected: tuple[Expected, ...]


def inputs_of(sample: Sample) -> tuple[Value, ...]:
    """Gives the arguments of a task's function."""
    return (*(np.asarray(array) for array in sample.arrays if array is not None), *sample.scalars)


def write_cases(dispatch: Dispatch, samples: Sequence[Sample], path: Path) -> None:
    """Computes the reference for each sample, and leaves it where ``Bench`` reads it."""
    cases = [Case(inputs_of(sample), expect(dispatch, sample)) for sample in samples]
    with path.open("wb") as file:
        pickle.dump(cases, file, pickle.HIGHEST_PROTOCOL)


class Bench:
    """A candidate, loaded both on the device that it is timed on and on the other one.

    Calling and comparing are separate steps, so that each can have its own time limit.
    """

    def __init__(self, module: bytes, cases: Path, threads: int) -> None:
        with cases.open("rb") as file:
            self._cases: list[Case] = pickle.load(file)
        self._timed = Device.for_threads(threads).load(module, ENTRY)
        self._other = Device(None if threads > 1 else 1).load(module, ENTRY)
        self._results: Any = None

    def call(self, case: int, on_other_device: bool) -> float:
        """Calls the candidate on fresh copies of a case's inputs, and gives the seconds taken."""
        function: Function = self._other if on_other_device else self._timed
        arguments, clock = function.arguments(self._cases[case].inputs), clock_for(function)
        with _poisoned_allocations():
            start = clock()
            self._results = function.call(arguments)
            return clock() - start

    def compare(self, case: int) -> str | None:
        """Says how the last call's results are wrong, if they are."""
        actual = [np.asarray(value) for value in values_of(self._results)]
        self._results = None
        return mismatch(self._cases[case].expected, actual)

    def time(self, best_cost: float | None) -> Timing:
        """Times the first case. A clear loser gets one call, or two if they are short."""
        watch = Stopwatch(self._timed, self._timed.arguments(self._cases[0].inputs))
        first = watch.batch()
        if first < _WARM_CALL_SECONDS:
            first = min(first, *watch.batches(0, first))
        if is_clear_loser(first, best_cost):
            return Timing(first)
        samples = sorted([first, *watch.batches(_TIMING_SECONDS - first, first)])
        # Other slots keep the machine busy, and that only ever adds time.
        return Timing(samples[len(samples) // 4], noise=summarize(samples).noise)


def is_clear_loser(seconds: float, best_cost: float | None) -> bool:
    """Tells whether a call was so slow that better timing would change nothing."""
    return best_cost is not None and seconds > _LOSER_FACTOR * best_cost + 2e-5


@contextlib.contextmanager
def _poisoned_allocations() -> Iterator[None]:
    """Has glibc fill new memory, so that an output that is not written cannot be right by luck."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_PERTURB, _POISON ^ 0xFF)
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)
