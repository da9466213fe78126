"""The few trials that an export needs: first guesses, and the winners of similar dispatches."""

from collections.abc import Iterator, Sequence
from itertools import islice

from results.query import neighbours
from results.records import Subject, was_searched
from results.store import Store
from search_spaces.adapting import adapt, realigned
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT, Config, distinct
from tuner.search.dispatch import DispatchSearch
from tuner.search.history import History
from tuner.search.lineup import Lineup, ranked
from tuner.variants import STOCK

_LENDERS = 5
_NEIGHBOURS = 32
"""More than lend, since some have only borrowed themselves."""
_MOST_GUESSES = 4
_SHARE_FOR_A_GUESS = 0.1
"""Each such share of the program's time earns a dispatch one more guess, and a try of IREE's."""


class FirstGuesses:
    """Goes over the dispatches, the hottest first: once with a guess each, and then with more.

    Args:
        lineups: May grow meanwhile.
        needs_defaults: Whether IREE's choice is tried on cold dispatches too.
    """

    def __init__(self, store: Store, lineups: Sequence[Lineup], needs_defaults: bool) -> None:
        self._store, self._lineups, self._needs_defaults = store, lineups, needs_defaults
        plain = [search for _, search in lineups[0].searches() if not search.obstacle]
        self._was_tuned = bool(plain) and all(search.was_searched for search in plain)
        self._asked: set[DispatchSearch] = set()

    def next_trial(self) -> tuple[DispatchSearch, Config] | None:
        first = ((self._first, self._second), self._lineups)
        for steps, lineups in (first, ((self._further,), ranked(self._lineups)[:1])):
            for lineup, step in ((lineup, step) for lineup in lineups for step in steps):
                for search, share in lineup.estimated_shares.items():
                    if config := step(lineup, search, share):
                        return search, config
        return None

    def _first(self, lineup: Lineup, search: DispatchSearch, share: float) -> Config | None:
        if search.configs_tried:
            return None
        if (outdated := search.propose_outdated()) or self._was_tuned:
            return outdated
        return search.propose_like(self._loans(search)) or search.propose_seed()

    def _second(self, lineup: Lineup, search: DispatchSearch, share: float) -> Config | None:
        """Goes on after a guess that failed, and tries IREE's choice where that can matter."""
        if search.obstacle or (self._was_tuned and not search.checked):
            return None
        has_failed = not search.is_running and not search.has_working_config
        if has_failed and search.configs_tried < _MOST_GUESSES and (seed := search.propose_seed()):
            return seed
        is_hot = lineup.variant in STOCK and (lineup.is_small or share >= _SHARE_FOR_A_GUESS)
        return search.propose_urgent() if is_hot or has_failed or self._needs_defaults else None

    def _further(self, lineup: Lineup, search: DispatchSearch, share: float) -> Config | None:
        if self._was_tuned or search.was_searched:
            return None
        guesses = min(_MOST_GUESSES, 1 + int(share / _SHARE_FOR_A_GUESS))
        loans = self._loans(search)[: guesses + 1]
        is_due = search.configs_tried < guesses + len(loans)
        return (search.propose_like(loans) or search.propose_seed()) if is_due else None

    def _loans(self, search: DispatchSearch) -> Sequence[Config]:
        if search not in self._asked:
            self._asked.add(search)
            search.borrowed = _loans(self._store, search)
        return search.borrowed


def _loans(store: Store, search: DispatchSearch) -> list[Config]:
    """Gives the nearest dispatches' winners, made to fit."""
    offers = list(islice(_offers(store, search.subject), _LENDERS))
    spaces = spaces_for(search.task.problem) if offers else []
    return distinct(adapt(config, spaces) for config in offers) if spaces else []


def _offers(store: Store, subject: Subject) -> Iterator[Config]:
    """Where IREE's choice won, the runner-up is offered: that choice is tried in any case."""
    for lender in neighbours(store, subject, _NEIGHBOURS):
        trials = store.trials(lender.subject)
        if was_searched(trials):
            best = (lender.config, *(each.config for each in History(trials).fastest()))
            if config := next((each for each in best if each != DEFAULT), None):
                yield realigned(config, lender.subject.summary, subject.summary)
