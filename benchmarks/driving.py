"""Runs the tuner's real search on a program's one dispatch, without the finish that follows it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from executors.base import Limits
from tuner.job.agenda import ProgramAgenda
from tuner.job.extraction import TaskExtraction
from tuner.job.loop import SearchLoop
from tuner.job.start import open_session
from tuner.options.budget import Budget
from tuner.options.settings import ProgramOptions, SearchOptions
from tuner.search.dispatch import DispatchSearch
from tuner.selection.baselines import Baselines
from tuner.session import Session
from tuner.targets import resolve_target

AMPLE_SECONDS = 3600
LIMITS = Limits()


@contextmanager
def session_of(source: ProgramOptions, db: Path, trials: int | None = None) -> Iterator[Session]:
    """Opens a program for one thread of this machine."""
    scope, target = SearchOptions(LIMITS.compile_timeout, trials), resolve_target("host", 1)
    with open_session(source, scope, target, Budget(AMPLE_SECONDS), db, lambda _: None) as session:
        yield session


def only_search(extraction: TaskExtraction) -> DispatchSearch:
    """Gives the search of the one dispatch."""
    ((_, search),) = extraction.task_lists[0].searches()
    return search


def run_search(session: Session, extraction: TaskExtraction) -> None:
    """Searches until the session's trials are used up."""
    job = session.store.start_job(session.workload)
    SearchLoop(
        session, job, ProgramAgenda(session, extraction, Baselines(session)), lambda: 0.0
    ).run()
