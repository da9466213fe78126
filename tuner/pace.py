"""How much slower work goes than its CPU time suggests, because the machine is shared."""

import statistics
from collections import deque

from search_spaces.outcome import Outcome

_MEMORY = 61
"""So many trials that a spike of load does not decide their median."""
_FIXED_SECONDS = 0.2
_CALLS = 10


class Pace:
    """Compares the wall time of recent trials with what they would take on an idle machine."""

    def __init__(self) -> None:
        self._ratios: deque[float] = deque([1.0], maxlen=_MEMORY)

    @property
    def slowdown(self) -> float:
        """The factor for estimates that are made from CPU times: 1 on an idle machine."""
        return max(1.0, statistics.median(self._ratios))

    def observe(self, outcome: Outcome) -> None:
        """Counts no time in the queue, where a trial may wait behind the job's own long builds."""
        idle = (outcome.compile_seconds or 0.0) + _FIXED_SECONDS + _CALLS * (outcome.cost or 0.0)
        if outcome.wall_seconds:
            self._ratios.append(outcome.wall_seconds / idle)
