"""Extracts the tasks of each variant, in the background while trials run."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

from dispatch_ir.families.classify import summarize
from dispatch_ir.problem import Problem
from executors.outcome import Outcome, Status
from results.records import BuildRecord, speedup
from results.units import format_seconds
from rewrites.options import Picks, Ranges
from rewrites.recipes import APPROXIMATING, BIG_GAINS, USUAL, Recipe
from tuner.errors import InputError, TunerError
from tuner.frontend.listing import Listing, list_dispatches
from tuner.frontend.program import Program
from tuner.frontend.rewriting import flag_for
from tuner.job.remembered import rewritten_program
from tuner.job.roofline import set_rooflines
from tuner.job.searches import Searches
from tuner.job.variant_budget import VariantBudget
from tuner.records import VariantResult
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import FEW_DISPATCHES, TaskList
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
from tuner.tracing.tasks import ExtractedTask

_CLEAR_LEAD = 1.15
"""Over best stock. With that, a large program's rewritten version is not raced against flags."""
_LEAST_CODEGEN_SECONDS = 0.03
"""For one dispatch function."""
_NO_TIME = "the budget had no time for it"

_Prepared = tuple[Variant, Listing, Sequence[ExtractedTask]]


class TaskExtraction:
    """Extracts the lead variant at once, and the others one by one in the background.

    The lead is the rewritten program if there is one, and otherwise the plain one. A large lead is
    an outline, whose dispatches are isolated only for trials.

    Attributes:
        task_lists: Those that are ready, the lead first.
        skipped: The variants that will have no task list, and why.
        equals: For each variant that gives the dispatches of an earlier one, that one.
        has_rivals: Whether stock IREE and its flags take part. A model may do without them.
        ranges: The calibration of drafts, if they may lose precision.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._searches = session, Searches(session)
        self._ready: queue.SimpleQueue[_Prepared] = queue.SimpleQueue()
        self._stopped = threading.Event()
        self._work: Future[None] | None = None
        self._known: dict[frozenset[object], Variant] = {}
        self.skipped: list[VariantResult] = []
        self.equals: dict[Variant, Variant] = {}
        self.has_rivals = False
        self.ranges: Ranges = {}
        self._drafts = itertools.count(1)
        lead = (self._rewritten() if _wants_rewrites(session) else None) or self._plain()
        self.task_lists = [lead]
        self._variant_budget = VariantBudget(session, lead.listing)
        self._advises = session.scope.rewrite is None and not session.program.model
        self._waiting: list[Variant] = []
        is_alone = session.program.model and self._is_outlined(lead.listing)
        if not is_alone or self._variant_budget.has_winner_beside(lead.variant):
            self.add_rivals()

    def add_rivals(self) -> None:
        """Enters the stock builds, and lines up the variants of flags, if the target is timed."""
        session, lead, others = self._session, self.task_lists[0], self._waiting
        if self.has_rivals or not session.is_timed:
            return
        self.has_rivals = True
        session.announce("reading IREE's own dispatches")
        if plain := self._list(PLAIN):
            self._known[_identity(plain)] = PLAIN
            if lead.variant is not PLAIN:
                self.task_lists.append(TaskList(PLAIN, plain, ()))
                others.append(PLAIN)
            others += variants_for(self._features(), session.source.flags)
        self._waiting = self._variant_budget.in_order(others)
        if session.scope.only:  # Other variants give their dispatches other names.
            self._waiting = [each for each in self._waiting if each is DATA_TILED]
        if plain and DATA_TILED in self._waiting and not lead.is_small:
            unlisted = replace(
                plain, flags=(*plain.flags, *DATA_TILED.flags), module=b"", sources=b""
            )
            self.task_lists.append(TaskList(DATA_TILED, unlisted, ()))

    def draft(self, picks: Picks, recipe: Recipe | None = None) -> TaskList | None:
        """Gives the outline of the program under other choices for its layers."""
        variant = self._variant(f"rewritten, draft {next(self._drafts)}")
        variant = replace(variant, is_approximate=bool(self.ranges))
        recipe = recipe or (APPROXIMATING if self.ranges else USUAL)
        try:
            flags = (*self._session.flags, *variant.flags)
            program = rewritten_program(self._session, flags, recipe, picks, self.ranges)
            listing = list_dispatches(
                program, flags, self._session.executor, self._session.patience
            )
            return self._searches.outline(variant, listing)
        except TunerError:
            return None

    def isolate(self, searches: Collection[DispatchSearch]) -> None:
        """Makes trials possible for some of the lead's dispatches."""
        if not all(search.can_try for search in searches):
            self._session.announce("isolating dispatches")
            self._searches.isolate(self.task_lists[0], searches)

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
        is_clear = gain > _CLEAR_LEAD if stock else result.keeps_up_with_peer
        if winner.variant.is_rewritten and not winner.is_small and is_clear:
            for variant in (each for each in self._waiting if each not in STOCK):
                self._skip(variant, "the rewritten program leads clearly")
            self._waiting.clear()

    def _is_outlined(self, listing: Listing) -> bool:
        """A few dispatches are worth their trials, and a compile budget needs them."""
        session, scope = self._session, self._session.scope
        needs_trials = scope.only or scope.compile_budget or len(listing.entries) <= FEW_DISPATCHES
        return session.can_watch and not (needs_trials and session.is_timed)

    def _lead(self, variant: Variant, listing: Listing) -> TaskList:
        session = self._session
        _require_time_to_compile(listing, session)
        session.scope.require_matches([name for entry in listing.entries for name in entry.names])
        session.announce("tracing the program")
        if self._is_outlined(listing):
            return self._searches.outline(variant, listing)
        chosen = [each for each in listing.entries if session.scope.selects(each.names)]
        return self._searches.task_list(variant, listing, self._searches.extract(listing, chosen))

    def _plain(self) -> TaskList:
        return self._lead(PLAIN, self._session.plain)

    def _variant(self, name: str) -> Variant:
        return Variant(name, (flag_for(USUAL, self._session.target),), is_rewritten=True)

    def _rewritten(self) -> TaskList | None:
        self._session.announce("rewriting the graph")
        variant = self._variant("rewritten")
        listing = self._list(variant)
        if not listing or not listing.program.version or not listing.program.version.applied:
            return None
        self._known[_identity(listing)] = variant
        try:
            task_list = self._lead(variant, listing)
        except InputError:
            raise
        except TunerError as error:
            self._skip(variant, str(error))
            return None
        return task_list if any(task_list.searches()) else None

    def _program_of(self, variant: Variant, flags: Sequence[str]) -> Program:
        session = self._session
        if not variant.is_rewritten:
            return session.program
        return rewritten_program(session, flags, USUAL, _stored_picks(session), {})

    def _advise(self) -> None:
        """Tells a user who has not chosen if rewrites would be likely to pay."""
        session, variant = self._session, self._variant("")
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
        is_small, won_before = self.task_lists[0].is_small, self._variant_budget.won_before
        with self._preparing([each for each in self._waiting if is_small or won_before(each)]):
            yield

    def for_search(self) -> contextlib.AbstractContextManager[None]:
        """Isolates the dispatches that matter, and prepares the variants that are left."""
        set_rooflines(self._session, self.task_lists[0])
        self.isolate(self.task_lists[0].worth_trials())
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
            new = self._searches.task_list(*self._ready.get())
            self.task_lists[:] = [
                *(old for old in self.task_lists if old.variant is not new.variant),
                new,
            ]
        for work in done:
            self._work = None
            work.result()

    def _prepare_all(self, variants: Sequence[Variant], variant_budget: VariantBudget) -> None:
        if self._advises:
            self._advise()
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
        flags = (*session.flags, *variant.flags)
        try:
            if variant is PLAIN:
                return session.plain
            program = self._program_of(variant, flags)
            for rule, fault in program.version.failures.items() if program.version else ():
                session.warn(
                    f"the rewrite {rule} failed its check, and was taken back there: {fault}"
                )
            return list_dispatches(program, flags, session.executor, session.patience)
        except TunerError as error:
            if variant.is_rewritten and session.budget.left > 0:
                session.warn(f"the program stays as it is, since its rewrite failed: {error}")
            if variant is PLAIN:
                session.warn(f"IREE's default build is no baseline: {error}")
            if session.budget.left > 0:
                outcome = Outcome(Status.COMPILE_ERROR, str(error))
                session.store.add_build(session.workload, BuildRecord(variant.flags, outcome))
            self._skip(variant, str(error))
            return None

    def _isolate_if_possible(self, listing: Listing) -> Sequence[ExtractedTask]:
        """A variant whose dispatches cannot be tuned may still serve as a stock build."""
        try:
            return (
                () if self._session.scope.only else self._searches.extract(listing, listing.entries)
            )
        except TunerError as error:
            return _untuned(listing, str(error))

    def _skip(self, variant: Variant, reason: str) -> None:
        self.skipped.append(VariantResult(variant.name, variant.flags, note=reason))

    def _features(self) -> ProgramFeatures:
        lead, plain = self.task_lists[0], self._session.plain
        summaries = [search.subject.summary for _, search in lead.searches()]
        if lead.variant is not PLAIN:
            static = (entry.dispatch for entry in plain.entries if not entry.dispatch.scalars)
            summaries = [summarize(Problem(each, (), self._session.target)) for each in static]
        return ProgramFeatures(
            summaries,
            sum(len(entry.names) for entry in plain.entries),
            self._session.source.strict_fp,
            self._session.target.is_vmvx,
        )


def _stored_picks(session: Session) -> Picks:
    """A program that was surveyed gets all its choices again. Any other borrows."""
    verdict = session.store.verdict(session.workload)
    if verdict and any(each.is_measured for each in verdict.layer_choices):
        session.measured_sites |= {x.key for x in verdict.layer_choices if x.is_measured}
        return verdict.picks
    return {each.key: each.option for each in session.store.layer_choices(session.target)}


def _require_time_to_compile(listing: Listing, session: Session) -> None:
    """Refuses a budget that even a build on all cores would overrun."""
    budget, functions = session.budget, len(listing.functions)
    if _LEAST_CODEGEN_SECONDS * functions / session.slots > budget.slack:
        raise budget.too_small(
            f"compile {listing.program.path} once: reading it took "
            f"{format_seconds(budget.spent)}, and its {functions} dispatches are still to be built"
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
