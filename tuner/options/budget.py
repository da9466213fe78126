"""The wall clock that a job runs against, and how much load on the machine slows its work."""

import statistics
import time
from collections import deque
from dataclasses import dataclass, field

from executors.outcome import Outcome
from results.units import format_seconds
from tuner.errors import InputError

_OVERRUN = 0.06

_MEMORY = 61
"""So many trials that a spike of load does not decide their median."""
_FIXED_SECONDS = 0.2
_CALLS = 10


@dataclass(frozen=True)
class Budget:
    """So many seconds from ``start``, which is a ``time.monotonic()``."""

    seconds: float
    start: float = field(default_factory=time.monotonic)

    @property
    def spent(self) -> float:
        return time.monotonic() - self.start

    @property
    def left(self) -> float:
        """The seconds until the end, which are negative after it."""
        return self.seconds - self.spent

    @property
    def slack(self) -> float:
        """The seconds that are left if the job overruns by as much as it should ever plan to."""
        return self.left + _OVERRUN * self.seconds

    def part(self, parts_left: int) -> "Budget":
        """Gives the next of several jobs an equal share of what is left."""
        return Budget(self.spent + self.left / parts_left, self.start)

    def too_small(self, purpose: str) -> InputError:
        """Makes the refusal of a budget that does not cover one build."""
        return InputError(
            f"--budget {format_seconds(self.seconds)} is too small to {purpose}: give more time"
        )


class LoadFactor:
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
