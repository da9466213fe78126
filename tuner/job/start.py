"""Reads a program for a target, and finds the machine or the cluster that its work runs on."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from dispatch_ir.target import Target
from executors.base import Executor
from executors.cluster.connection import connect
from executors.cluster.requirements import (
    AddressError,
    ClusterError,
    Requirements,
    installed_versions,
)
from executors.local import LocalExecutor
from executors.processes.machine import idlest, usable_cores
from executors.slots import SlotPool
from results.store import Store
from results.units import format_seconds
from tuner.errors import InputError, TunerError, translating_errors
from tuner.frontend.listing import Listing, list_source
from tuner.job.release import release_warning
from tuner.options.budget import Budget
from tuner.options.settings import PathLike, ProgramOptions, SearchOptions
from tuner.records import Progress, Watcher
from tuner.session import Session, workload_of
from tuner.targets import resolve_target, target_flags, unsupported_here
from tuner.tracing.arguments import choose_arguments

_LEAST_CODEGEN_SECONDS = 0.1
"""For one dispatch function."""

_LEAST_WAIT_SECONDS = 60.0
"""While no node can serve the target, a job waits so long, or for half of its budget."""


@contextlib.contextmanager
def open_session(
    source: ProgramOptions,
    scope: SearchOptions,
    target: Target,
    budget: Budget,
    db: PathLike | None,
    watcher: Watcher,
) -> Iterator[Session]:
    """Gives a session, and at the end closes its store and ends all its children."""
    if scope.ray:
        watcher(Progress(target.name, "waiting for a node", budget.left))
    flags = target_flags(target, source.flags)
    with contextlib.ExitStack() as stack:
        warnings: list[str] = []
        opened = open_executor(target, scope.ray, budget, warnings.append, scope.cores)
        executor = stack.enter_context(opened)
        watcher(Progress(target.name, "reading the program", budget.left))
        warnings.extend(filter(None, [release_warning(target, executor)]))
        with within(budget, source):
            plain = list_source(source, flags, executor, budget.left)
            _require_time_to_compile(plain, budget, executor.slots)
            scope.require_matches([name for entry in plain.entries for name in entry.names])
            may_be_rewritten = plain.program.model or scope.rewrite
            arguments = () if may_be_rewritten else choose_arguments(plain, budget.left)
        with translating_errors():
            store = stack.enter_context(Store(db, create=True))
        workload = workload_of(source, plain.program, target)
        yield Session(
            scope=scope,
            budget=budget,
            workload=workload,
            executor=executor,
            store=store,
            watcher=watcher,
            warnings=warnings,
            source=source,
            plain=plain,
            arguments=arguments,
        )


def _require_time_to_compile(listing: Listing, budget: Budget, cores: int) -> None:
    """Refuses a budget that even a build on all cores would overrun."""
    functions = len(listing.functions)
    least = (listing.front_end_seconds + _LEAST_CODEGEN_SECONDS * functions) / cores
    if least > budget.slack:
        needed = format_seconds(budget.spent + least)
        raise budget.too_small(f"compile {listing.program.path} once, which takes over {needed}")


@contextlib.contextmanager
def within(budget: Budget, source: ProgramOptions) -> Iterator[None]:
    """Blames the budget for a step that failed because it ran out of time."""
    try:
        yield
    except TunerError as error:
        if budget.left <= 0 and not isinstance(error, InputError):
            raise budget.too_small(f"read {source.path} and compile it once") from None
        raise


@contextlib.contextmanager
def open_executor(
    target: Target,
    ray: str | None,
    budget: Budget,
    warn: Callable[[str], None],
    cores: int | None = None,
    packages: Sequence[str] = (),
) -> Iterator[Executor]:
    """Gives the executor for a target, on the cluster at the address ``ray`` if there is one.

    Args:
        packages: Those beside ours that a node needs, in the versions that this machine has.
    """
    if ray is None or target.is_board:  # Several nodes would time on one board at once.
        if unsupported := unsupported_here(target):
            raise InputError(f"this machine cannot run target {target.name}: {unsupported}")
        own = idlest(usable_cores(), cores) if cores else usable_cores()
        with (
            SlotPool(own) as pool,
            LocalExecutor(target.threads, target=target, pool=pool) as executor,
        ):
            if target.threads > executor.slots and not target.is_board:
                warn(
                    f"--threads {target.threads} is timed on only {executor.slots} cores, so the "
                    "export may not suit a machine that has more: tune on that one"
                )
            yield executor
        return
    with on_cluster(ray):
        from executors.cluster.executor import RayExecutor

        seconds = min(max(_LEAST_WAIT_SECONDS, budget.left / 2), budget.left)
        with RayExecutor(requirements_for(target, cores, packages), warn, seconds) as executor:
            yield executor


@contextlib.contextmanager
def on_cluster(ray: str) -> Iterator[str]:
    """Gives the address of the cluster that it has joined, and turns its failures into messages."""
    try:
        with connect(ray) as address:
            yield address
    except AddressError as error:
        raise InputError(str(error)) from None
    except ClusterError as error:
        raise TunerError(str(error)) from None


def requirements_for(
    target: Target, cores: int | None = None, packages: Sequence[str] = ()
) -> Requirements:
    """Says how a machine serves a target."""
    unsupported = partial(_unsupported, target, resolve_target("host"))
    return Requirements(target, unsupported, cores, versions=installed_versions(packages))


def _unsupported(target: Target, driver: Target, cores: int) -> str:
    """Says why the machine that this is called on cannot measure a target.

    A target that the driver can run is timed on the driver's kind of CPU, even if it names another.
    """
    if target.is_counted:
        return unsupported_here(target)
    here = resolve_target("host")
    wanted = driver if set(target.features) <= set(driver.features) else target
    if (here.architecture, here.cpu) != (wanted.architecture, wanted.cpu):
        return f"its CPU is {here.cpu}, and the target is timed on {wanted.cpu}"
    if missing := [feature for feature in target.features if not here.has(feature)]:
        return f"its CPU lacks {', '.join(missing)}"
    if cores < target.threads:
        return f"--threads {target.threads} needs as many cores, and it has {cores}"
    return ""
