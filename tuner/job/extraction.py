"""Extracts the tasks of each variant, in the background while trials run."""

import contextlib
import queue
import threading
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from random import Random

from dispatch_ir.families.classify import summarize
from dispatch_ir.problem import Problem
from executors.base import Task
from executors.outcome import Outcome, Status
from results.query import neighbours
from results.records import BuildRecord, Subject, speedup
from rewrites.options import Options
from rewrites.recipes import BIG_GAINS, USUAL, Recipe, alternatives
from search_spaces.transfer import with_loops_of
from tuner.errors import TunerError
from tuner.frontend.listing import Entry, Listing, list_dispatches
from tuner.frontend.program import Program
from tuner.frontend.rewriting import flag_for, rewritten
from tuner.job.variant_budget import VariantBudget
from tuner.records import VariantResult
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import TaskList, WeightedTask
from tuner.search.variants import (
    DATA_TILED,
    PLAIN,
    STOCK,
    ProgramFeatures,
    Variant,
    allows_rewrites,
    codegen_flags,
    variants_for,
)
from tuner.selection.race import RaceResult
from tuner.session import Session
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import ExtractedTask, prepare_tasks

_CLEAR_LEAD = 1.15
"""Over best stock. With that, a large program's rewritten version is not raced against flags."""
_NO_TIME = "the budget had no time for it"

_Prepared = tuple[Variant, Listing, Sequence[ExtractedTask]]


