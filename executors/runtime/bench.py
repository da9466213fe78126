"""Checks and times one candidate."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from executors.checking import mismatch
from executors.comparison import summarize
from executors.interface import Timing, Value
from executors.reference import Expected, expect
from executors.runtime.device import Device, values_of
from executors.runtime.stopwatch import Stopwatch, clock_for
from executors.sample import Sample, Weights
from search_spaces.dispatch import Dispatch
from search_spaces.target import Target

ENTRY = "main"

_TIMING_SECONDS = 0.04
_LOSER_FACTOR = 2.0
_WARM_CALL_SECONDS = 0.01
"""Cold caches hardly show in a call that is longer than this."""


@dataclass(frozen=True)
class Case:
    """The arguments of a task's function, and what it must return."""

    inputs: tuple[Value, ...]
    expected: tuple[Expected, ...]
    weights: Weights


def inputs_of(sample: Sample) -> tuple[Value, ...]:
    """Gives the arguments of a task's function."""
    return (*(np.asarray(array) for array in sample.arrays if array is not None), *sample.scalars)


def write_cases(dispatch: Dispatch, samples: Sequence[Sample], path: Path) -> None:
    """Computes the reference for each sample, and leaves it where ``Bench`` reads it."""
    cases = [Case(inputs_of(each), expect(dispatch, each), each.weights) for each in samples]
    with path.open("wb") as file:
        pickle.dump(cases, file, pickle.HIGHEST_PROTOCOL)


class Bench:
    """A candidate, loaded on both devices.

    Calling and comparing are separate steps, so that each can have its own time limit.
    """

    def __init__(self, module: bytes, cases: Path, threads: int, target: Target) -> None:
        with cases.open("rb") as file:
            self._cases: list[Case] = pickle.load(file)
        self._poisoned = Device(None, target, poisoned=True).load(module, ENTRY)
        self._threaded = Device(threads, target).load(module, ENTRY)
        self._timed = (
            self._threaded if threads > 1 or target.is_counted else Device(None).load(module, ENTRY)
        )
        self._results: Any = None

    def call(self, case: int, threaded: bool) -> float:
        """Calls the candidate on fresh copies of a case's inputs, and gives the seconds taken."""
        function = self._threaded if threaded else self._poisoned
        arguments, clock = function.arguments(self._cases[case].inputs), clock_for(function)
        start = clock()
        self._results = function.call(arguments)
        return clock() - start

    def compare(self, case: int) -> str | None:
        """Says how the last call's results are wrong, if they are."""
        actual = [np.asarray(value) for value in values_of(self._results)]
        self._results = None
        return mismatch(self._cases[case].expected, actual)

    def count(self) -> Timing:
        """Gives the instructions of an emulated target's last threaded call."""
        return self._threaded.last_count()

    def time(self, best_cost: float | None) -> Timing:
        """Times the first case. A clear loser gets one call, or two if they are short."""
        case = self._cases[0]
        watch = Stopwatch(self._timed, cycle(self._timed.argument_cycle(case.inputs, case.weights)))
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
