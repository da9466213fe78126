"""Checks and measures a build's dispatches where they run: inside that build."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dispatch_ir.reference import OutOfRangeError
from dispatch_ir.sample import Launch
from executors.base import Run
from executors.bundle import Bundle
from executors.outcome import Outcome, Status
from tuner.frontend.listing import Listing
from tuner.search.dispatch import DispatchSearch
from tuner.search.task_list import TaskList, WeightedTask
from tuner.session import Session
from tuner.tracing.arguments import Arguments
from tuner.tracing.host import UntraceableError
from tuner.tracing.trace import launch_of

_FEWEST_TURNS, _MOST_TURNS, _PROFILE_SECONDS = 2, 5, 0.8
_RUN_SECONDS = 60.0
_REFERENCE_SECONDS = 10.0
"""For each dispatch that is checked."""


@dataclass
class Inspection:
    """What was seen of a build's dispatches.

    Attributes:
        passed: Those that were checked in every call that reaches them, and were right.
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
    found, costs, unchecked = Inspection(), defaultdict[str, float](float), set[DispatchSearch]()
    members = {
        each.search: each for each in task_list.members if each.search and each.search in due
    }
    seen: set[object] = set()
    for arguments in session.arguments:
        traced = ((search, each.launches.get(arguments)) for search, each in members.items())
        launches = {s: launch for s, launch in traced if launch and (s, launch.scalars) not in seen}
        seen.update((search, launch.scalars) for search, launch in launches.items())
        if not launches and not arguments.call.weight:
            continue
        run, outcomes = _check(session, task_list.listing, build, arguments, members, launches)
        if run.status is not Status.OK and arguments.call.weight:
            return Inspection(failed=found.failed, crash=run.reason)
        for search, outcome in outcomes.items():
            if outcome is None:
                unchecked.add(search)
            elif outcome.status is Status.OK:
                found.passed.add(search)
            else:
                found.failed.setdefault(search, outcome)
        for entry in task_list.listing.entries:
            own = (run.costs.get(name, 0.0) for name in entry.names)
            costs[entry.dispatch.signature] += arguments.call.weight * sum(own)
    found.passed -= unchecked | found.failed.keys()
    found.costs = {
        signature: cost for signature, cost in costs.items() if cost and session.is_timed
    }
    return found


def costs_in_turns(
    session: Session, builds: Sequence[tuple[TaskList, Bundle]]
) -> list[dict[str, float]]:
    """Gives the least that each dispatch costs inside each of some builds, in a few runs."""
    least: list[dict[str, float]] = [{} for _ in builds]
    end = time.monotonic() + _PROFILE_SECONDS * len(builds)
    for turn in range(1 if session.target.is_counted else _MOST_TURNS):
        if turn >= _FEWEST_TURNS and time.monotonic() > end:
            break
        for own, build in zip(least, builds, strict=True):
            for signature, cost in inspect(session, *build, ()).costs.items():
                own[signature] = min(cost, own.get(signature, cost))
    return least


def _check(
    session: Session,
    listing: Listing,
    build: Bundle,
    arguments: Arguments,
    members: Mapping[DispatchSearch, WeightedTask],
    traced: Mapping[DispatchSearch, Launch],
) -> tuple[Run, dict[DispatchSearch, Outcome | None]]:
    """Gives the outcome of each dispatch that a call reaches, or ``None`` if it was not checked.

    Sizes that come from data may differ from the traced ones. A second run checks those.
    """

    def watch(launches: Mapping[DispatchSearch, Launch]) -> Run:
        watched = {launch: members[search].entry.dispatch for search, launch in launches.items()}
        timeout, call = _RUN_SECONDS + _REFERENCE_SECONDS * len(watched), arguments.call
        return session.executor.run(
            build, call.function, arguments.values, timeout, watched
        ).result()

    run = watch(traced)
    outcomes, real = {search: run.checks.get(launch) for search, launch in traced.items()}, {}
    for search in [each for each in traced if not outcomes[each] and run.constants]:
        name = next((each for each in members[search].entry.names if each in run.constants), None)
        if name is None:
            del outcomes[search]
        else:
            with contextlib.suppress(OutOfRangeError, UntraceableError):
                real[search] = launch_of(listing, name, run.constants[name])
    checks = watch(real).checks if real else {}
    return run, outcomes | {search: checks.get(launch) for search, launch in real.items()}
