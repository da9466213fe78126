"""The entrants of a race, in one process."""

import statistics
from collections.abc import Sequence
from typing import Any

from executors.interface import Value
from executors.runtime.device import Device
from executors.runtime.stopwatch import Stopwatch


class Track:
    """Entrants share one device and one copy of the inputs, so that no one gets luckier memory."""

    def __init__(self, name: str, inputs: Sequence[Value], threads: int) -> None:
        self._device = Device.for_threads(threads)
        self._name = name
        self._inputs = inputs
        self._arguments: Any = None
        self._watches: dict[int, Stopwatch] = {}
        self._latest: dict[int, float] = {}

    def enter(self, entrant: int, module: bytes) -> float:
        """Loads a module, and gives the seconds of its first call."""
        function = self._device.load(module, self._name)
        if self._arguments is None:
            self._arguments = function.arguments(self._inputs)
        self._watches[entrant] = Stopwatch(function, self._arguments)
        self._latest[entrant] = self._watches[entrant].batch()
        return self._latest[entrant]

    def turn(self, entrant: int, seconds: float) -> float:
        """Gives an entrant's seconds for one call. The first of several batches is a warm-up."""
        samples = self._watches[entrant].batches(seconds, self._latest[entrant])
        self._latest[entrant] = statistics.median(samples[1:] or samples)
        return self._latest[entrant]
