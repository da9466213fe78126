"""Tries the winners of similar stored dispatches on those that were never searched."""

from collections.abc import Iterator, Sequence
from itertools import islice

from results.query import neighbours
from results.records import Subject, was_searched
from results.store import Store
from search_spaces.adapting import adapt, realigned
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT, Config
from tuner.search.dispatch import DispatchSearch
from tuner.search.history import History
from tuner.search.lineup import Lineup

_LENDERS = 5
_NEIGHBOURS = 32
"""More than lend, since some have only borrowed themselves."""


class Borrowing:
    """The few trials that an export runs in place of a search."""

    def __init__(self, store: Store, lineups: Sequence[Lineup]) -> None:
        searches = dict.fromkeys(search for each in lineups for _, search in each.searches())
        self._has_results = any(search.history.trials for search in searches)
        new = [each for each in searches if not was_searched(each.history.trials.values())]
        plain = {search for _, search in lineups[0].searches() if not search.obstacle}
        was_tuned = plain and plain.isdisjoint(new)  # That job has judged the other variants.
        self._loans = {} if was_tuned else {each: _loans(store, each) for each in new}

    @property
    def has_nothing(self) -> bool:
        """Whether the store has no result for any of the dispatches, nor for one like them."""
        return not self._has_results and not any(self._loans.values())

    def next_trial(self) -> tuple[DispatchSearch, Config] | None:
        """Gives every dispatch IREE's choice and its nearest loan, before any gets a second."""
        for search in sorted(self._loans, key=lambda each: len(each.history.trials) // 2):
            if config := search.propose_urgent() or search.propose_like(self._loans[search]):
                return search, config
            self._loans[search] = []  # Fitting them again for each trial would add up.
        return None


def _loans(store: Store, search: DispatchSearch) -> list[Config]:
    """Gives the nearest dispatches' winners, made to fit."""
    offers = _offers(store, search.subject)
    spaces = spaces_for(search.task.problem)
    return [adapt(config, spaces) for config in islice(offers, _LENDERS)] if spaces else []


def _offers(store: Store, subject: Subject) -> Iterator[Config]:
    """Where IREE's choice won, the runner-up is offered: that choice is tried in any case."""
    for lender in neighbours(store, subject, _NEIGHBOURS):
        trials = store.trials(lender.subject)
        if was_searched(trials):
            ranked = (lender.config, *(each.config for each in History(trials).fastest()))
            if config := next((each for each in ranked if each != DEFAULT), None):
                yield realigned(config, lender.subject.summary, subject.summary)
