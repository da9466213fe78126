"""Checks and measures a build's dispatches where they run: inside that build."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from executors.bundle import Bundle
from executors.outcome import Outcome, Status
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import TaskList
from tuner.session import Session

_RUN_SECONDS = 60.0
_REFERENCE_SECONDS = 10.0
"""For each dispatch that is checked."""


@dataclass
class Inspection:
    """What was seen of a build's dispatches.

    Attributes:
        passed: Those that were right in every call that was to check them.
        costs: By signature, of all the calls that the weighted calls of the program make.
        crash: Why a run did not end, if one did not.
    """

    passed: set[DispatchSearch] = field(default_factory=set)
    failed: dict[DispatchSearch, Outcome] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)
    crash: str = ""


def inspect(
    session: Session, task_list: TaskList, build: Bundle, due: Collection[DispatchSearch]
) -> Inspection:
    """Runs each call of the program, and checks the dispatches that are due at all their sizes."""
    found, costs = Inspection(set(due)), defaultdict[str, float](float)
    members = [
        (each.search, each) for each in task_list.members if each.search and each.search in due
    ]
    seen: set[object] = set()
    for arguments in session.arguments:
        call, launches = arguments.call, {}
        for search, member in members:
            launch = member.launches.get(arguments)
            if launch and (search, launch.scalars) not in seen:
                seen.add((search, launch.scalars))
                launches[launch] = search, member.entry.dispatch
        if not launches and not call.weight:
            continue
        watched = {launch: dispatch for launch, (_, dispatch) in launches.items()}
        timeout = _RUN_SECONDS + _REFERENCE_SECONDS * len(watched)
        run = session.executor.run(
            build, call.function, arguments.values, timeout, watched
        ).result()
        if run.status is not Status.OK and call.weight:
            return Inspection(failed=found.failed, crash=run.reason)
        for launch, (search, _) in launches.items():
            outcome = run.checks.get(launch)
            if outcome is None or outcome.status is not Status.OK:
                found.passed.discard(search)
            if outcome and outcome.status is not Status.OK:
                found.failed.setdefault(search, outcome)
        for entry in task_list.listing.entries:
            own = (run.costs.get(name, 0.0) for name in entry.names)
            costs[entry.dispatch.signature] += call.weight * sum(own)
    found.costs = {
        signature: cost for signature, cost in costs.items() if cost and session.is_timed
    }
    return found
