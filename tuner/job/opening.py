"""Reads a program for a target, and refuses what is wrong with it before anything is written."""

import contextlib
from collections.abc import Iterator

from results.store import Store
from results.units import format_seconds
from search_spaces.target import Target
from tuner.budget import Budget
from tuner.errors import InputError, TunerError
from tuner.job.placement import open_executor
from tuner.options import PathLike, Scope, Source
from tuner.programs import Listing, choose_arguments, list_source
from tuner.refusals import refusing
from tuner.reports import Progress, Watcher
from tuner.session import Session, workload_of
from tuner.targets import target_flags

_LEAST_CODEGEN_SECONDS = 0.1
"""For one dispatch function."""


@contextlib.contextmanager
def open_session(
    source: Source,
    scope: Scope,
    target: Target,
    budget: Budget,
    db: PathLike | None,
    watcher: Watcher,
) -> Iterator[Session]:
    """Gives a session, and at the end closes its store and ends all its children."""
    watcher(Progress(target.name, "reading the program", budget.left))
    flags = target_flags(target, source.flags)
    with contextlib.ExitStack() as stack:
        warnings: list[str] = []
        executor = stack.enter_context(open_executor(target, scope.ray, budget, warnings.append))
        with within(budget, source):
            plain = list_source(source, flags, executor, budget.left)
            _require_time_to_compile(plain, budget, executor.slots)
            scope.require_matches([name for entry in plain.entries for name in entry.names])
            arguments = choose_arguments(plain, budget.left)
        with refusing():
            store = stack.enter_context(Store(db, create=True))
        workload = workload_of(source, plain.program, target)
        yield Session(
            source,
            scope,
            budget,
            workload,
            plain,
            arguments,
            executor,
            store,
            watcher,
            warnings=warnings,
        )


def _require_time_to_compile(listing: Listing, budget: Budget, cores: int) -> None:
    """Refuses a budget that even a build on all cores would overrun."""
    functions = len(listing.functions)
    least = (listing.front_end_seconds + _LEAST_CODEGEN_SECONDS * functions) / cores
    if least > budget.grace:
        needed = format_seconds(budget.spent + least)
        raise budget.too_small(f"compile {listing.program.path} once, which takes over {needed}")


@contextlib.contextmanager
def within(budget: Budget, source: Source) -> Iterator[None]:
    """Blames the budget for a step that failed because it ran out of time."""
    try:
        yield
    except TunerError as error:
        if budget.left <= 0 and not isinstance(error, InputError):
            raise budget.too_small(f"read {source.path} and compile it once") from None
        raise
