"""What became of one config."""

from dataclasses import dataclass, field
from enum import StrEnum

KILLED = "was killed, most likely for lack of memory"
TERMINATED = "was ended from outside, by SIGTERM"


class Failure(StrEnum):
    """A failure that says nothing of the config. Stored reasons hold the values, so they stay."""

    KILLED = KILLED
    OUT_OF_MEMORY = "the compiler ran out of memory"
    NO_REFERENCE = "no reference to check against"

    @classmethod
    def of(cls, reason: str) -> "Failure | None":
        """Finds the kind that a reason was made from."""
        if TERMINATED in reason:
            return cls.KILLED
        return next((kind for kind in cls if kind in reason), None) if reason else None


class Status(StrEnum):
    """How a trial ended. The values are part of the JSON output and of the store."""

    OK = "ok"
    COMPILE_ERROR = "compile_error"
    COMPILE_TIMEOUT = "compile_timeout"
    RUN_ERROR = "run_error"
    RUN_TIMEOUT = "run_timeout"
    WRONG_RESULT = "wrong_result"
    DUPLICATE = "duplicate"


@dataclass(frozen=True)
class Outcome:
    """The result of compiling, checking and timing one config.

    Attributes:
        reason: One line on why it is not ``ok``.
        cost: Seconds for one call. A duplicate has the cost of its twin, if that ran.
        noise: The spread of the samples, as a share of ``cost``.
        compile_seconds: The compiler's CPU time, also when it failed or was stopped.
        code_bytes: The size of the machine code.
        code_digest: Equal for identical binaries.
        wall_seconds: How long the trial held its slot. The store does not keep it.
    """

    status: Status
    reason: str = ""
    cost: float | None = None
    noise: float | None = None
    compile_seconds: float | None = None
    code_bytes: int | None = None
    code_digest: str | None = None
    wall_seconds: float | None = field(default=None, compare=False, repr=False)

    @property
    def failure(self) -> Failure | None:
        return Failure.of(self.reason)
