"""What a query returns, and the trade between run time and compile time that it weighs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from dispatch_ir.graph import Dispatch
from executors.outcome import Status
from results.records import Subject, Trial, speedup
from search_spaces.space import DEFAULT, Config


@dataclass(frozen=True)
class Answer:
    """A stored trial, offered for the dispatch that was asked about.

    Attributes:
        match: With ``nearest``, the config was not measured on what was asked: the figures are
            those of ``subject`` and ``trial``. A result of another IREE version is never ``exact``.
        default_cost: What IREE's default cost in the trial's race, or else in the search.
        program: The name of the program whose job ran the trial.
        others: The less plain subjects that fit exactly too.
        adapted: The trial's config, made legal for what was asked.
        dispatch: What ``config`` is for, if that is known in full.
        distance: How unlike the question ``subject`` is. Doubling one size adds about 1.
    """

    match: Literal["exact", "nearest"]
    subject: Subject
    trial: Trial
    default_cost: float | None
    program: str | None
    others: tuple[Subject, ...] = ()
    adapted: Config | None = None
    dispatch: Dispatch | None = field(default=None, repr=False, compare=False)
    distance: float = 0.0

    @property
    def config(self) -> Config:
        return self.adapted or self.trial.config

    @property
    def confirmed(self) -> bool:
        """Whether a final race kept this config, on the dispatch that was asked about."""
        return self.match == "exact" and self.trial.race is not None and self.trial.race.confirmed

    @property
    def cost(self) -> float | None:
        """The race's figure if there is one, since the search's best sample is a lucky one."""
        return (self.trial.race and self.trial.race.cost) or self.trial.outcome.cost

    @property
    def speedup(self) -> float | None:
        """The gain over IREE's default, from the same two costs as an export's spec and report."""
        return speedup(self.default_cost, self.cost)

    def as_json(self) -> dict[str, Any]:
        """Gives the object that ``tuner query --json`` prints."""
        when = datetime.fromtimestamp(self.trial.time, UTC).isoformat(timespec="seconds")
        return {
            "match": self.match,
            "config": asdict(self.config),
            "stored_config": asdict(self.trial.config),
            "measured": self.match == "exact",
            "confirmed": self.confirmed,
            "distance": self.distance,
            "cost": self.cost,
            "measure": self.subject.target.measure,
            "speedup": self.speedup,
            "compile_seconds": self.trial.outcome.compile_seconds,
            "target": self.subject.target.name,
            "dispatch": _describe(self.subject),
            "origin": {"program": self.program, "job": self.trial.job, "time": when},
            "others": [_describe(each) for each in self.others],
        }


def _describe(subject: Subject) -> dict[str, Any]:
    return {
        "description": subject.summary.description,
        "signature": subject.signature,
        "sizes": subject.summary.named_sizes,
        "flags": list(subject.flags),
        "strict_fp": subject.strict_fp,
        "iree_version": subject.iree_version,
        "current": subject.current,
    }


def is_candidate(trial: Trial) -> bool:
    """Tells whether a trial was checked and timed, and has not lost a race to IREE's default."""
    lost = trial.race is not None and not trial.race.confirmed and trial.config != DEFAULT
    return trial.outcome.status is Status.OK and trial.outcome.cost is not None and not lost


def pareto_front(trials: Iterable[Trial]) -> list[Trial]:
    """Lists the candidates that no other beats in both costs, from the quickest to compile."""
    front: list[Trial] = []
    for trial in sorted(filter(is_candidate, trials), key=_costs):
        if not front or _costs(trial)[1] < _costs(front[-1])[1]:
            front.append(trial)
    return front


def within_budget(front: Sequence[Trial], compile_seconds: float) -> Trial | None:
    """Picks the fastest trial of a front that compiles within a budget."""
    return next((each for each in reversed(front) if _costs(each)[0] <= compile_seconds), None)


def _costs(trial: Trial) -> tuple[float, float]:
    seconds, cost = trial.outcome.compile_seconds, trial.outcome.cost
    return math.inf if seconds is None else seconds, math.inf if cost is None else cost
