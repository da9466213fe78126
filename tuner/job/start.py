"""Reads a program for a target, and finds the machine or the cluster that its work runs on."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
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
from tuner.errors import InputError, TunerError
from tuner.frontend.phases import offloading_to
from tuner.frontend.program import load_program
from tuner.job.release import release_warning
from tuner.options.budget import Budget
from tuner.options.settings import PathLike, ProgramOptions, SearchOptions
from tuner.records import DONE, Progress, Watcher
from tuner.session import Means, Session, workload_of
from tuner.targets import absence_of, resolve_target, stand_in_for, target_flags, unsupported_here

_LEAST_WAIT_SECONDS = 60.0
"""While no node can serve the target, a job waits so long, or for half of its budget."""


@contextlib.contextmanager
def open_means(
    scope: SearchOptions,
    target: Target,
    budget: Budget,
    db: PathLike | None,
    watcher: Watcher,
    packages: Sequence[str] = (),
) -> Iterator[Means]:
    """At the end it closes the store and ends all children. See ``open_executor`` for the rest."""
    if scope.ray:
        watcher(Progress(target.name, "waiting for a node", budget.left))
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: watcher(Progress(target.name, DONE, max(0.0, budget.left))))
        warnings: list[str] = []
        opened = open_executor(target, scope.ray, budget, warnings.append, scope.cores, packages)
        yield Means(
            target=target,
            scope=scope,
            budget=budget,
            executor=stack.enter_context(opened),
            open_store=lambda: stack.enter_context(Store(db, create=True)),
            watcher=watcher,
            warnings=warnings,
        )


@contextlib.contextmanager
def open_session(
    source: ProgramOptions,
    scope: SearchOptions,
    target: Target,
    budget: Budget,
    db: PathLike | None,
    watcher: Watcher,
) -> Iterator[Session]:
    """Reads a program with IREE."""
    flags, stand_in = (
        target_flags(target, source.flags),
        None if scope.ray else stand_in_for(target),
    )
    with open_means(scope, stand_in or target, budget, db, watcher) as means:
        watcher(Progress(target.name, "reading the program", budget.left))
        means.warnings.extend(filter(None, [release_warning(means.target, means.executor)]))
        absence = "" if scope.ray else absence_of(target, means.executor.slots)
        if absence and scope.compile_budget:
            raise InputError(
                f"--compile-budget needs trials, but {absence}: tune on such a machine"
            )
        if absence:
            means.warnings.append(
                f"{absence}, so this export is checked but NOT TIMED: "
                "to time it and to search, tune on such a machine"
            )
        with within(budget, source):
            program = load_program(source, flags, means.executor, budget.left)
        yield Session(
            **vars(replace(means, target=target)),
            workload=workload_of(source, program, target),
            source=source,
            program=program,
            flags=flags,
            is_timed=not absence,
            stand_in=stand_in,
        )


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
            offloading_to(pool.host),
        ):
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
