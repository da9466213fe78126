"""The rounds of a job: first guesses and an export, then a search and a better export."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from executors.cpu_check import cpu_check_for
from executors.spill import Spilled, spilled
from results.atomic import taking_turns
from results.export import PROGRAM, other_exports, write_export
from results.records import Job
from rewrites.recipes import version_in
from tuner.errors import InputError, TunerError
from tuner.frontend.phases import TIMEOUT
from tuner.frontend.program import Program
from tuner.frontend.rewriting import beside
from tuner.job.agenda import ProgramAgenda
from tuner.job.drafts import build_draft
from tuner.job.extraction import TaskExtraction
from tuner.job.loop import SearchLoop
from tuner.job.precision import search_precision
from tuner.job.run_line import run_inputs
from tuner.job.start import within
from tuner.job.summary import summarize_job, this_runs, verdict_of
from tuner.job.survey import survey
from tuner.records import TargetResult
from tuner.search.dispatch import DispatchSearch
from tuner.search.first_guesses import FirstGuesses
from tuner.search.task_list import TaskList
from tuner.selection.baselines import Baselines
from tuner.selection.final import HURRIED_BUILD_SECONDS, Selection
from tuner.selection.race import RaceResult, keeps_up
from tuner.session import Session

_CHEAP_BUILD_SECONDS = 2.0
"""If a model compiles so quickly, stock IREE races it however it compares with its runtime."""
_STOCK_BUILD_FACTOR = 4
"""To list and to compile both stock builds takes about so many times a tuned compile."""
_STOCK_SHARE = 0.15
_CLOSING_SHARE = 0.04
"""Of the budget. Less than this is not worth starting trials for."""
_RESERVED_SHARE = 0.25
"""The most that is kept for the selection while a dispatch has no guess: it would gain nothing."""
_NO_ROOM = "the search ended early: no dispatch that matters has room left under the roofline"


def run_rounds(session: Session, out: Path, *, searches: bool) -> TargetResult:
    """Exports the best build that stored trials and first guesses allow.

    Args:
        searches: Whether it then improves on that until the budget is spent.
    """
    return _Rounds(session, out).run(searches and session.is_timed)


class _Rounds:
    """Each round is a job of the store, and ends with an export."""

    def __init__(self, session: Session, out: Path) -> None:
        self._session, self._out = session, out
        with within(session.budget, session.source):
            self._extraction = TaskExtraction(session)
        self._baselines = Baselines(session, lambda: self._extraction.has_rivals)
        task_lists = self._extraction.task_lists
        self._selection = Selection(session, task_lists, self._baselines, self._try_alone)
        self._run_inputs = run_inputs(session.program.calls[0])
        self._job: Job | None = None
        self._result: TargetResult | None = None
        self._ran_short = False
        self._final: RaceResult | None = None

    def run(self, searches: bool) -> TargetResult:
        """After Ctrl-C it finishes in a hurry, or keeps the last export. A second one gives up."""
        with self._session.until_interrupted():
            (self.tune if searches else self.export)()
            if not searches:
                self._lower_precision(searches=False)
        if self._session.interrupted and (
            not self._result or self._selection.expected_build_seconds <= HURRIED_BUILD_SECONDS
        ):
            self._export()
        assert self._result
        return this_runs(self._result, self._session, self._ran_short)

    def export(self) -> None:
        self._job = self._session.store.start_job(self._session.workload, searches=False)
        self._guess()
        self._export()

    def tune(self) -> None:
        session, lead = self._session, self._extraction.task_lists[0]
        has_export = (
            session.store.verdict(session.workload) and (self._out / session.target.name).is_dir()
        )
        is_soon_over = session.scope.trials and lead.is_small
        is_rewritten = lead.variant.is_rewritten
        if not session.accuracy and (
            (has_export and lead.is_small and not is_rewritten)
            or is_soon_over
            or session.scope.compile_budget
        ):
            self._job = session.store.start_job(session.workload)
            self._guess()
            self._search(self._selection.planner.seconds_needed)
            self._export()
        else:
            self._export_guesses()
            self._lower_precision(searches=True)
            self._choose_for_layers()
            self._search_and_export()
        while self._ran_short and self._has_time(self._selection.planner.seconds_needed()):
            self._search_and_export()
        if self._ran_short and self._has_time(_CLOSING_SHARE * session.budget.seconds):
            self._search(lambda: _CLOSING_SHARE * session.budget.seconds)  # For the next run.

    def _export_guesses(self) -> None:
        try:
            self.export()
        except TunerError as error:  # The search may yet find configs that work.
            if isinstance(error, InputError) or not self._has_time(0.0):
                raise
            self._session.warnings.clear()

    def _lower_precision(self, *, searches: bool) -> None:
        session, extraction, base = self._session, self._extraction, self._selection.incumbent
        if not (session.accuracy and self._final):
            return
        if not (base and base.candidate.task_list.variant.is_rewritten):
            is_rewritten = extraction.task_lists[0].variant.is_rewritten
            base = build_draft(session, extraction, {}) if is_rewritten else None
        chosen = search_precision(session, extraction, base, self._final, searches=searches)
        final = self._challenge(chosen) or self._final
        if not final.winner.task_list.variant.is_approximate:
            extraction.ranges = {}
            session.warn(
                "no layer gains from less precision within --max-error: the export is exact"
            )
        self._write(self._open_job(), final)

    def _choose_for_layers(self) -> None:
        session, extraction, base = self._session, self._extraction, self._selection.incumbent
        is_lead = base and base.candidate.task_list is extraction.task_lists[0]
        if not (base and is_lead and self._final and session.can_watch):
            return
        known = len(session.measured_sites)
        picks = survey(session, extraction, base, self._final.timing.cost or 0.0)
        final = self._challenge(extraction.draft(picks) if picks else None)
        if final or len(session.measured_sites) > known:
            self._write(self._open_job(), final or self._final)

    def _challenge(self, chosen: TaskList | None) -> RaceResult | None:
        """Other choices for the layers make the lead, if they win a race."""
        if chosen is None:
            return None
        task_lists, planner = self._extraction.task_lists, self._selection.planner
        lead, task_lists[0] = task_lists[0], chosen
        planner.is_brief, planner.challenger = False, chosen
        try:
            final = self._selection.run(self._open_job())
        finally:
            planner.challenger = None
        task_lists[0] = chosen if final and final.winner.task_list is chosen else lead
        return final

    def _search_and_export(self) -> None:
        session, before = self._session, self._session.counts.total()
        self._search(self._selection.planner.seconds_needed)
        if not self._result or session.counts.total() > before:
            self._export()
        searches = [search for _, search in self._extraction.task_lists[0].searches()]
        is_over = not self._ran_short and not any(search.is_open for search in searches)
        if self._result and is_over and any(search.is_at_roofline for search in searches):
            self._result = replace(self._result, warnings=(*self._result.warnings, _NO_ROOM))

    def _has_time(self, seconds_needed: float) -> bool:
        budget = self._session.budget
        return budget.left - seconds_needed > _CLOSING_SHARE * budget.seconds

    def _guess(self) -> None:
        lead = self._extraction.task_lists[0]
        self._selection.planner.is_brief = not any(s.was_searched for _, s in lead.searches())
        with self._extraction.for_first_guesses():
            self._try_guesses()

    def _try_alone(self, searches: Sequence[DispatchSearch]) -> None:
        """Replaces guesses by trials. On a target that is not at hand, the next guess has to do."""
        for search in searches:
            has_failed, search.guess = not search.guess and search.configs_tried, None
            if has_failed and not self._session.is_timed:
                search.take_guess()
        if self._session.is_timed:
            self._extraction.isolate(searches)
            self._try_guesses()

    def _try_guesses(self) -> None:
        session, extraction, planner = self._session, self._extraction, self._selection.planner
        guesses = FirstGuesses(
            session.store, extraction.task_lists, bool(session.scope.compile_budget)
        )

        def seconds_needed() -> float:
            lead, needed = extraction.task_lists[0], planner.seconds_needed()
            is_guessed = all(
                s.configs_tried or s.guess or s.unsupported for _, s in lead.searches()
            )
            return needed if is_guessed else min(needed, _RESERVED_SHARE * session.budget.seconds)

        agenda = ProgramAgenda(session, extraction, self._baselines, guesses.next_trial)
        ran_short = SearchLoop(session, self._open_job(), agenda, seconds_needed).run()
        self._ran_short = ran_short and any(
            s.can_try for t in extraction.task_lists for _, s in t.searches()
        )

    def _search(self, seconds_needed: Callable[[], float]) -> None:
        self._selection.planner.is_brief = False
        if self._result and self._session.budget.left <= seconds_needed():
            self._ran_short = True
            return
        if not self._extraction.has_rivals and not self._spares_stock():
            self._extraction.add_rivals()
            if self._final:
                self._extraction.learn_from(self._final)
        agenda = ProgramAgenda(self._session, self._extraction, self._baselines)
        loop = SearchLoop(self._session, self._open_job(), agenda, seconds_needed)
        with self._extraction.for_search():
            self._ran_short = loop.run()

    def _spares_stock(self) -> bool:
        """Tells whether a model keeps up with its runtime, and stock builds cost too much."""
        session = self._session
        last = session.store.verdict(session.workload)
        stock_seconds = _STOCK_BUILD_FACTOR * ((last and last.compile_seconds) or 0.0)
        is_dear = stock_seconds > _STOCK_SHARE * session.budget.seconds
        return is_dear and bool(last and keeps_up(last.call_costs, last.peer_costs))

    def _open_job(self) -> Job:
        self._job = self._job or self._session.store.start_job(self._session.workload)
        return self._job

    def _select(self, job: Job) -> RaceResult:
        """A model that keeps up with its own runtime need not wait for IREE's stock builds."""
        session, extraction, selection = self._session, self._extraction, self._selection
        final = selection.run(job)
        if extraction.withdraw(selection.wrong_rewrites) and not session.interrupted:
            self._guess()
            final = selection.run(job)
        is_enough = (
            final and final.keeps_up_with_peer and final.build.seconds > _CHEAP_BUILD_SECONDS
        )
        is_due = session.is_timed and not (
            is_enough or extraction.has_rivals or session.interrupted
        )
        if is_due and final and session.budget.left <= 0:
            session.warn("the budget ran out before stock IREE was raced: give more time")
        elif is_due:
            extraction.add_rivals()
            final = selection.run(job)
        if final is None:
            raise selection.failure()
        return final

    def _export(self) -> None:
        job = self._open_job()
        try:
            final = self._select(job)
        except TunerError:
            self._job = None
            raise
        self._write(job, final)

    def _write(self, job: Job, final: RaceResult) -> None:
        session, self._final = self._session, final
        self._extraction.learn_from(final)
        session.announce("writing the export")
        inputs, module = self._run_inputs, spilled(final.build.data)
        verdict = replace(
            verdict_of(session, final, self._baselines), run_inputs=tuple(inputs.spellings)
        )
        listing = final.winner.task_list.listing
        program = listing.program
        with taking_turns(self._out):  # Other targets of the program may export at this moment.
            joined = self._beside_other_targets(program)
            source = joined or (program.source if program.is_converted else None)
            export = write_export(
                self._out,
                session.workload,
                verdict,
                final.spec,
                module=module.path,
                weights=next((a.data.path for a in program.archives or () if not a.path), None),
                program=source.path if source else None,
                serves_others=bool(joined),
                cpu_check=cpu_check_for(verdict.flags) if listing.functions else None,
                inputs=inputs.copies,
            )
        session.store.finish_job(job, verdict)
        self._job = None
        for folder in export.stale:
            session.warn(f"{folder} was for an earlier program, and is set aside: export it again")
        self._result = summarize_job(session, self._extraction, final, export)

    def _beside_other_targets(self, program: Program) -> Spilled | None:
        """Gives a program that keeps their versions too, unless theirs is another by now."""
        session, existing = self._session, self._out / PROGRAM
        others = other_exports(self._out, session.target.name).values()
        kept = {version for _, verdict in others if (version := version_in(verdict.flags))}
        is_alike = all(workload.flags == session.workload.flags for workload, _ in others)
        is_needed = others and program.is_converted and (kept or program.version)
        return (
            beside(program, existing, kept, TIMEOUT)
            if is_needed and is_alike and existing.is_file()
            else None
        )
