"""The few trials that an export needs: first guesses, and the winners of similar dispatches."""

from collections.abc import Sequence

from results.store import Store
from search_spaces.space import Config
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import TaskList, ranked
from tuner.search.transfer import transfers_from_store
from tuner.search.variants import STOCK


class FirstGuesses:
    """Goes over the dispatches, the hottest first: once with a guess each, and then with more.

    Args:
        task_lists: May grow meanwhile.
        needs_defaults: Whether IREE's choice is tried on cold dispatches too.
    """

    def __init__(self, store: Store, task_lists: Sequence[TaskList], needs_defaults: bool) -> None:
        self._store, self._task_lists, self._needs_defaults = store, task_lists, needs_defaults
        lead = [search for _, search in task_lists[0].searches() if not search.unsupported]
        self._was_tuned = bool(lead) and all(search.was_searched for search in lead)
        self._asked: set[DispatchSearch] = set()

    def next_trial(self) -> tuple[DispatchSearch, Config] | None:
        first = ((self._first, self._second), self._task_lists)
        for steps, task_lists in (first, ((self._further,), ranked(self._task_lists)[:1])):
            for task_list, step in (
                (task_list, step) for task_list in task_lists for step in steps
            ):
                for search, share in task_list.estimated_shares.items():
                    is_due = search.can_try and not search.guess
                    if is_due and (config := step(task_list, search, share)):
                        return search, config
        return None

    def _first(self, task_list: TaskList, search: DispatchSearch, share: float) -> Config | None:
        if search.configs_tried:
            return None
        if (outdated := search.propose_outdated()) or self._was_tuned:
            return outdated
        return search.propose_like(self._transfers(search)) or search.propose_seed()

    def _second(self, task_list: TaskList, search: DispatchSearch, share: float) -> Config | None:
        """Goes on after a guess that failed, and tries IREE's choice where that can matter."""
        if search.unsupported or (self._was_tuned and not search.checked):
            return None
        has_failed = not search.is_running and not search.has_working_config
        if (
            has_failed
            and search.configs_tried < search.params.most_guesses
            and (seed := search.propose_seed())
        ):
            return seed
        is_hot = task_list.variant in STOCK and (
            task_list.is_small or share >= search.params.share_for_a_guess
        )
        return search.propose_baseline() if is_hot or has_failed or self._needs_defaults else None

    def _further(self, task_list: TaskList, search: DispatchSearch, share: float) -> Config | None:
        if self._was_tuned or search.was_searched:
            return None
        guesses = min(search.params.most_guesses, 1 + int(share / search.params.share_for_a_guess))
        transfers = self._transfers(search)[: guesses + 1]
        is_due = search.configs_tried < guesses + len(transfers)
        return (search.propose_like(transfers) or search.propose_seed()) if is_due else None

    def _transfers(self, search: DispatchSearch) -> Sequence[Config]:
        if search not in self._asked:
            self._asked.add(search)
            search.borrowed = transfers_from_store(self._store, search)
        return search.borrowed
