"""What a query returns."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from results.records import Subject, Trial, speedup
from search_spaces.dispatch import Dispatch
from search_spaces.space import Config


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
