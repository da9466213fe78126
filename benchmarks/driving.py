"""Runs the tuner's real search on a program's one dispatch, without the finish that follows it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from executors.interface import Limits
from tuner.budget import Budget
from tuner.job.opening import open_session
from tuner.options import Scope, Source
from tuner.search.baselines import Baselines
from tuner.search.dispatch import DispatchSearch
from tuner.search.loop import SearchLoop
from tuner.search.preparation import Preparation
from tuner.session import Session
from tuner.targets import resolve_target

AMPLE_SECONDS = 3600
LIMITS = Limits()


@contextmanager
def session_of(source: Source, db: Path, trials: int | None = None) -> Iterator[Session]:
    """Opens a program for one thread of this machine."""
    scope, target = Scope(LIMITS.compile_timeout, trials), resolve_target("host", 1)
    with open_session(source, scope, target, Budget(AMPLE_SECONDS), db, lambda _: None) as session:
        yield session


def only_search(preparation: Preparation) -> DispatchSearch:
    """Gives the search of the one dispatch."""
    ((_, search),) = preparation.lineups[0].searches()
    return search


def run_search(session: Session, preparation: Preparation) -> None:
    """Searches until the session's trials are used up."""
    job = session.store.start_job(session.workload)
    SearchLoop(session, job, preparation, Baselines(session), lambda: 0.0).run()
