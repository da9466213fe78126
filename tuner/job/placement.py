"""Decides where a job's work runs: on this machine, or on the nodes of a Ray cluster."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from executors.cluster.connection import connect
from executors.cluster.errors import AddressError, ClusterError
from executors.cluster.terms import Terms
from executors.interface import Executor
from executors.local import LocalExecutor
from search_spaces.target import Target
from tuner.budget import Budget
from tuner.errors import InputError, TunerError
from tuner.targets import obstacle_here, resolve_target

_PATIENCE_SECONDS = 60.0
"""How long to wait while no node can serve the target."""


@contextlib.contextmanager
def open_executor(
    target: Target, ray: str | None, budget: Budget, warn: Callable[[str], None]
) -> Iterator[Executor]:
    """Gives the executor for a target, on the cluster at the address ``ray`` if there is one."""
    terms = terms_for(target)
    if ray is None or target.is_board:  # Several nodes would time on one board at once.
        if obstacle := obstacle_here(target):
            raise InputError(f"this machine cannot run target {target.name}: {obstacle}")
        with terms.make_executor() as executor:
            if target.threads > executor.slots and not target.is_board:
                warn(
                    f"--threads {target.threads} is timed on only {executor.slots} cores, so the "
                    "export may not suit a machine that has more: tune on that one"
                )
            yield executor
        return
    try:
        with connect(ray):
            from executors.cluster.executor import RayExecutor

            with RayExecutor(terms, warn, min(_PATIENCE_SECONDS, budget.left)) as executor:
                yield executor
    except AddressError as error:
        raise InputError(str(error)) from None
    except ClusterError as error:
        raise TunerError(str(error)) from None


def terms_for(target: Target) -> Terms:
    """Says how a machine serves a target."""
    obstacle = partial(_obstacle, target, resolve_target("host"))
    return Terms(target.name, partial(LocalExecutor, target.threads, target=target), obstacle)


def _obstacle(target: Target, driver: Target, cores: int) -> str:
    """Says why the machine that this is called on cannot measure a target.

    A target that the driver can run is timed on the driver's kind of CPU, even if it names another.
    """
    if target.is_counted:
        return obstacle_here(target)
    here = resolve_target("host")
    wanted = driver if set(target.features) <= set(driver.features) else target
    if (here.architecture, here.cpu) != (wanted.architecture, wanted.cpu):
        return f"its CPU is {here.cpu}, and the target is timed on {wanted.cpu}"
    if missing := [feature for feature in target.features if not here.has(feature)]:
        return f"its CPU lacks {', '.join(missing)}"
    if cores < target.threads:
        return f"--threads {target.threads} needs as many cores, and it has {cores}"
    return ""
