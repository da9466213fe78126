"""What the user asked for, checked before any work starts."""

import fnmatch
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Final, Literal, TypeAlias, get_args

from importers.formats import format_of
from tuner.errors import InputError
from tuner.options.calls import CallOptions, parse_call

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

PathLike = str | os.PathLike[str]
SamplerName = Literal["tpe", "nsga2", "random"]
SamplerChoice: TypeAlias = "str | BaseSampler"
SAMPLERS: tuple[str, ...] = get_args(SamplerName)

DEFAULT_SAMPLER: Final = "tpe"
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

Duration = float | str
"""Seconds, or a text such as ``90``, ``90s``, ``5min`` or ``1h30m``."""

_UNITS = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")

_DEMOTION = "iree-input-demote-f64-to-f32"
"""IREE does that unless told otherwise, and a model's types are to stay as it declares them."""


def is_generator(path: Path) -> bool:
    """Tells a Halide generator by its suffix."""
    return path.suffix.lower() == ".py"


@dataclass(frozen=True)
class ProgramOptions:
    """A program, and how the user calls and compiles it.

    Attributes:
        flags: The user's own ``iree-compile`` flags, or a generator's parameters.
        parameters: The archives that hold its weights, as ``FILE`` or ``SCOPE=FILE``.
        calls: The ``--call`` values, which take the place of ``inputs``.
        fixed_cache: Whether a decoder gets a cache of one size, which it updates in place.
        external_weights: Whether the export leaves large weights in archives.
    """

    path: Path
    function: str | None = None
    inputs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    strict_fp: bool = False
    seed: int = 0
    parameters: tuple[str, ...] = field(default=(), kw_only=True)
    calls: tuple[str, ...] = field(default=(), kw_only=True)
    fixed_cache: bool = field(default=False, kw_only=True)
    external_weights: bool = field(default=False, kw_only=True)

    @property
    def all_calls(self) -> tuple[CallOptions, ...]:
        calls = tuple(parse_call(text, self.function) for text in self.calls)
        return calls or (CallOptions(self.function, self.inputs),)

    def __post_init__(self) -> None:
        if self.all_calls and self.calls and self.inputs:
            raise InputError("--call has its own inputs: leave --input out, or make it a --call")
        for flag in () if is_generator(self.path) else self.flags:
            if not flag.startswith("-") or not flag.isprintable():
                raise InputError(
                    f"--compile-flag {flag!r} is not a flag: write --compile-flag=--name=value"
                )
            if flag.lstrip("-").partition("=")[0] in _RESERVED_OPTIONS:
                raise InputError(f"--compile-flag {flag} is set by the tuner itself: leave it out")
        if format_of(self.path) and not any(_DEMOTION in flag for flag in self.flags):
            object.__setattr__(self, "flags", (*self.flags, f"--{_DEMOTION}=false"))

    def refuse_those_of_iree(
        self, scope: "SearchOptions | None" = None, *, takes_inputs: bool = True
    ) -> None:
        """Raises ``InputError`` for an option that another compiler would silently ignore."""
        given = {
            "--call": self.calls,
            "--parameters": self.parameters,
            "--external-weights": self.external_weights,
            "--fixed-cache": self.fixed_cache,
            "--compile-flag": not takes_inputs and self.flags,
            "--only": scope and scope.only,
            "--rewrite": scope and scope.rewrite,
            "--input": not takes_inputs and self.inputs,
            "--function": not takes_inputs and self.function,
        }
        if option := next((option for option, value in given.items() if value), None):
            raise InputError(f"{option} is only for programs that IREE compiles: leave it out")


@dataclass(frozen=True)
class SearchOptions:
    """How far a search goes, and where it runs.

    Attributes:
        trials: The most trials for each target in this run.
        only: Shell patterns, of which one must occur in the name of a dispatch that is tuned.
        ray: The address of a Ray cluster, or ``local``.
        cores: The most that the job keeps busy.
        sampler: Proposes the configs that follow the first guesses.
        compile_budget: The CPU seconds that compiling the exported program may take.
        rewrite: Whether the program's graph is rewritten. By default, only a model's is.
    """

    compile_timeout: float
    trials: int | None = None
    only: tuple[str, ...] = ()
    ray: str | None = field(default=None, kw_only=True)
    cores: int | None = field(default=None, kw_only=True)
    sampler: SamplerChoice = field(default=DEFAULT_SAMPLER, kw_only=True)
    compile_budget: float | None = field(default=None, kw_only=True)
    rewrite: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.trials is not None and self.trials < 1:
            raise InputError(f"--trials must be at least 1, not {self.trials}")
        if self.cores is not None and self.cores < 1:
            raise InputError(f"--cores must be at least 1, not {self.cores}")
        if isinstance(self.sampler, str) and self.sampler not in SAMPLERS:
            raise InputError(f"no sampler is named {self.sampler!r}: use {', '.join(SAMPLERS)}")
        if self.rewrite and self.only:
            raise InputError(
                "--only names the dispatches of the plain program: leave --rewrite out"
            )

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


def parse_duration(duration: Duration, option: str) -> float:
    """Gives a positive number of seconds. ``option`` is named in the message of a refusal."""
    text = str(duration).strip().lower()
    text += "s" if re.fullmatch(f"[+-]?{_NUMBER}", text) else ""
    seconds = sum(float(n) * _UNITS.get(unit, math.nan) for n, unit in _PART.findall(text))
    seconds *= {"": 1, "+": 1, "-": -1}.get(_PART.sub("", text), math.nan) if text else math.nan
    if not math.isfinite(seconds):
        raise InputError(f"{option} {duration!r} is not a duration; write 90, 90s, 1.5m or 1h30m")
    if seconds <= 0:
        raise InputError(f"{option} must be more than zero, not {duration}")
    return seconds


def compile_limit(budget: Duration | None) -> float | None:
    """Reads ``--compile-budget``, which may be left out."""
    return None if budget is None else parse_duration(budget, "--compile-budget")
