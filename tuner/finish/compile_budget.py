"""Finds the fastest build that a real compile shows to be within ``--compile-budget``."""

from collections.abc import Sequence
from dataclasses import replace

from results.units import format_seconds
from tuner.errors import TunerError
from tuner.finish.compile_time import CompileModel
from tuner.finish.entrant import Entrant
from tuner.finish.qualifying import Built, Qualifying
from tuner.finish.winners import pick_winner
from tuner.search.lineup import Lineup, ranked
from tuner.session import Session
from tuner.variants import lean_flags

_AIMS = (0.9, 0.88, 0.75, 0.0)
"""The share of the limit that each attempt aims at, since no two compiles take the same time."""
_SAFE = 0.95
_WORTH_A_BUILD = 1.05
_LEAN_SHARE = 0.82
"""Of a compile's time, what is left under ``lean_flags``."""
_NOTABLE_LOSS = 1.01


class CompileBudget:
    """Fits entrants to a limit in CPU seconds.

    Args:
        tuned: The entrants that there would be with no limit.
        stock: IREE's own builds, on which the predictions are calibrated.
    """

    def __init__(
        self,
        session: Session,
        limit: float,
        lineups: Sequence[Lineup],
        tuned: Sequence[Entrant],
        stock: Sequence[Built],
    ) -> None:
        self._session, self._limit = session, limit
        self._is_lean = False
        self._models = {each: CompileModel(each) for each in ranked(lineups)}
        raced = {each.lineup: each for each in reversed(tuned)}
        self._wishes = [raced.get(each) or self._unraced(each) for each in self._models]
        for each in stock:
            if model := self._models.get(each.entrant.lineup):
                model.calibrate(each.entrant, each.build.seconds)

    def builds(self, qualifying: Qualifying) -> list[Built]:
        """Builds fits, of any variant, until one is within the limit and no faster one may be."""
        built: list[Built] = []
        tried: list[Entrant] = []
        for aim in _AIMS if self._wishes else ():
            entrant = self._best_fit(aim * self._limit)
            is_new = not any(_is_same(entrant, each) for each in tried)
            if not is_new or not self._is_worth_building(entrant, built):
                continue
            tried.append(entrant)
            if (found := qualifying.qualify(entrant)) is None:
                break
            built.append(found)
            self._models[entrant.lineup].calibrate(found.entrant, found.build.seconds)
            if self._session.interrupted:
                break
        return built

    def _is_safe(self, built: Built) -> bool:
        return built.build.seconds <= _SAFE * self._limit

    def _is_worth_building(self, entrant: Entrant, built: Sequence[Built]) -> bool:
        """The last seconds of a tight limit can buy much speed, so a build that fits may not do."""
        if not (costs := [self._cost(each.entrant) for each in filter(self._is_safe, built)]):
            return True
        has_time = self._session.budget.grace > 2 * built[-1].build.seconds
        return has_time and _WORTH_A_BUILD * self._cost(entrant) < min(costs)

    def admit(self, builds: Sequence[Built]) -> list[Built]:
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

    def report(self, winner: Entrant) -> None:
        """Warns if the winner is slower than it could be with no limit."""
        lowest = min(map(self._cost, self._wishes), default=0.0)
        if lowest and winner.lineup in self._models:
            loss = self._cost(winner) / lowest
            if loss > _NOTABLE_LOSS:
                self._session.warn(
                    "--compile-budget trades speed for compile time: the dispatches take about "
                    f"{loss:.2f}x as long as they would without it"
                )

    def _unraced(self, lineup: Lineup) -> Entrant:
        picks = {each: pick_winner(self._session, each, 0.0) for _, each in lineup.searches()}
        return Entrant(lineup, picks)

    def _go_lean(self) -> None:
        """Gives up what costs compile time and no speed, before any speed is given up."""
        flags, self._is_lean = lean_flags(self._session.source.flags), True
        self._wishes = [replace(e, extra_flags=(*e.extra_flags, *flags)) for e in self._wishes]
        for model in self._models.values() if flags else ():
            model.expect_share(_LEAN_SHARE)

    def _best_fit(self, seconds: float) -> Entrant:
        fastest = min(self._wishes, key=self._cost)
        if not self._is_lean and self._models[fastest.lineup].seconds(fastest) > seconds:
            self._go_lean()

        def rank(entrant: Entrant) -> tuple[float, float]:
            return max(seconds, self._models[entrant.lineup].seconds(entrant)), self._cost(entrant)

        fits = (self._models[each.lineup].fitted(each, seconds) for each in self._wishes)
        return min(fits, key=rank)

    def _cost(self, entrant: Entrant) -> float:
        return self._models[entrant.lineup].cost(entrant)


def _is_same(first: Entrant, second: Entrant) -> bool:
    return (first.lineup, first.picks, first.flags) == (second.lineup, second.picks, second.flags)
