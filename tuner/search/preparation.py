"""Turns variants into lineups, in the background while trials run."""

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from random import Random

from executors.task import Task
from results.query import neighbours
from results.records import BuildRecord, Subject
from search_spaces.adapting import realigned
from search_spaces.outcome import Outcome, Status
from tuner.errors import TunerError
from tuner.programs import Entry, Isolated, Listing, list_dispatches, prepare_tasks
from tuner.reports import VariantResult
from tuner.search.dispatch import DispatchSearch
from tuner.search.lineup import Lineup, Member
from tuner.search.purse import Purse
from tuner.session import Session
from tuner.variants import DATA_TILED, PLAIN, STOCK, Traits, Variant, codegen_flags, variants_for

_NO_TIME = "the budget had no time for it"

_Prepared = tuple[Variant, Listing, Sequence[Isolated]]


class Preparation:
    """Prepares the plain variant at once, and the others one by one in the background.

    Attributes:
        lineups: Those that are ready, the plain one first.
        passed_over: The variants that will have no lineup, and why.
        twins: For each variant that gives the dispatches of an earlier one, that one.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._searches: dict[tuple[object, ...], DispatchSearch] = {}
        self._static_tasks: dict[tuple[str, ...], dict[str, Task]] = {}
        self._ready: queue.SimpleQueue[_Prepared] = queue.SimpleQueue()
        self._stopped = threading.Event()
        self._work: Future[None] | None = None
        self._known = {_identity(session.plain): PLAIN}
        self.passed_over: list[VariantResult] = []
        self.twins: dict[Variant, Variant] = {}
        chosen = [each for each in session.plain.entries if session.scope.selects(each.names)]
        self.lineups = [self._lineup(PLAIN, session.plain, self._isolate(session.plain, chosen))]
        self._purse = Purse(session)
        self._waiting = self._purse.in_order(variants_for(self._traits(), session.source.flags))
        if session.scope.only:  # Other variants give their dispatches other names.
            self._waiting = [each for each in self._waiting if each is DATA_TILED]

    @property
    def is_busy(self) -> bool:
        """Whether more lineups may come."""
        return self._work is not None

    @contextlib.contextmanager
    def for_first_guesses(self) -> Iterator[None]:
        """Of a large program's variants, prepares only the one that an earlier run exported."""
        plain = self.lineups[0]
        variants = [
            each for each in self._waiting if plain.is_small or self._purse.won_before(each)
        ]
        if DATA_TILED in self._waiting and DATA_TILED not in variants:
            flags = (*plain.listing.flags, *DATA_TILED.flags)
            self.lineups.append(
                Lineup(DATA_TILED, replace(plain.listing, flags=flags, sources=b""), ())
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
        self._work = pool.submit(self._prepare_all, variants, self._purse)
        pool.shutdown(wait=False)
        try:
            yield
        finally:
            self._stopped.set()
            while self._work and not wait([self._work], 0.02).done:
                self._session.executor.cancel()
            self._work = None

    def collect(self, timeout: float | None = 0.0) -> None:
        """Adds the lineups that are ready, after waiting so long for the last of them."""
        done = wait([self._work], timeout).done if self._work else ()
        while not self._ready.empty():
            new = self._lineup(*self._ready.get())
            self.lineups[:] = [
                *(old for old in self.lineups if old.variant is not new.variant),
                new,
            ]
        for work in done:
            self._work = None
            work.result()

    def _prepare_all(self, variants: Sequence[Variant], purse: Purse) -> None:
        for variant in variants:
            if self._stopped.is_set():
                return
            if not purse.affords_listing(variant) and variant not in STOCK:
                self._pass_over(variant, _NO_TIME)
            elif listing := self._list(variant):
                self._prepare(variant, listing, purse)
                del listing
            self._waiting.remove(variant)

    def _prepare(self, variant: Variant, listing: Listing, purse: Purse) -> None:
        twin = self._known.setdefault(_identity(listing), variant)
        weightless = replace(listing, constants={})  # Only tracing needs them.
        if twin is not variant:
            self.twins[variant] = twin
            self._pass_over(variant, f"it gives the same dispatches as {twin.name}")
        elif purse.affords_trials(variant, listing):
            self._ready.put((variant, weightless, self._isolate_if_possible(listing)))
        elif variant in STOCK:
            self._ready.put((variant, weightless, _untuned(listing, _NO_TIME)))
        else:
            self._pass_over(variant, _NO_TIME)

    def _list(self, variant: Variant) -> Listing | None:
        session = self._session
        flags = (*session.plain.flags, *variant.flags)
        try:
            return list_dispatches(session.program, flags, session.executor, session.budget.left)
        except TunerError as error:
            if session.budget.left > 0:
                outcome = Outcome(Status.COMPILE_ERROR, str(error))
                session.store.add_build(session.workload, BuildRecord(variant.flags, outcome))
            self._pass_over(variant, str(error))
            return None

    def _isolate_if_possible(self, listing: Listing) -> Sequence[Isolated]:
        """A variant whose dispatches cannot be tuned may still serve as a stock build."""
        try:
            return () if self._session.scope.only else self._isolate(listing, listing.entries)
        except TunerError as error:
            return _untuned(listing, str(error))

    def _isolate(self, listing: Listing, entries: Sequence[Entry]) -> list[Isolated]:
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

    def _pass_over(self, variant: Variant, reason: str) -> None:
        self.passed_over.append(VariantResult(variant.name, variant.flags, note=reason))

    def _lineup(self, variant: Variant, listing: Listing, found: Sequence[Isolated]) -> Lineup:
        members = {
            entry: Member(entry, None, None, "--only leaves it out") for entry in listing.entries
        }
        for each in found:
            search = self._search(each.task, variant) if each.task else None
            members[each.entry] = Member(each.entry, each.calls, search, each.reason)
        return Lineup(variant, listing, tuple(members.values()))

    def _search(self, task: Task, variant: Variant) -> DispatchSearch:
        """Resumes a dispatch's search from the store, unless another variant already has."""
        session, problem = self._session, task.problem
        key = (problem.dispatch.signature, *problem.scalars, *codegen_flags(variant.flags))
        if key not in self._searches:
            subject = Subject.of(problem, codegen_flags((*session.source.flags, *variant.flags)))
            stored = session.store.trials(subject)
            borrowed = [
                realigned(each.config, each.subject.summary, subject.summary)
                for each in neighbours(session.store, subject)
            ]
            random = Random(f"{session.source.seed} {key} {len(stored)}")
            timeout, in_stock = session.scope.compile_timeout, variant in STOCK
            search = DispatchSearch(task, subject, stored, borrowed, timeout, random, in_stock)
            session.executor.remember(task, search.code_costs)
            self._searches[key] = search
        return self._searches[key]

    def _traits(self) -> Traits:
        plain = self.lineups[0]
        return Traits(
            [search.subject.summary for _, search in plain.searches()],
            sum(len(entry.names) for entry in plain.listing.entries),
            bool(plain.listing.constants),
            self._session.source.strict_fp,
            self._session.target.is_vmvx,
        )


def _untuned(listing: Listing, reason: str) -> list[Isolated]:
    return [Isolated(entry, 0, None, reason) for entry in listing.entries]


def _identity(listing: Listing) -> frozenset[object]:
    """Gives what is equal for two listings that compile to the same code."""
    dispatches = ((entry.dispatch.signature, len(entry.names)) for entry in listing.entries)
    return frozenset((*dispatches, *codegen_flags(listing.flags)))
