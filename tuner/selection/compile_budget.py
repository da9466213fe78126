"""Fits a build to ``--compile-budget``, by predictions that real compiles then confirm."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from results.query import pareto_front
from results.units import format_seconds
from search_spaces.space import DEFAULT
from tuner.errors import TunerError
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import TaskList, ranked
from tuner.search.variants import fast_compile_flags
from tuner.selection.candidate import Candidate
from tuner.selection.validation import CandidateBuild, Validation
from tuner.selection.winners import Pick, pick_for
from tuner.session import Session

Key = TypeVar("Key")

_NAMED = 3
_OVERHEAD_SHARE = 0.7
"""Of the quickest trial's compile time. Every trial pays it, and the program only once."""

_TARGET_RATIOS = (0.9, 0.88, 0.75, 0.0)
"""The share of the limit that each attempt aims at, since no two compiles take the same time."""
_SAFE = 0.95
_WORTH_A_BUILD = 1.05
_FAST_COMPILE_SHARE = 0.82
"""Of a compile's time, what is left under ``fast_compile_flags``."""
_NOTABLE_LOSS = 1.01


@dataclass(frozen=True)
class Tradeoff:
    """What one config of a dispatch adds to the program's compile time and to its run time."""

    compile_seconds: float
    cost: float


def fit(tradeoffs: Mapping[Key, Sequence[Tradeoff]], limit: float) -> dict[Key, int]:
    """Chooses a position in each list, such that the compile times come to at most ``limit``.

    It starts from the first offers, and gives up the least speed for each second that it saves.
    What is saved beyond need is spent again. If nothing fits, the choice is the quickest.
    """
    chosen = dict.fromkeys(tradeoffs, 0)

    def spare() -> float:
        return limit - sum(tradeoffs[key][at].compile_seconds for key, at in chosen.items())

    def moves() -> Iterator[tuple[float, float, Key, int]]:
        for key, current in chosen.items():
            old = tradeoffs[key][current]
            for at, new in enumerate(tradeoffs[key]):
                yield old.compile_seconds - new.compile_seconds, new.cost - old.cost, key, at

    if spare() >= 0:
        return chosen
    while spare() < 0 and (savings := [move for move in moves() if move[0] > 0]):
        *_, key, at = min(savings, key=lambda move: move[1] / move[0])
        chosen[key] = at
    while (left := spare()) >= 0 and (gains := [m for m in moves() if m[1] < 0 and -m[0] <= left]):
        *_, key, at = min(gains, key=lambda move: move[1])
        chosen[key] = at
    return chosen


class BuildTimeModel:
    """A variant's compile time: a fixed part before codegen, and a part for each dispatch."""

    def __init__(self, task_list: TaskList) -> None:
        self._fixed = task_list.listing.front_end_seconds
        self._members = {each.search: each for each in task_list.members if each.search}
        self._fronts = {each: pareto_front(each.history.trials.values()) for each in self._members}
        quickest = (front[0].outcome.compile_seconds for front in self._fronts.values() if front)
        self._overhead = _OVERHEAD_SHARE * min(filter(None, quickest), default=0.0)
        self._scale = 1.0

    def calibrate(self, candidate: Candidate, seconds: float) -> None:
        """Makes the prediction for a candidate come to what its build took."""
        self._fixed = min(self._fixed, 0.9 * seconds)
        if predicted := sum(self.shares(candidate).values()):
            self._scale *= (seconds - self._fixed) / predicted

    def expect_share(self, share: float) -> None:
        """Scales all predictions, for flags that shorten every part of a compile."""
        self._fixed *= share
        self._scale *= share

    def shares(self, candidate: Candidate) -> dict[DispatchSearch, float]:
        """Gives the seconds that each dispatch adds."""
        return {
            each: self._tradeoff(each, candidate.pick(each)).compile_seconds
            for each in self._members
        }

    def dominant(self, candidate: Candidate) -> dict[str, float]:
        """Names the few dispatches that take longest to compile, with their shares of the whole."""
        shares, total = self.shares(candidate), self.seconds(candidate)
        slowest = sorted(filter(shares.get, shares), key=lambda each: -shares[each])[:_NAMED]
        return {self._members[each].entry.name: shares[each] / total for each in slowest}

    def seconds(self, candidate: Candidate) -> float:
        return self._fixed + sum(self.shares(candidate).values())

    def cost(self, candidate: Candidate) -> float:
        """Gives the sum of calls times cost."""
        return sum(self._tradeoff(each, candidate.pick(each)).cost for each in self._members)

    def fitted(self, candidate: Candidate, seconds: float) -> Candidate:
        """Replaces as few of a candidate's picks as it takes to compile within ``seconds``."""
        picks = {each: self._picks(each, candidate.pick(each)) for each in self._members}
        tradeoffs = {each: [self._tradeoff(each, pick) for pick in picks[each]] for each in picks}
        chosen = fit(tradeoffs, seconds - self._fixed)
        return replace(candidate, picks={each: picks[each][at] for each, at in chosen.items()})

    def _picks(self, search: DispatchSearch, winner: Pick) -> list[Pick]:
        """Lists the winner, and then the checked configs that compile more quickly."""
        others = [
            Pick(each.config, each.outcome.cost, winner.default_cost, each.outcome.compile_seconds)
            for each in self._fronts[search]
            if each.config != DEFAULT
        ]
        limit = winner.compile_seconds or 0.0
        quicker = (
            each
            for each in (Pick.default(search), *others)
            if each.cost and (each.compile_seconds or math.inf) < limit
        )
        return [winner, *quicker]

    def _tradeoff(self, search: DispatchSearch, pick: Pick) -> Tradeoff:
        member = self._members[search]
        own = max(0.0, (pick.compile_seconds or 0.0) - self._overhead)
        copies, calls = len(member.entry.names), member.calls or 1
        return Tradeoff(self._scale * copies * own, calls * (pick.cost or 0.0))


