"""Finds the fastest build that a real compile shows to be within ``--compile-budget``."""

from collections.abc import Sequence

from tuner.durations import format_seconds
from tuner.errors import TunerError
from tuner.finish.compile_time import CompileModel
from tuner.finish.entrant import Entrant
from tuner.finish.qualifying import Built, Qualifying
from tuner.finish.winners import pick_winner
from tuner.search.allocation import ranked
from tuner.search.lineup import Lineup
from tuner.session import Session

_AIMS = (0.94, 0.88, 0.75, 0.0)
"""The share of the limit that each attempt aims at, since no two compiles take the same time."""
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
        self._models = {each: CompileModel(each) for each in ranked(lineups)}
        raced = {each.lineup: each for each in reversed(tuned)}
        self._wishes = [raced.get(each) or self._unraced(each) for each in self._models]
        for each in stock:
            if model := self._models.get(each.entrant.lineup):
                model.calibrate(each.entrant, each.build.seconds)

    def builds(self, qualifying: Qualifying) -> list[Built]:
        """Builds ever tighter fits until one is within the limit. Any variant may give it."""
        built: list[Built] = []
        for aim in _AIMS if self._wishes else ():
            entrant = self._best_fit(aim * self._limit)
            if any(_is_same(entrant, each.entrant) for each in built):
                continue
            if (found := qualifying.qualify(entrant)) is None:
                break
            built.append(found)
            if found.build.seconds <= self._limit or self._session.interrupted:
                break
            self._models[entrant.lineup].calibrate(found.entrant, found.build.seconds)
        return built

    def admit(self, builds: Sequence[Built]) -> list[Built]:
        """Keeps the builds that are within the limit.

        Raises:
            TunerError: If there is none. It names the limit that can be met.
        """
        if within := [each for each in builds if each.build.seconds <= self._limit]:
            return within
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

    def _best_fit(self, seconds: float) -> Entrant:
        def rank(entrant: Entrant) -> tuple[float, float]:
            return max(seconds, self._models[entrant.lineup].seconds(entrant)), self._cost(entrant)

        fits = (self._models[each.lineup].fitted(each, seconds) for each in self._wishes)
        return min(fits, key=rank)

    def _cost(self, entrant: Entrant) -> float:
        return self._models[entrant.lineup].cost(entrant)


def _is_same(first: Entrant, second: Entrant) -> bool:
    return first.lineup is second.lineup and first.picks == second.picks
