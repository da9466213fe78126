"""Lets a dispatch try what has done best on its likes in the same job."""

import heapq
from collections.abc import Iterable

from results.query.distance import OTHER_TYPE, distance
from search_spaces.adapting import realigned
from search_spaces.space import DEFAULT, Config
from tuner.search.dispatch import DispatchSearch

_LENDERS = 3
_LEAST_TRIALS = 4
"""With fewer, a dispatch's best config is no more than a seed that its likes have too."""


def loans(search: DispatchSearch, others: Iterable[DispatchSearch]) -> list[Config]:
    """Gives the best configs of the most similar dispatches, the nearest first."""
    summary, target = search.subject.summary, search.subject.target
    offers = [
        (distance(summary, other.subject.summary, target), best.config, other.subject.summary)
        for other in dict.fromkeys(others)
        if other is not search
        and other.subject.summary.family is summary.family
        and len(other.history.trials) >= _LEAST_TRIALS
        and (best := other.history.best)
        and best.config != DEFAULT
    ]
    nearest = heapq.nsmallest(_LENDERS, offers, key=lambda each: each[0])
    return [
        realigned(config, source, summary)
        for gap, config, source in nearest
        if gap < 2 * OTHER_TYPE
    ]
