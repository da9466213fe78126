"""Extracts the tasks of each variant, in the background while trials run."""

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from random import Random

from executors.base import Task
from executors.outcome import Outcome, Status
from results.query import neighbours
from results.records import BuildRecord, Subject
from search_spaces.transfer import with_loops_of
from tuner.errors import TunerError
from tuner.frontend.listing import Entry, Listing, list_dispatches
from tuner.records import VariantResult
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import FEW_DISPATCHES, TaskList, WeightedTask
from tuner.search.variants import (
    DATA_TILED,
    PLAIN,
    STOCK,
    ProgramFeatures,
    Variant,
    codegen_flags,
    variants_for,
)
from tuner.session import Session
from tuner.tracing.tasks import ExtractedTask, prepare_tasks

_VARIANTS_SHARE = 0.22
_LATEST_START = 0.4
"""The share of the budget after which no variant is worth preparing."""
_SECONDS_FOR_A_DISPATCH = 1.5
"""To isolate it and to try one config."""
_LISTING_FACTOR = 1.5
"""Reading and tracing come on top of the compiler's front end."""

_NO_TIME = "the budget had no time for it"

_Prepared = tuple[Variant, Listing, Sequence[ExtractedTask]]


class VariantBudget:
    """The core seconds that are left for looking at further variants."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._left = _VARIANTS_SHARE * session.budget.seconds * session.executor.slots
        self._signatures = {entry.dispatch.signature for entry in session.plain.entries}
        verdict = session.store.verdict(session.workload)
        self._last_winner = verdict.variant if verdict else ()

    def in_order(self, variants: Sequence[Variant]) -> list[Variant]:
        """Puts first the variant that an earlier run exported."""
        return sorted(variants, key=lambda each: not self.won_before(each))

    def affords_listing(self, variant: Variant) -> bool:
        """Pays for finding a variant's dispatches, if there is enough."""
        budget, plain = self._session.budget, self._session.plain
        in_time = budget.spent <= _LATEST_START * budget.seconds
        price = _LISTING_FACTOR * plain.front_end_seconds
        is_small = len(plain.entries) <= FEW_DISPATCHES
        return self.won_before(variant) or (in_time and (is_small or self._pay(price)))

    def affords_trials(self, variant: Variant, listing: Listing) -> bool:
        """Pays for a first trial of each dispatch that no earlier variant has."""
        limit = self._session.scope.compile_budget
        if limit and listing.front_end_seconds > limit:
            return False
        fresh = {entry.dispatch.signature for entry in listing.entries} - self._signatures
        is_free = self.won_before(variant) or len(fresh) <= FEW_DISPATCHES
        if not is_free and not self._pay(_SECONDS_FOR_A_DISPATCH * len(fresh)):
            return False
        self._signatures |= fresh
        return True

    def won_before(self, variant: Variant) -> bool:
        """Tells whether the latest export of this program used a variant."""
        return set(variant.flags) <= set(self._last_winner)

    def _pay(self, seconds: float) -> bool:
        if seconds > self._left:
            return False
        self._left -= seconds
        return True


