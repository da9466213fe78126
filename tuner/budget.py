"""The wall clock that a job runs against."""

import time
from dataclasses import dataclass, field

from results.units import format_seconds
from tuner.errors import InputError

_OVERRUN = 0.06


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
    def grace(self) -> float:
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
