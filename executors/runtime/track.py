"""The entrants of a race, in one process."""

import statistics
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from executors.interface import Value
from executors.parking import Data, bytes_of
from executors.runtime.device import Device, Function
from executors.runtime.stopwatch import Stopwatch
from executors.sample import Weights
from search_spaces.target import Target

_COPIES_BYTES = 64 << 20


class Track:
    """Entrants share one device and one copy of the inputs, so that no one gets luckier memory."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[Value],
        weights: Weights,
        threads: int,
        target: Target | None = None,
    ) -> None:
        self._device = Device.for_threads(threads, target)
        self._name = name
        self._inputs, self._weights = inputs, weights
        self._copies: list[Iterator[Any]] = []
        self._functions: dict[int, Function] = {}
        self._latest: dict[int, float] = {}

    def enter(self, entrant: int, module: Data) -> float:
        """Loads a module, and gives the seconds of its first call."""
        self._functions[entrant] = self._device.load(bytes_of(module), self._name)
        if not self._copies:
            self.move_inputs()
        self._latest[entrant] = self._watch(entrant).batch()
        return self._latest[entrant]

    def move_inputs(self) -> None:
        """Copies the inputs to other pages, since where they lie decides what fits in a cache."""
        size = sum(np.asarray(each).nbytes for each in self._inputs) + self._weights.model_bytes
        if size * len(self._copies) < _COPIES_BYTES:
            function = next(iter(self._functions.values()))
            self._copies.append(cycle(function.argument_cycle(self._inputs, self._weights)))

    def _watch(self, entrant: int) -> Stopwatch:
        return Stopwatch(self._functions[entrant], self._copies[-1])

    def turn(self, entrant: int, seconds: float) -> float:
        """Gives an entrant's seconds for one call. The first of several batches is a warm-up."""
        samples = self._watch(entrant).batches(seconds, self._latest[entrant])
        self._latest[entrant] = statistics.median(samples[1:] or samples)
        return self._latest[entrant]