class TaskExtraction:
    """Prepares the plain variant at once, and the others one by one in the background.

    Attributes:
        task_lists: Those that are ready, the plain one first.
        skipped: The variants that will have no task list, and why.
        equals: For each variant that gives the dispatches of an earlier one, that one.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._searches: dict[tuple[object, ...], DispatchSearch] = {}
        self._static_tasks: dict[tuple[str, ...], dict[str, Task]] = {}
        self._ready: queue.SimpleQueue[_Prepared] = queue.SimpleQueue()
        self._stopped = threading.Event()
        self._work: Future[None] | None = None
        self._known = {_identity(session.plain): PLAIN}
        self.skipped: list[VariantResult] = []
        self.equals: dict[Variant, Variant] = {}
        chosen = [each for each in session.plain.entries if session.scope.selects(each.names)]
        self.task_lists = [
            self._task_list(PLAIN, session.plain, self._isolate(session.plain, chosen))
        ]
        self._variant_budget = VariantBudget(session)
        self._waiting = self._variant_budget.in_order(
            variants_for(self._features(), session.source.flags)
        )
        if session.scope.only:  # Other variants give their dispatches other names.
            self._waiting = [each for each in self._waiting if each is DATA_TILED]

    @property
    def is_busy(self) -> bool:
        """Whether more task lists may come."""
        return self._work is not None

    @contextlib.contextmanager
    def for_first_guesses(self) -> Iterator[None]:
        """Of a large program's variants, prepares only the one that an earlier run exported."""
        plain = self.task_lists[0]
        variants = [
            each
            for each in self._waiting
            if plain.is_small or self._variant_budget.won_before(each)
        ]
        if DATA_TILED in self._waiting and DATA_TILED not in variants:
            flags = (*plain.listing.flags, *DATA_TILED.flags)
            self.task_lists.append(
                TaskList(DATA_TILED, replace(plain.listing, flags=flags, sources=b""), ())
            )
        with self._preparing(variants):
            yield

    def for_search(self) -> contextlib.AbstractContextManager[None]:
        """Prepares the variants that are left, as far as the budget goes."""
        return self._preparing(list(self._waiting))

    @contextlib.contextmanager
    def _preparing(self, variants: Sequence[Variant]) -> Iterator[None]:
        """At the end it gives up what is not ready, and with that all work of the executor."""
        self._stopped.clear()
        pool = ThreadPoolExecutor(1)
        self._work = pool.submit(self._prepare_all, variants, self._variant_budget)
        pool.shutdown(wait=False)
        try:
            yield
        finally:
            self._stopped.set()
            while self._work and not wait([self._work], 0.02).done:
                self._session.executor.cancel()
            self._work = None

    def collect(self, timeout: float | None = 0.0) -> None:
        """Adds the task lists that are ready, after waiting so long for the last of them."""
        done = wait([self._work], timeout).done if self._work else ()
        while not self._ready.empty():
            new = self._task_list(*self._ready.get())
            self.task_lists[:] = [
                *(old for old in self.task_lists if old.variant is not new.variant),
                new,
            ]
        for work in done:
            self._work = None
            work.result()

    def _prepare_all(self, variants: Sequence[Variant], variant_budget: VariantBudget) -> None:
        for variant in variants:
            if self._stopped.is_set():
                return
            if not variant_budget.affords_listing(variant) and variant not in STOCK:
                self._skip(variant, _NO_TIME)
            elif listing := self._list(variant):
                self._prepare(variant, listing, variant_budget)
                del listing
            self._waiting.remove(variant)

    def _prepare(self, variant: Variant, listing: Listing, variant_budget: VariantBudget) -> None:
        equal = self._known.setdefault(_identity(listing), variant)
        weightless = replace(listing, constants={})  # Only tracing needs them.
        if equal is not variant:
            self.equals[variant] = equal
            self._skip(variant, f"it gives the same dispatches as {equal.name}")
        elif variant_budget.affords_trials(variant, listing):
            self._ready.put((variant, weightless, self._isolate_if_possible(listing)))
        elif variant in STOCK:
            self._ready.put((variant, weightless, _untuned(listing, _NO_TIME)))
        else:
            self._skip(variant, _NO_TIME)

    def _list(self, variant: Variant) -> Listing | None:
        session = self._session
        flags = (*session.plain.flags, *variant.flags)
        try:
            return list_dispatches(session.program, flags, session.executor, session.budget.left)
        except TunerError as error:
            if session.budget.left > 0:
                outcome = Outcome(Status.COMPILE_ERROR, str(error))
                session.store.add_build(session.workload, BuildRecord(variant.flags, outcome))
            self._skip(variant, str(error))
            return None

    def _isolate_if_possible(self, listing: Listing) -> Sequence[ExtractedTask]:
        """A variant whose dispatches cannot be tuned may still serve as a stock build."""
        try:
            return () if self._session.scope.only else self._isolate(listing, listing.entries)
        except TunerError as error:
            return _untuned(listing, str(error))

    def _isolate(self, listing: Listing, entries: Sequence[Entry]) -> list[ExtractedTask]:
        session = self._session
        known = self._static_tasks.setdefault(codegen_flags(listing.flags), {})
        isolated = prepare_tasks(
            listing,
            session.arguments,
            session.target,
            session.executor,
            strict_fp=session.source.strict_fp,
            entries=entries,
            known=known,
            timeout=session.budget.left,
        )
        for each in isolated:
            if each.task and not each.entry.dispatch.scalars:
                known[each.entry.dispatch.signature] = each.task
        return isolated

    def _skip(self, variant: Variant, reason: str) -> None:
        self.skipped.append(VariantResult(variant.name, variant.flags, note=reason))

    def _task_list(
        self, variant: Variant, listing: Listing, found: Sequence[ExtractedTask]
    ) -> TaskList:
        members = {
            entry: WeightedTask(entry, None, None, "--only leaves it out")
            for entry in listing.entries
        }
        for each in found:
            search = self._search(each.task, variant) if each.task else None
            members[each.entry] = WeightedTask(each.entry, each.calls, search, each.reason)
        return TaskList(variant, listing, tuple(members.values()))

    def _search(self, task: Task, variant: Variant) -> DispatchSearch:
        """Resumes a dispatch's search from the store, unless another variant already has."""
        session, problem = self._session, task.problem
        key = (problem.dispatch.signature, *problem.scalars, *codegen_flags(variant.flags))
        if key not in self._searches:
            subject = Subject.of(problem, codegen_flags((*session.source.flags, *variant.flags)))
            stored = session.store.trials(subject)
            borrowed = [
                with_loops_of(each.config, each.subject.summary, subject.summary)
                for each in neighbours(session.store, subject)
            ]
            random = Random(f"{session.source.seed} {key} {len(stored)}")
            timeout, in_stock = session.scope.compile_timeout, variant in STOCK
            search = DispatchSearch(
                task, subject, stored, borrowed, timeout, random, in_stock, session.params
            )
            session.executor.remember(task, search.code_costs)
            self._searches[key] = search
        return self._searches[key]

    def _features(self) -> ProgramFeatures:
        plain = self.task_lists[0]
        return ProgramFeatures(
            [search.subject.summary for _, search in plain.searches()],
            sum(len(entry.names) for entry in plain.listing.entries),
            bool(plain.listing.constants),
            self._session.source.strict_fp,
            self._session.target.is_vmvx,
        )


def _untuned(listing: Listing, reason: str) -> list[ExtractedTask]:
    return [ExtractedTask(entry, 0, None, reason) for entry in listing.entries]


def _identity(listing: Listing) -> frozenset[object]:
    """Gives what is equal for two listings that compile to the same code."""
    dispatches = ((entry.dispatch.signature, len(entry.names)) for entry in listing.entries)
    return frozenset((*dispatches, *codegen_flags(listing.flags)))
