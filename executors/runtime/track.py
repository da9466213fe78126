"""The entrants of a race, in one process."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from executors.interface import Value
from executors.runtime.device import Device, Function
from executors.runtime.stopwatch import Stopwatch

_COPIES_BYTES = 64 << 20


class Track:
    """Entrants share one device and one copy of the inputs, so that no one gets luckier memory."""

    def __init__(self, name: str, inputs: Sequence[Value], threads: int) -> None:
        self._device = Device.for_threads(threads)
        self._name = name
        self._inputs = inputs
        self._copies: list[Any] = []
        self._functions: dict[int, Function] = {}
        self._latest: dict[int, float] = {}

    def enter(self, entrant: int, module: bytes) -> float:
        """Loads a module, and gives the seconds of its first call."""
        self._functions[entrant] = self._device.load(module, self._name)
        if not self._copies:
            self.move_inputs()
        self._latest[entrant] = self._watch(entrant).batch()
        return self._latest[entrant]

    def move_inputs(self) -> None:
        """Copies the inputs to other pages, since where they lie decides what fits in a cache."""
        size = sum(np.asarray(each).nbytes for each in self._inputs)
        if size * len(self._copies) < _COPIES_BYTES:
            self._copies.append(next(iter(self._functions.values())).arguments(self._inputs))

    def _watch(self, entrant: int) -> Stopwatch:
        return Stopwatch(self._functions[entrant], self._copies[-1])

    def turn(self, entrant: int, seconds: float) -> float:
        """Gives an entrant's seconds for one call. The first of several batches is a warm-up."""
        samples = self._watch(entrant).batches(seconds, self._latest[entrant])
        self._latest[entrant] = statistics.median(samples[1:] or samples)
        return self._latest[entrant]
