"""What is stored and exported, as plain data. Costs are in the unit of the target's measure."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from dispatch_ir.families.classify import summarize
from dispatch_ir.families.summary import Summary
from dispatch_ir.problem import Problem
from dispatch_ir.rules import LayerChoice
from dispatch_ir.target import Target
from executors.outcome import Outcome
from search_spaces.space import DEFAULT, Config

if TYPE_CHECKING:
    from dispatch_ir.sample import Sample

NOT_IREE = ""
"""The ``iree_version`` of a custom kernel."""

_EXPORT_JOB = "export-"
_MEAN = "mean of "


@cache
def installed_iree() -> str:
    """Gives the version of the compiler without loading it."""
    from importlib.metadata import version

    return version("iree-base-compiler")


def speedup(baseline: float | None, cost: float | None) -> float | None:
    """Divides two costs, if both are known."""
    return baseline / cost if baseline and cost else None


@dataclass(frozen=True)
class Subject:
    """What a trial is a trial of: one dispatch, and all that its costs depend on.

    Attributes:
        scalars: The run-time values that it is tuned at, or the largest of several sets of them.
        flags: Only the compiler flags that change this dispatch's code. Programs and variants
            share the trials of equal subjects. If costs are means over several sizes, one more
            entry lists those with their shares.
    """

    target: Target
    signature: str
    scalars: tuple[int | float, ...]
    summary: Summary
    flags: tuple[str, ...] = ()
    strict_fp: bool = False
    iree_version: str = field(default_factory=installed_iree)

    @classmethod
    def of(
        cls, problem: Problem, flags: Sequence[str] = (), samples: Sequence[Sample] = ()
    ) -> Subject:
        """Describes a problem as compiled by the installed IREE."""
        mix = [f"{list(each.scalars)}*{each.share:.3g}" for each in samples if 0 < each.share < 1]
        return cls(
            problem.target,
            problem.dispatch.signature,
            problem.scalars,
            summarize(problem),
            (*flags, _MEAN + " + ".join(mix)) if mix else tuple(flags),
            problem.strict_fp,
        )

    @property
    def is_mean(self) -> bool:
        """Whether its costs are those of no one size."""
        return any(each.startswith(_MEAN) for each in self.flags)

    @property
    def current(self) -> bool:
        """Whether its costs hold for the installed IREE."""
        return self.iree_version in (NOT_IREE, installed_iree())


@dataclass(frozen=True)
class Race:
    """How a config fared when it was timed again, in turns with IREE's default.

    Attributes:
        confirmed: Whether the race kept it. A query never answers with a config that lost.
        default_cost: None if the default does not build or run.
    """

    confirmed: bool
    cost: float | None
    default_cost: float | None
    time: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Trial:
    """One config of a subject, and what became of it.

    Attributes:
        job: The ``id`` of the job that ran it.
        race: The latest race of this very code.
        time: When it ended, in seconds since the epoch.
        generator: A digest of the code generator that made it. Empty if that is not known.
    """

    config: Config
    outcome: Outcome
    job: str | None = None
    race: Race | None = None
    time: float = field(default_factory=time.time)
    generator: str = ""


def was_searched(trials: Iterable[Trial]) -> bool:
    """Tells whether a subject's trials go beyond IREE's choice and what exports have borrowed."""
    return any(t.config != DEFAULT and not (t.job or "").startswith(_EXPORT_JOB) for t in trials)


@dataclass(frozen=True)
class Workload:
    """One program, as it is called and compiled for one target.

    Attributes:
        name: What the user calls the program. No part of the identity.
        digest: A digest of the program's contents.
        inputs: One text for each input that is equal for equal inputs, such as ``2x3xf32``.
            With several calls, one for each call as ``--call`` spells it.
        flags: The user's own compiler flags.
    """

    name: str
    digest: str
    target: Target
    function: str = ""
    inputs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    strict_fp: bool = False
    iree_version: str = field(default_factory=installed_iree)

    @property
    def is_custom(self) -> bool:
        """Whether it is a kernel of another compiler."""
        return self.iree_version == NOT_IREE

    @property
    def calls(self) -> tuple[str, ...]:
        """Its calls, if it has several."""
        return tuple(text for text in self.inputs if " " in text)

    def weighted(self, costs: Sequence[float]) -> float | None:
        """Adds up a cost for each of its calls."""
        weights = [float(call.rpartition("=")[2]) for call in self.calls] or [1.0]
        return sum(weight * cost for weight, cost in zip(weights, costs, strict=False)) or None


@dataclass(frozen=True)
class BuildRecord:
    """One compile of a whole program, with its cost if it was also run.

    Attributes:
        flags: The program-level flags of its variant.
        spec_digest: Tells tuned builds apart. It is empty for a stock build.
    """

    flags: tuple[str, ...]
    outcome: Outcome
    spec_digest: str = ""


@dataclass(frozen=True)
class Choice:
    """The config that one dispatch of a program ends with, beside IREE's default for it.

    Attributes:
        calls: How often one run of the program calls the dispatch. Costs are for one call.
        borrowed: Whether the config was found for another dispatch and adapted.
        guessed: Whether the config is a search space's first guess, taken without a search.
        layers: The names of the model's layers that the dispatch computes.
        share: Of the program's time, as measured inside the exported build.
        roofline_share: The least time that the machine's peak rates allow, over its time there.
    """

    name: str
    subject: Subject
    config: Config
    calls: int = 1
    cost: float | None = None
    default_cost: float | None = None
    compile_seconds: float | None = None
    default_compile_seconds: float | None = None
    borrowed: bool = False
    guessed: bool = False
    layers: tuple[str, ...] = ()
    share: float | None = None
    roofline_share: float | None = None

    @property
    def origin(self) -> str:
        """Where the config comes from: ``measured``, ``borrowed`` or ``guessed``."""
        return "guessed" if self.guessed else "borrowed" if self.borrowed else "measured"


@dataclass(frozen=True)
class Tradeoff:
    """A whole program with some layers in less precision, as it was built and measured.

    Attributes:
        error: On the samples that steer the search, with a margin for their spread.
        options: The precision of each site that is not exact.
    """

    cost: float
    error: float
    options: Mapping[str, str]


@dataclass(frozen=True)
class Precision:
    """What a job with ``--max-error`` has traded for speed.

    Attributes:
        error: That of the export, on all samples.
        judging_samples: Those of them that neither calibrated nor steered the search.
        digest: Of the samples and the metric.
        layers: The precision of each layer that has a choice. It is empty for the exact export.
        tradeoffs: All programs that were measured, of which the best make the front.
    """

    max_error: float
    error: float
    samples: int
    judging_samples: int
    digest: str
    layers: tuple[LayerChoice, ...] = ()
    tradeoffs: tuple[Tradeoff, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """How a job ended: what it exports, and the figures of the whole program's final race.

    Attributes:
        flags: All that ``iree-compile`` needs beside the spec: the lines of ``flags.txt``.
        variant: Those of the flags that the search chose.
        stock_cost: The cost of the fastest build without a spec.
        noise: The spread of the race's samples, as a share of ``cost``.
        rewrites: The rules that made the version of the program that the flags select.
        archives: The user's that the module needs, as ``SCOPE=FILE``, and the scope of its own.
        files: The names of those that a custom kernel has exported.
        timed: If false, the target's CPU or threads were not at hand, and it has no costs.
        call_costs: Of each call that is tuned for. ``cost`` is their weighted sum.
        peer: The name of the model's own runtime, if that was raced.
        peer_costs: Its cost in each call.
        run_inputs: The ``--input`` values with which IREE's tools make the first call.
        layer_choices: Those that the rules made among their alternatives.
    """

    flags: tuple[str, ...]
    variant: tuple[str, ...]
    choices: tuple[Choice, ...]
    cost: float | None = None
    default_cost: float | None = None
    stock_cost: float | None = None
    noise: float | None = None
    compile_seconds: float | None = None
    default_compile_seconds: float | None = None
    rewrites: tuple[str, ...] = ()
    archives: tuple[str, ...] = ()
    fixed_cache: bool = False
    files: tuple[str, ...] = ()
    timed: bool = True
    call_costs: tuple[float, ...] = ()
    peer: str = ""
    peer_costs: tuple[float, ...] = ()
    run_inputs: tuple[str, ...] = ()
    layer_choices: tuple[LayerChoice, ...] = ()
    precision: Precision | None = None

    @property
    def picks(self) -> dict[tuple[str, str], str]:
        """The option of each rule and site."""
        return {each.key: each.option for each in self.layer_choices}


@dataclass(frozen=True)
class Job:
    """One run of the tuner on a workload. It has no verdict if it is running or was killed."""

    workload: Workload
    verdict: Verdict | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    time: float = field(default_factory=time.time)

    @classmethod
    def of_export(cls, workload: Workload) -> Job:
        """Makes a job that only borrows. Its ``id`` says so, and with it each of its trials."""
        return cls(workload, id=_EXPORT_JOB + uuid.uuid4().hex[len(_EXPORT_JOB) :])


@dataclass(frozen=True)
class Attempt:
    """One go at a job of a job file, on one target. It is stored again and again as it runs.

    Attributes:
        request: A digest of all that the job asks for: its files, its settings and its target.
        seconds: How much of the job's budget it has spent.
        exported: The digest of the program that it exported, if it ran to its end.
    """

    request: str
    seconds: float = 0.0
    exported: str | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    time: float = field(default_factory=time.time)
