"""Predicts a program's compile time from its dispatches' trials, and trades speed to lower it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from results.query import pareto_front
from search_spaces.space import DEFAULT
from tuner.finish.entrant import Entrant
from tuner.finish.winners import Pick
from tuner.search.dispatch import DispatchSearch
from tuner.search.lineup import Lineup

Key = TypeVar("Key")

_NAMED = 3
_OVERHEAD_SHARE = 0.7
"""Of the quickest trial's compile time. Every trial pays it, and the program only once."""


@dataclass(frozen=True)
class Offer:
    """What one config of a dispatch adds to the program's compile time and to its run time."""

    compile_seconds: float
    cost: float


def fit(offers: Mapping[Key, Sequence[Offer]], allowance: float) -> dict[Key, int]:
    """Chooses a position in each list, such that the compile times come to at most ``allowance``.

    It starts from the first offers, and gives up the least speed for each second that it saves.
    What is saved beyond need is spent again. If nothing fits, the choice is the quickest.
    """
    chosen = dict.fromkeys(offers, 0)

    def spare() -> float:
        return allowance - sum(offers[key][at].compile_seconds for key, at in chosen.items())

    def moves() -> Iterator[tuple[float, float, Key, int]]:
        for key, current in chosen.items():
            old = offers[key][current]
            for at, new in enumerate(offers[key]):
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


class CompileModel:
    """A variant's compile time: a fixed part before codegen, and a part for each dispatch."""

    def __init__(self, lineup: Lineup) -> None:
        self._fixed = lineup.listing.front_end_seconds
        self._members = {each.search: each for each in lineup.members if each.search}
        self._fronts = {each: pareto_front(each.history.trials.values()) for each in self._members}
        quickest = (front[0].outcome.compile_seconds for front in self._fronts.values() if front)
        self._overhead = _OVERHEAD_SHARE * min(filter(None, quickest), default=0.0)
        self._scale = 1.0

    def calibrate(self, entrant: Entrant, seconds: float) -> None:
        """Makes the prediction for an entrant come to what its build took."""
        self._fixed = min(self._fixed, 0.9 * seconds)
        if predicted := sum(self.shares(entrant).values()):
            self._scale *= (seconds - self._fixed) / predicted

    def expect_share(self, share: float) -> None:
        """Scales all predictions, for flags that shorten every part of a compile."""
        self._fixed *= share
        self._scale *= share

    def shares(self, entrant: Entrant) -> dict[DispatchSearch, float]:
        """Gives the seconds that each dispatch adds."""
        return {
            each: self._offer(each, entrant.pick(each)).compile_seconds for each in self._members
        }

    def dominant(self, entrant: Entrant) -> dict[str, float]:
        """Names the few dispatches that take longest to compile, with their shares of the whole."""
        shares, total = self.shares(entrant), self.seconds(entrant)
        slowest = sorted(filter(shares.get, shares), key=lambda each: -shares[each])[:_NAMED]
        return {self._members[each].entry.name: shares[each] / total for each in slowest}

    def seconds(self, entrant: Entrant) -> float:
        return self._fixed + sum(self.shares(entrant).values())

    def cost(self, entrant: Entrant) -> float:
        """Gives the sum of calls times cost."""
        return sum(self._offer(each, entrant.pick(each)).cost for each in self._members)

    def fitted(self, entrant: Entrant, seconds: float) -> Entrant:
        """Replaces as few of an entrant's picks as it takes to compile within ``seconds``."""
        picks = {each: self._picks(each, entrant.pick(each)) for each in self._members}
        offers = {each: [self._offer(each, pick) for pick in picks[each]] for each in picks}
        chosen = fit(offers, seconds - self._fixed)
        return replace(entrant, picks={each: picks[each][at] for each, at in chosen.items()})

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

    def _offer(self, search: DispatchSearch, pick: Pick) -> Offer:
        member = self._members[search]
        own = max(0.0, (pick.compile_seconds or 0.0) - self._overhead)
        copies, calls = len(member.entry.names), member.calls or 1
        return Offer(self._scale * copies * own, calls * (pick.cost or 0.0))
