"""Finds what a dispatch may borrow: the best configs of its likes, in this job or in the store."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice

from dispatch_ir.families.summary import PAIRS, Summary
from results.query import neighbours
from results.records import was_searched
from results.store import Store
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT, Config, distinct
from search_spaces.transfer import OTHER_TYPE, adapt, distance, with_loops_of
from tuner.search.dispatch import DispatchSearch
from tuner.search.history import History


def transfers_in_job(search: DispatchSearch, others: Iterable[DispatchSearch]) -> list[Config]:
    """Gives the best configs of the most similar dispatches, the nearest first."""
    summary, target = search.subject.summary, search.subject.target
    found = [
        (distance(summary, other.subject.summary, target), best.config, other.subject.summary)
        for other in dict.fromkeys(others)
        if other is not search
        and other.subject.summary.family is summary.family
        and _tiles_alike(other.subject.summary, summary)
        and len(other.history.trials) >= search.params.least_trials_to_transfer
        and (best := other.history.best)
        and best.config != DEFAULT
    ]
    nearest = heapq.nsmallest(search.params.transfers_in_job, found, key=lambda each: each[0])
    return [
        with_loops_of(config, source, summary)
        for gap, config, source in nearest
        if gap < 2 * OTHER_TYPE
    ]


def _tiles_alike(first: Summary, second: Summary) -> bool:
    """A tile that suits a sum in pairs is slow for a plain one, and the other way round."""
    return (PAIRS in first.fused) == (PAIRS in second.fused)


def transfers_from_store(store: Store, search: DispatchSearch) -> list[Config]:
    """Gives the nearest dispatches' winners, made to fit."""
    found = list(islice(_stored_winners(store, search), search.params.transfers_from_store))
    spaces = spaces_for(search.task.problem) if found else []
    return distinct(adapt(config, spaces) for config in found) if spaces else []


def _stored_winners(store: Store, search: DispatchSearch) -> Iterator[Config]:
    """Where IREE's choice won, the runner-up is offered: that choice is tried in any case."""
    subject = search.subject
    for neighbour in neighbours(store, subject, search.params.stored_neighbours):
        trials = store.trials(neighbour.subject)
        if was_searched(trials) and _tiles_alike(neighbour.subject.summary, subject.summary):
            best = (neighbour.config, *(each.config for each in History(trials).fastest()))
            if config := next((each for each in best if each != DEFAULT), None):
                yield with_loops_of(config, neighbour.subject.summary, subject.summary)
