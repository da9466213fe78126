"""The job of a custom kernel: the same search and race as a dispatch's, and then its own export."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dispatch_ir.target import Target
from executors.outcome import Status
from results.export import Export, write_files
from results.query import pareto_front, within_budget
from results.records import NOT_IREE, Job, Trial, Verdict, Workload
from results.units import format_cost
from search_spaces.space import DEFAULT, Config
from tuner.errors import TunerError
from tuner.job.loop import SearchLoop
from tuner.job.summary import choice_of, summarize_export, this_runs, timeout_remarks
from tuner.kernel import CustomKernel
from tuner.options.settings import ProgramOptions
from tuner.records import TargetResult
from tuner.search.custom import resume_search, spelled, subject_of
from tuner.search.subject import Search
from tuner.selection.winners import Pick, pick_winner, race_seconds, top_k
from tuner.session import Means, SearchSession, file_digest
from tuner.targets import absence_of

_RACE_SHARE = 0.03
_CLOSING_SECONDS = 1.0


def run_custom(
    kernel: CustomKernel, source: ProgramOptions, means: Means, out: Path, *, searches: bool
) -> tuple[TargetResult, bool]:
    """Gives the result, and whether Ctrl-C has cut the search short.

    Args:
        source: Its ``path`` is the kernel's file, if it was read from one.
        searches: If false, only stored trials and a few guesses count.
    """
    target, scope, has_file = means.target, means.scope, source.path.is_file()
    subject = subject_of(kernel, target, source.strict_fp)
    workload = Workload(
        source.path.name if has_file else kernel.name,
        file_digest(source.path) if has_file else subject.signature,
        target,
        kernel.name,
        tuple(_spelled_with_value(each) for each in map(np.asarray, kernel.samples[0])),
        flags=source.flags,
        strict_fp=source.strict_fp,
        iree_version=NOT_IREE,
    )
    session = SearchSession(**vars(means), workload=workload)
    if not scope.ray and (absence := absence_of(target, session.slots)):
        session.warn(f"{absence}, so the export may not suit one that has more: tune on that")
    search = resume_search(
        kernel, subject, session.store, scope.compile_timeout, source.seed, session.params
    )
    result = _summarize(_Round(session, kernel, search, searches).run(out), source, search, session)
    return this_runs(result, session, ran_short=False), session.interrupted


def _spelled_with_value(array: Any) -> str:
    return spelled(array) if array.ndim else f"{spelled(array)}={array + 0}"


@dataclass
class _KernelAgenda:
    """One search: the best guess, the default, its rivals, and then all else. See ``Agenda``."""

    search: Search
    guesses: int | None
    """The most configs to have tried, if it is not to search."""
    counts_trials: bool
    """If so, the rivals wait until the search is over, so as to take none of its trials."""
    stage: str = "searching"
    is_growing: bool = False
    builds: tuple[Future[Any], ...] = ()

    def searches(self) -> list[Search]:
        return [self.search]

    def advance(self, timeout: float = 0.0) -> None:
        """It has no work beside trials."""

    def next_trials(self, progress: float) -> Iterator[tuple[Search, Config]]:
        return iter(self._next_trial, None)

    def _next_trial(self) -> tuple[Search, Config] | None:
        search = self.search
        config = None if search.unsupported else search.propose_first() or search.propose_baseline()
        if not (self.counts_trials or search.unsupported):
            config = config or search.propose_rival()
        if self.guesses is None:
            config = config or search.propose()
        elif search.configs_tried < self.guesses:
            config = config or search.propose_like(search.borrowed) or search.propose_seed()
        return (search, config) if config else None

    def standing(self) -> tuple[float | None, float | None]:
        return self.search.cost, Pick.default(self.search).cost


class _Round:
    """One job of the store, which ends with an export."""

    def __init__(
        self, session: SearchSession, kernel: CustomKernel, search: Search, searches: bool
    ) -> None:
        self._session, self._kernel, self._search = session, kernel, search
        self._job: Job = session.store.start_job(session.workload, searches=searches)
        guesses = None if searches else search.params.most_guesses
        self._agenda = _KernelAgenda(search, guesses, bool(session.scope.trials))

    def run(self, out: Path) -> Export:
        """After Ctrl-C it exports the best so far. A second one gives up."""
        with self._session.until_interrupted():
            SearchLoop(self._session, self._job, self._agenda, self._seconds_needed).run()
            self._try_late_rivals()
            return self._export(out)
        return self._export(out)

    def _try_late_rivals(self) -> None:
        session, search = self._session, self._search
        timeout = session.scope.compile_timeout
        while search.history.best and session.budget.left > timeout:
            if not (rival := search.propose_rival()):
                return
            future = session.executor.try_config(search.task, rival, search.limits(rival, 1.0))
            session.record(search, rival, outcome := future.result(), self._job.id)
            session.counts[outcome.status] -= 1  # Like a stock build, it is outside --trials.

    def _export(self, out: Path) -> Export:
        session = self._session
        session.announce("racing the best configs")
        pick = self._within(limit) if (limit := session.scope.compile_budget) else self._fastest()
        files = self._kernel.files_of(pick.config)
        verdict = self._verdict(pick, tuple(files))
        export = write_files(out, session.workload, verdict, files)
        session.store.finish_job(self._job, verdict)
        return export

    def _race_seconds(self) -> float:
        if self._session.target.is_counted:
            return 0.0
        least = race_seconds(top_k(self._search))
        share = 0.0 if self._session.interrupted else _RACE_SHARE * self._session.budget.seconds
        return max(least, min(4 * least, share))

    def _seconds_needed(self) -> float:
        search, session = self._search, self._session
        stored = (each for each in top_k(search) if each.config.key not in search.checked)
        builds = sum(each.outcome.compile_seconds or 0.0 for each in stored) / session.slots
        return self._race_seconds() + 2 * builds + _CLOSING_SECONDS

    def _fastest(self) -> Pick:
        search = self._search
        self._recheck(lambda: top_k(search) or list(filter(None, [search.history.best])))
        if not search.history.best:
            raise self._no_export()
        return pick_winner(self._session, search, self._race_seconds())

    def _within(self, limit: float) -> Pick:
        """Takes the fastest config that compiles within a budget."""
        history = self._search.history

        def affordable() -> list[Trial]:
            return list(filter(None, [within_budget(pareto_front(history.trials.values()), limit)]))

        self._recheck(affordable)
        if found := affordable():
            outcome, default = found[0].outcome, Pick.default(self._search)
            return Pick(found[0].config, outcome.cost, default.cost, outcome.compile_seconds)
        if history.best:
            raise TunerError(f"no config compiles within {limit:g} s: raise --compile-budget")
        raise self._no_export()

    def _recheck(self, finalists: Callable[[], list[Trial]]) -> None:
        """Builds and checks those that an earlier run has stored, and any that move up for them."""
        session, search = self._session, self._search
        while due := [
            (search, t.config) for t in finalists() if t.config.key not in search.checked
        ]:
            session.try_now(due, session.scope.compile_timeout, self._job.id)

    def _no_export(self) -> TunerError:
        search, name = self._search, self._kernel.name
        if not (trials := list(search.history.trials.values())):
            return self._session.budget.too_small(f"compile {name} once")
        reason = search.unsupported or trials[0].outcome.reason
        return TunerError(
            f"no config of {name} works, so nothing was exported ({reason}): "
            "`tuner trials` has each cause"
        )

    def _verdict(self, pick: Pick, files: tuple[str, ...]) -> Verdict:
        search = self._search
        choice = replace(choice_of(self._kernel.name, search, pick), share=1.0)
        return Verdict(
            flags=(),
            variant=(),
            choices=(choice,),
            cost=pick.cost,
            default_cost=pick.default_cost,
            stock_cost=pick.default_cost,
            compile_seconds=pick.compile_seconds,
            default_compile_seconds=choice.default_compile_seconds,
            files=files,
        )


def _summarize(
    export: Export, source: ProgramOptions, search: Search, session: SearchSession
) -> TargetResult:
    result, default = summarize_export(export, source, is_converted=False), search.history.default
    (dispatch,), warnings = result.dispatches, [*session.warnings, *timeout_remarks(session)]
    if is_wrong := search.default_status is Status.WRONG_RESULT:
        warnings.append(f"the default computes a WRONG RESULT ({default and default.reason})")
    if dispatch.config == DEFAULT:
        warnings.append("no config beat the default: keep that")
    note = f"the default: {default.status}" if default and search.needs_config else ""
    rivals = {each.strategy: search.history.trials.get(each.key) for each in search.rivals}
    for name, trial in rivals.items():
        if not trial or trial.outcome.status is Status.COMPILE_TIMEOUT:
            limit = "--compile-timeout" if trial else "--budget"
            warnings.append(f"{name} was not raced, for lack of time: raise {limit}")
    standings = (_standing(each, session.target) for each in rivals.values() if each)
    note = "\n".join(filter(None, [note, *standings]))
    dispatch = replace(
        dispatch, default_status=default.status.value if default else None, note=note
    )
    return replace(result, dispatches=(dispatch,), default_wrong=is_wrong, warnings=tuple(warnings))


def _standing(rival: Trial, target: Target) -> str:
    outcome = rival.outcome
    figure = format_cost(outcome.cost, target.measure) if outcome.cost else outcome.status
    return f"{rival.config.strategy}: {figure}"
