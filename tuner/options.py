"""What the user asked for, checked before any work starts."""

import fnmatch
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tuner.errors import InputError

PathLike = str | os.PathLike[str]

DEFAULT_TARGET = "host"
DEFAULT_BUDGET = "5m"
DEFAULT_COMPILE_TIMEOUT = "10s"
DEFAULT_OUT = "tuned"
DEFAULT_REPORT = "report.html"

_RESERVED_OPTIONS = (
    "o",
    "compile-from",
    "compile-to",
    "compile-mode",
    "iree-codegen-transform-dialect-library",
    "iree-codegen-tuning-spec-path",
)


@dataclass(frozen=True)
class Source:
    """A program, and how the user calls and compiles it.

    Attributes:
        flags: The user's own ``iree-compile`` flags.
        parameters: The archives that hold its weights, as ``FILE`` or ``SCOPE=FILE``.
        repairs: The ops of a model that IREE was found to import wrongly.
    """

    path: Path
    function: str | None = None
    inputs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    strict_fp: bool = False
    seed: int = 0
    parameters: tuple[str, ...] = field(default=(), kw_only=True)
    repairs: tuple[str, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        for flag in self.flags:
            if not flag.startswith("-") or not flag.isprintable():
                raise InputError(
                    f"--compile-flag {flag!r} is not a flag: write --compile-flag=--name=value"
                )
            if flag.lstrip("-").partition("=")[0] in _RESERVED_OPTIONS:
                raise InputError(f"--compile-flag {flag} is set by the tuner itself: leave it out")


@dataclass(frozen=True)
class Scope:
    """How far a search goes, and where it runs.

    Attributes:
        trials: The most trials for each target in this run.
        only: Shell patterns, of which one must occur in the name of a dispatch that is tuned.
        ray: The address of a Ray cluster, or ``local``.
        compile_budget: The CPU seconds that compiling the exported program may take.
    """

    compile_timeout: float
    trials: int | None = None
    only: tuple[str, ...] = ()
    ray: str | None = field(default=None, kw_only=True)
    compile_budget: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.trials is not None and self.trials < 1:
            raise InputError(f"--trials must be at least 1, not {self.trials}")

    def selects(self, names: Iterable[str]) -> bool:
        """Tells whether a dispatch that goes by these names is to be tuned."""
        return not self.only or any(_occurs(each, name) for name in names for each in self.only)

    def require_matches(self, names: list[str]) -> None:
        """Refuses a pattern that selects nothing, since it is most likely mistyped."""
        for pattern in self.only:
            if not any(_occurs(pattern, name) for name in names):
                raise InputError(
                    f"--only {pattern!r} matches no dispatch: `tuner dispatches` lists their names"
                )


def as_tuple(values: str | Iterable[str]) -> tuple[str, ...]:
    """Takes a lone string as one value, not as its letters."""
    return (values,) if isinstance(values, str) else tuple(values)


def _occurs(pattern: str, name: str) -> bool:
    return fnmatch.fnmatchcase(name, f"*{pattern}*")