class TaskExtraction:
    """Extracts the lead variant at once, and the others one by one in the background.

    The lead is the rewritten program if there is one, and otherwise the plain one.

    Attributes:
        task_lists: Those that are ready, the lead first.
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
        start = session.budget.spent
        lead = self._rewritten() if _wants_rewrites(session) else None
        self.task_lists = [lead, TaskList(PLAIN, session.plain, ())] if lead else [self._plain()]
        listing = self.task_lists[0].listing
        self._variant_budget = VariantBudget(session, listing, session.budget.spent - start)
        others = variants_for(self._features(), session.source.flags)
        if version := listing.program.version:
            recipes = alternatives(version.applied).items()
            others = [
                *(self._variant(f"rewritten, {n}", recipe) for n, recipe in recipes),
                PLAIN,
                *others,
            ]
        self._waiting = self._variant_budget.in_order(others)
        if session.scope.only:  # Other variants give their dispatches other names.
            self._waiting = [each for each in self._waiting if each is DATA_TILED]
        self._advises = session.scope.rewrite is None and not session.program.model

    def withdraw(self, wrong: Collection[TaskList]) -> bool:
        """Takes rewritten variants back. If the lead is one, the plain one takes its place."""
        lead = self.task_lists[0]
        for task_list in [each for each in self.task_lists if each in wrong]:
            self.task_lists.remove(task_list)
            self._skip(task_list.variant, "its build failed, so it was taken back")
        if lead in wrong:
            self._waiting = [each for each in self._waiting if each is not PLAIN]
            self.task_lists[:] = [
                self._plain(),
                *(t for t in self.task_lists if t.variant is not PLAIN),
            ]
        return lead in wrong

    def learn_from(self, result: RaceResult) -> None:
        """Leaves the variants of flags out, once a large program's rewrites lead clearly."""
        winner, stock = result.winner.task_list, result.best_stock
        gain = speedup(stock.cost if stock else None, result.timing.cost) or 0.0
        if winner.variant.recipe and not winner.is_small and gain > _CLEAR_LEAD:
            for variant in [each for each in self._waiting if not each.recipe]:
                self._waiting.remove(variant)
                if variant not in STOCK:
                    self._skip(variant, "the rewritten program leads clearly")

    def _plain(self) -> TaskList:
        plain, scope = self._session.plain, self._session.scope
        chosen = [each for each in plain.entries if scope.selects(each.names)]
        return self._task_list(PLAIN, plain, self._isolate(plain, chosen))

    def _variant(self, name: str, recipe: Recipe) -> Variant:
        return Variant(name, (flag_for(recipe, self._session.target),), recipe=recipe)

    def _rewritten(self) -> TaskList | None:
        variant = self._variant("rewritten", USUAL)
        listing = self._list(variant)
        if not listing or not listing.program.version or not listing.program.version.applied:
            return None
        self._known.setdefault(_identity(listing), variant)
        task_list = self._task_list(
            variant, replace(listing, constants={}), self._isolate_if_possible(listing)
        )
        return task_list if any(task_list.searches()) else None

    def _program_of(self, variant: Variant, flags: Sequence[str]) -> Program:
        session = self._session
        if not variant.recipe:
            return session.program
        options = Options(session.target, session.source.strict_fp)
        return rewritten(
            session.program, flags, variant.recipe, options, session.executor, session.budget.left
        )

    def _advise(self) -> None:
        """Tells a user who has not chosen if rewrites would be likely to pay."""
        session, variant = self._session, self._variant("", USUAL)
        plain, self._advises = session.plain, False
        if _may_rewrite(session) and (plain.constants or len(plain.entries) > 1):
            with contextlib.suppress(TunerError):
                version = self._program_of(variant, (*plain.flags, *variant.flags)).version
                if found := [rule for rule in BIG_GAINS if version and rule in version.applied]:
                    session.warn(
                        f"--rewrite is likely to pay here ({', '.join(found)}): the export then "
                        "has its own program file, to compile in place of yours"
                    )

    @property
    def is_busy(self) -> bool:
        """Whether more task lists may come."""
        return self._work is not None

    @contextlib.contextmanager
    def for_first_guesses(self) -> Iterator[None]:
        """Of a large program's variants, prepares only the one that an earlier run exported."""
        lead, plain = self.task_lists[0], self._session.plain
        variants = [
            each for each in self._waiting if lead.is_small or self._variant_budget.won_before(each)
        ]
        is_listed = any(each.variant is DATA_TILED for each in self.task_lists)
        if DATA_TILED in self._waiting and DATA_TILED not in variants and not is_listed:
            flags = (*plain.flags, *DATA_TILED.flags)
            self.task_lists.append(
                TaskList(DATA_TILED, replace(plain, flags=flags, sources=b""), ())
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
        if self._advises and not self._stopped.is_set():
            self._advise()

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
        if variant is PLAIN:
            return session.plain
        try:
            program = self._program_of(variant, flags)
            for rule, fault in program.version.failures.items() if program.version else ():
                session.warn(
                    f"the rewrite {rule} failed its check, and was taken back there: {fault}"
                )
            return list_dispatches(program, flags, session.executor, session.budget.left)
        except TunerError as error:
            if variant.recipe and session.budget.left > 0:
                session.warn(f"the program stays as it is, since its rewrite failed: {error}")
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
        session.arguments = session.arguments or choose_arguments(listing, session.budget.left)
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
            members[each.entry] = WeightedTask(
                each.entry, each.calls, search, each.reason, each.unread
            )
        return TaskList(variant, listing, tuple(members.values()))

    def _search(self, task: Task, variant: Variant) -> DispatchSearch:
        """Resumes a dispatch's search from the store, unless another variant already has."""
        session, problem = self._session, task.problem
        key = (problem.dispatch.signature, *problem.scalars, *codegen_flags(variant.flags))
        if key not in self._searches:
            subject = Subject.of(
                problem, codegen_flags((*session.source.flags, *variant.flags)), task.samples
            )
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
            search.is_rewritten = bool(variant.recipe)
            session.executor.remember(task, search.code_costs)
            self._searches[key] = search
        return self._searches[key]

    def _features(self) -> ProgramFeatures:
        lead, plain = self.task_lists[0], self._session.plain
        summaries = [search.subject.summary for _, search in lead.searches()]
        if lead.variant is not PLAIN:
            static = (entry.dispatch for entry in plain.entries if not entry.dispatch.scalars)
            summaries = [summarize(Problem(each, (), self._session.target)) for each in static]
        return ProgramFeatures(
            summaries,
            sum(len(entry.names) for entry in plain.entries),
            bool(plain.constants),
            self._session.source.strict_fp,
            self._session.target.is_vmvx,
        )


def _may_rewrite(session: Session) -> bool:
    return not (session.target.is_vmvx or session.scope.only) and allows_rewrites(
        session.source.flags
    )


def _wants_rewrites(session: Session) -> bool:
    wish = session.scope.rewrite
    return _may_rewrite(session) and (bool(session.program.model) if wish is None else wish)


def _untuned(listing: Listing, reason: str) -> list[ExtractedTask]:
    return [ExtractedTask(entry, 0, None, reason) for entry in listing.entries]


def _identity(listing: Listing) -> frozenset[object]:
    """Gives what is equal for two listings that compile to the same code."""
    dispatches = ((entry.dispatch.signature, len(entry.names)) for entry in listing.entries)
    applied = listing.program.version.applied if listing.program.version else ()
    return frozenset((*dispatches, *codegen_flags(listing.flags), *applied))
