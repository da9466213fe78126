"""Gives each distinct dispatch one search, whichever variants have it."""

from collections.abc import Collection, Sequence
from functools import cached_property
from random import Random

from executors.base import Task
from results.query import neighbours
from results.records import Subject
from search_spaces.transfer import with_loops_of
from tuner.frontend.listing import Entry, Listing
from tuner.job.remembered import chosen_arguments
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import TaskList, WeightedTask
from tuner.search.transfer import transfers_from_store
from tuner.search.variants import STOCK, Variant, codegen_flags
from tuner.session import Session
from tuner.tracing.tasks import ExtractedTask, prepare_tasks


class Searches:
    """Makes tasks of a listing's dispatches, and resumes their searches from the store."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._searches: dict[tuple[object, ...], DispatchSearch] = {}
        self._static_tasks: dict[tuple[str, ...], dict[str, Task]] = {}

    @cached_property
    def _can_borrow(self) -> bool:
        return self._session.store.has_trials()

    def extract(
        self, listing: Listing, entries: Sequence[Entry], *, is_outline: bool = False
    ) -> list[ExtractedTask]:
        """Does what ``prepare_tasks`` does, but isolates no static dispatch twice."""
        session = self._session
        session.arguments = session.arguments or chosen_arguments(session, listing)
        known = self._static_tasks.setdefault(codegen_flags(listing.flags), {})
        extracted = prepare_tasks(
            listing,
            session.arguments,
            session.target,
            session.executor,
            strict_fp=session.source.strict_fp,
            entries=entries,
            known=known,
            timeout=session.patience,
            is_outline=is_outline,
        )
        for each in extracted:
            if each.task and not is_outline and not each.entry.dispatch.scalars:
                known[each.entry.dispatch.signature] = each.task
        return extracted

    def task_list(
        self, variant: Variant, listing: Listing, found: Sequence[ExtractedTask]
    ) -> TaskList:
        """Gives each task its search."""
        members = {
            entry: WeightedTask(entry, None, None, "--only leaves it out")
            for entry in listing.entries
        }
        for each in found:
            search = self._search(each.task, variant) if each.task else None
            members[each.entry] = WeightedTask(
                each.entry, each.calls, search, each.reason, each.launches
            )
        return TaskList(variant, listing, tuple(members.values()))

    def outline(self, variant: Variant, listing: Listing) -> TaskList:
        """Gives a task list that can be built with no trial: from the store, and from guesses."""
        found, store = self.extract(listing, listing.entries, is_outline=True), self._session.store
        task_list, verdict = (
            self.task_list(variant, listing, found),
            store.verdict(self._session.workload),
        )
        choices = verdict.choices if verdict else ()
        costs = {(each.subject.signature, each.config.key): each.cost for each in choices}
        for _, search in task_list.searches():
            search.borrowed = transfers_from_store(store, search) if self._can_borrow else ()
            search.take_guess()
            if search.guess:
                search.guess_cost = costs.get((search.subject.signature, search.guess.key))
        return task_list

    def isolate(self, task_list: TaskList, searches: Collection[DispatchSearch]) -> None:
        """Makes trials possible for some searches of an outline, if their dispatches run alone."""
        due = [
            m.entry
            for m in task_list.members
            if m.search and m.search in searches and not m.search.can_try
        ]
        for each in self.extract(task_list.listing, due) if due else ():
            if each.task:
                self._search(each.task, task_list.variant)

    def _search(self, task: Task, variant: Variant) -> DispatchSearch:
        problem = task.problem
        key = (problem.dispatch.signature, *problem.scalars, *codegen_flags(variant.flags))
        search = self._searches.get(key) or self._resume(task, variant, key)
        if task.module and not search.can_try:
            search.task = task
        if task is search.task and task.module:
            self._session.executor.remember(task, search.code_costs)
        return search

    def _resume(self, task: Task, variant: Variant, key: tuple[object, ...]) -> DispatchSearch:
        session = self._session
        flags = codegen_flags((*session.source.flags, *variant.flags))
        subject = Subject.of(task.problem, flags, task.samples)
        stored = session.store.trials(subject)
        borrowed = [
            with_loops_of(each.config, each.subject.summary, subject.summary)
            for each in (neighbours(session.store, subject) if self._can_borrow else ())
        ]
        random = Random(f"{session.source.seed} {key} {len(stored)}")
        timeout, in_stock = session.scope.compile_timeout, variant in STOCK
        search = self._searches[key] = DispatchSearch(
            task, subject, stored, borrowed, timeout, random, in_stock, session.params
        )
        search.is_rewritten = variant.is_rewritten
        return search
