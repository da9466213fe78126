"""Builds a program under other choices for its layers, and tells what each layer costs in it.

A draft is only measured. What is exported has been built and checked by the selection.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from dispatch_ir.mlir.locations import origins
from dispatch_ir.rules import LayerChoice
from executors.outcome import Status
from rewrites.options import Picks
from rewrites.recipes import Recipe
from tuner.job.extraction import TaskExtraction
from tuner.selection.candidate import Candidate, InvalidBuildError
from tuner.selection.dispatch_checks import costs_in_turns
from tuner.selection.specs import spec_of
from tuner.selection.validation import CandidateBuild
from tuner.selection.winners import pick_for
from tuner.session import Session

Origins = frozenset[str]

_NO_SUM: Origins = frozenset({""})
"""The origin of all work that belongs to no sum."""


@dataclass(frozen=True)
class Profile:
    """The cost of each call of a dispatch with its origins, and the choices that led to those."""

    calls: tuple[tuple[Origins, float], ...]
    choices: tuple[LayerChoice, ...]

    @property
    def total(self) -> float:
        return sum(cost for _, cost in self.calls)

    def cost_of(self, region: Origins) -> float:
        return sum(cost for own, cost in self.calls if own & region)

    def share_of(self, origin: Origins) -> float:
        """Divides the cost of a dispatch evenly among its origins."""
        return sum(cost * len(own & origin) / len(own) for own, cost in self.calls)

    def patched(self, region: Origins, other: "Profile") -> "Profile":
        """Takes a region from another profile."""
        calls = [x for x in self.calls if not x[0] & region]
        calls += [x for x in other.calls if x[0] & region]
        choices = {x.key: x for x in self.choices if not origins_of(x) <= region}
        choices |= {x.key: x for x in other.choices if origins_of(x) & region}
        return Profile(tuple(calls), tuple(choices.values()))


def origins_of(choice: LayerChoice) -> Origins:
    return origins(choice.layers) or _NO_SUM


def regions(groups: Iterable[Origins]) -> list[Origins]:
    """Joins the groups that overlap."""
    joined: list[Origins] = []
    for group in groups:
        meeting = [each for each in joined if each & group]
        joined = [*(each for each in joined if not each & group), group.union(*meeting)]
    return joined


def build_draft(
    session: Session, extraction: TaskExtraction, picks: Picks, recipe: Recipe | None = None
) -> CandidateBuild | None:
    """Gives each dispatch its stored winner or its guess. Gives ``None`` if anything fails."""
    if not (task_list := extraction.draft(picks, recipe)):
        return None
    configs = {search: pick_for(session, search) for _, search in task_list.searches()}
    try:
        spec = spec_of(candidate := Candidate(task_list, configs))
    except InvalidBuildError:
        return None
    build = session.build(task_list.listing, (), spec, session.patience).result()
    return CandidateBuild(candidate, spec, build) if build.status is Status.OK else None


class Profiler:
    """Measures drafts in turns with one build, and gives their costs at that build's first speed.

    Args:
        cost: Of that build in a race. What its dispatches leave of it is the price of calling them.
    """

    def __init__(self, session: Session, base: CandidateBuild, cost: float) -> None:
        self._session, self._base, self._overhead = session, base, 0.0
        [bare] = self._in_turns([base])
        self._overhead = max(cost - bare.total, 0.0) / max(len(bare.calls), 1)
        calls = tuple((own, each + self._overhead) for own, each in bare.calls)
        self.base = replace(bare, calls=calls)

    def profile(self, draft: CandidateBuild) -> Profile | None:
        """Gives ``None`` if it does not run."""
        base, own = self._in_turns([self._base, draft])
        if not (base.total and own.total):
            return None
        drift = self.base.total / base.total
        return replace(own, calls=tuple((at, cost * drift) for at, cost in own.calls))

    def _in_turns(self, builds: Sequence[CandidateBuild]) -> list[Profile]:
        entrants, profiles = [(x.candidate.task_list, x.bundle) for x in builds], []
        for (task_list, _), costs in zip(
            entrants, costs_in_turns(self._session, entrants), strict=True
        ):
            calls = tuple(
                (own or _NO_SUM, costs[x.dispatch.signature] / len(x.origins) + self._overhead)
                for x in task_list.listing.entries
                if x.dispatch.signature in costs
                for own in x.origins
            )
            version = task_list.listing.program.version
            profiles.append(Profile(calls, version.choices if version else ()))
        return profiles
