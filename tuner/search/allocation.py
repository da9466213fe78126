"""Which dispatch gets the next trial."""

import math
from collections import defaultdict
from collections.abc import Sequence
from random import Random

from search_spaces.space import Config
from tuner.search.dispatch import DispatchSearch
from tuner.search.history import cost_of
from tuner.search.lending import loans
from tuner.search.lineup import Lineup, ranked
from tuner.variants import PLAIN

_OPENING_ENDS = 0.5
_NARROWING_STARTS = 0.35
_KEPT_VARIANTS = 2
_QUICK_SHARE = 0.4
_LOAN_SHARE = 0.5
_FAR_BEHIND = 1e-3
_PATIENCE_TRIALS = 20
"""A dispatch's weight halves after this many trials without a gain."""


def next_trial(
    lineups: Sequence[Lineup], progress: float, random: Random, *, frugal: bool = False
) -> tuple[DispatchSearch, Config] | None:
    """Opens each dispatch with its best seed, then draws one by its weight.

    Args:
        progress: The share of the search that is over.
        frugal: Whether compile time is limited, so that quick configs are worth their trials.
    """
    for lineup in lineups if progress < _OPENING_ENDS else lineups[:1]:
        if found := _opening(lineup, frugal):
            return found
    weights = _dispatch_weights(lineups, progress)
    if frugal and random.random() < _QUICK_SHARE and (found := _quick(lineups)):
        return found
    while weights:
        (search,) = random.choices(list(weights), list(weights.values()))
        others = (other for each in lineups for _, other in each.searches())
        lent = loans(search, others) if random.random() < _LOAN_SHARE else ()
        if config := search.propose_urgent() or search.propose_like(lent) or search.propose():
            return search, config
        del weights[search]
    return _quick(lineups) if frugal else None


def _opening(lineup: Lineup, frugal: bool) -> tuple[DispatchSearch, Config] | None:
    """In a large program, IREE's choice waits until its dispatch is drawn."""
    needs_defaults = lineup.is_small or (frugal and lineup.variant is PLAIN)
    for search in lineup.estimated_shares:
        if config := search.propose_first() or (needs_defaults and search.propose_urgent()):
            return search, config
    return None


def _quick(lineups: Sequence[Lineup]) -> tuple[DispatchSearch, Config] | None:
    """Starts with the leading variant's dispatch that could save most compile time for its cost."""

    def saving(calls: int, search: DispatchSearch) -> float:
        best = search.history.best
        return (best.outcome.compile_seconds or 0.0) / (calls * cost_of(best)) if best else 0.0

    for lineup in (*ranked(lineups)[:1], lineups[0]):
        for _, search in sorted(lineup.searches(), key=lambda each: -saving(*each)):
            if config := search.propose_quick():
                return search, config
    return None


def _dispatch_weights(lineups: Sequence[Lineup], progress: float) -> dict[DispatchSearch, float]:
    """Weighs each dispatch by its share of the time in the variants that matter, and its gains."""
    weights: dict[DispatchSearch, float] = defaultdict(float)
    for lineup, weight in _variant_weights(lineups, progress).items():
        prospect = lineup.prospect
        for calls, search in lineup.searches():
            if search.is_open:
                share = calls * search.cost / prospect if search.cost and prospect else 1.0
                weights[search] += weight * share / (1 + search.history.stale / _PATIENCE_TRIALS)
    return weights


def _variant_weights(lineups: Sequence[Lineup], progress: float) -> dict[Lineup, float]:
    """Weighs variants by how near they are to the leader, more strictly as time passes."""
    order = ranked(lineups)
    if not order:
        return dict.fromkeys(lineups, 1.0)
    lead = order[0].prospect or 0.0
    strictness = 3 + 30 * progress
    weights = {
        each: math.pow(min(1.0, lead / (each.prospect or lead)), strictness)
        for each in (lineups if progress < _NARROWING_STARTS else order[:_KEPT_VARIANTS])
    }
    return {each: weight for each, weight in weights.items() if weight > _FAR_BEHIND}