class CompileBudget:
    """Fits candidates to a limit in CPU seconds.

    Args:
        tuned: The candidates that there would be with no limit.
        stock: IREE's own builds, on which the predictions are calibrated.
    """

    def __init__(
        self,
        session: Session,
        limit: float,
        task_lists: Sequence[TaskList],
        tuned: Sequence[Candidate],
        stock: Sequence[CandidateBuild],
    ) -> None:
        self._session, self._limit = session, limit
        self._is_fast_compile = False
        self._models = {each: BuildTimeModel(each) for each in ranked(task_lists)}
        raced = {each.task_list: each for each in reversed(tuned)}
        self._wishes = [raced.get(each) or self._unraced(each) for each in self._models]
        for each in stock:
            if model := self._models.get(each.candidate.task_list):
                model.calibrate(each.candidate, each.build.seconds)

    def builds(self, validation: Validation) -> list[CandidateBuild]:
        """Builds fits, of any variant, until one is within the limit and no faster one may be."""
        built: list[CandidateBuild] = []
        tried: list[Candidate] = []
        for ratio in _TARGET_RATIOS if self._wishes else ():
            candidate = self._best_fit(ratio * self._limit)
            is_new = not any(_is_same(candidate, each) for each in tried)
            if not is_new or not self._is_worth_building(candidate, built):
                continue
            tried.append(candidate)
            if (found := validation.validate(candidate)) is None:
                break
            built.append(found)
            self._models[candidate.task_list].calibrate(found.candidate, found.build.seconds)
            if self._session.interrupted:
                break
        return built

    def _is_safe(self, built: CandidateBuild) -> bool:
        return built.build.seconds <= _SAFE * self._limit

    def _is_worth_building(self, candidate: Candidate, built: Sequence[CandidateBuild]) -> bool:
        """The last seconds of a tight limit can buy much speed, so a build that fits may not do."""
        if not (costs := [self._cost(each.candidate) for each in filter(self._is_safe, built)]):
            return True
        has_time = self._session.budget.slack > 2 * built[-1].build.seconds
        return has_time and _WORTH_A_BUILD * self._cost(candidate) < min(costs)

    def admit(self, builds: Sequence[CandidateBuild]) -> list[CandidateBuild]:
        """Keeps the builds that are within the limit.

        Raises:
            TunerError: If there is none. It names the limit that can be met.
        """
        within = [each for each in builds if each.build.seconds <= self._limit]
        if within:
            return list(filter(self._is_safe, within)) or within
        quickest = format_seconds(min(each.build.seconds for each in builds))
        raise TunerError(
            f"--compile-budget {format_seconds(self._limit)} cannot be met, so nothing was "
            f"exported: the quickest build takes {quickest}. The trials are stored, so "
            "`tuner export` with a --compile-budget a little above that needs no new search"
        )

    def report(self, winner: Candidate) -> None:
        """Warns if the winner is slower than it could be with no limit."""
        lowest = min(map(self._cost, self._wishes), default=0.0)
        if lowest and winner.task_list in self._models:
            loss = self._cost(winner) / lowest
            if loss > _NOTABLE_LOSS:
                self._session.warn(
                    "--compile-budget trades speed for compile time: the dispatches take about "
                    f"{loss:.2f}x as long as they would without it"
                )

    def _unraced(self, task_list: TaskList) -> Candidate:
        picks = {each: pick_for(self._session, each) for _, each in task_list.searches()}
        return Candidate(task_list, picks)

    def _go_fast_compile(self) -> None:
        """Gives up what costs compile time and no speed, before any speed is given up."""
        flags, self._is_fast_compile = fast_compile_flags(self._session.source.flags), True
        self._wishes = [replace(e, extra_flags=(*e.extra_flags, *flags)) for e in self._wishes]
        for model in self._models.values() if flags else ():
            model.expect_share(_FAST_COMPILE_SHARE)

    def _best_fit(self, seconds: float) -> Candidate:
        fastest = min(self._wishes, key=self._cost)
        if not self._is_fast_compile and self._models[fastest.task_list].seconds(fastest) > seconds:
            self._go_fast_compile()

        def rank(candidate: Candidate) -> tuple[float, float]:
            return max(seconds, self._models[candidate.task_list].seconds(candidate)), self._cost(
                candidate
            )

        fits = (self._models[each.task_list].fitted(each, seconds) for each in self._wishes)
        return min(fits, key=rank)

    def _cost(self, candidate: Candidate) -> float:
        return self._models[candidate.task_list].cost(candidate)


def _is_same(first: Candidate, second: Candidate) -> bool:
    return (first.task_list, first.picks, first.flags) == (
        second.task_list,
        second.picks,
        second.flags,
    )
