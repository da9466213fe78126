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
    """So many seconds from ``start``, which is a ``time.monotonic()``.

    Attributes:
        whole: The ``--budget`` of which it is one target's share, if there are several.
    """

    seconds: float
    start: float = field(default_factory=time.monotonic)
    whole: float | None = None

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

    def part(self, position: int, parts: int) -> "Budget":
        """Gives one of several jobs its share, and of what the earlier ones have left unspent.

        One that has overrun takes nothing from the others.
        """
        if not position:
            return Budget(self.seconds / parts, self.start, self.seconds if parts > 1 else None)
        return Budget(max(self.seconds / parts, self.left / (parts - position)), whole=self.seconds)

    def too_small(self, purpose: str) -> InputError:
        """Makes the refusal of a budget that does not cover one build."""
        share = f" ({format_seconds(self.seconds)} for this target)" if self.whole else ""
        given = format_seconds(self.whole or self.seconds)
        return InputError(f"--budget {given}{share} is too small to {purpose}: give more time")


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
