"""The stages of a job, in order."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from results.atomic import replace_file
from results.export import write_export
from results.records import Job
from tuner.errors import TunerError
from tuner.finish.final import run_final
from tuner.finish.schedule import Schedule
from tuner.job.opening import within
from tuner.job.summary import summarize_job
from tuner.job.verdict import verdict_of
from tuner.programs import Program
from tuner.reports import TargetResult
from tuner.search.baselines import Baselines
from tuner.search.borrowing import Borrowing
from tuner.search.loop import SearchLoop
from tuner.search.preparation import Preparation
from tuner.session import Session

_CONVERTED = "program.mlirbc"


def tune_target(session: Session, out: Path) -> TargetResult:
    """Searches, then exports the best build. Ctrl-C cuts both short, and a second one gives up."""
    with within(session.budget, session.source):
        preparation = Preparation(session)
    baselines = Baselines(session)
    job = session.store.start_job(session.workload)
    schedule = Schedule(session, preparation.lineups, baselines)

    def search() -> None:
        with preparation:
            SearchLoop(session, job, preparation, baselines, schedule.reserve).run()

    return _then_finish(
        session, search, partial(_finish, session, job, preparation, baselines, out)
    )


def export_target(session: Session, out: Path) -> TargetResult:
    """Exports the best build that stored trials allow, those of similar dispatches included."""
    with within(session.budget, session.source), Preparation(session) as preparation:
        preparation.collect(timeout=None)
    borrowing = Borrowing(session.store, preparation.lineups)
    if borrowing.has_nothing:
        target = session.target
        raise TunerError(
            f"{session.store} has no result for {session.source.path}, or for ops like its own, on "
            f"{target.name} with --threads {target.threads}: run `tuner tune` first"
        )
    baselines = Baselines(session)
    job = session.store.start_job(session.workload, searches=False)
    reserve = Schedule(session, preparation.lineups, baselines).reserve
    loop = SearchLoop(session, job, preparation, baselines, reserve, borrowing.next_trial)
    return _then_finish(
        session, loop.run, partial(_finish, session, job, preparation, baselines, out)
    )


def _then_finish(
    session: Session, trials: Callable[[], None], finish: Callable[[], TargetResult]
) -> TargetResult:
    """Runs the trials and the finish. After Ctrl-C in either, it finishes in a hurry."""
    try:
        trials()
        return finish()
    except KeyboardInterrupt:
        session.interrupted = True
        session.executor.cancel()
        return finish()


def _finish(
    session: Session, job: Job, preparation: Preparation, baselines: Baselines, out: Path
) -> TargetResult:
    final = run_final(session, preparation.lineups, baselines)
    verdict = verdict_of(session, final, baselines)
    program = _program_to_compile(session.program, out)
    export = write_export(out, session.workload, verdict, final.spec)
    session.store.finish_job(job, verdict)
    return summarize_job(session, preparation, final, export, program)


def _program_to_compile(program: Program, out: Path) -> Path:
    """Gives the user's file or, if ``iree-compile`` cannot take that, writes one that it can."""
    if not program.is_converted:
        return program.path
    replace_file(out / _CONVERTED, program.source.read())
    return out / _CONVERTED
