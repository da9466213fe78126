"""The last stage of a job: build the entrants, race them against stock IREE, and name a winner."""

import contextlib
from collections.abc import Sequence

from search_spaces.outcome import Status
from search_spaces.space import RefusedError
from strategies.spec import build_spec
from tuner.errors import TunerError
from tuner.finish.compile_budget import CompileBudget
from tuner.finish.entrant import Entrant
from tuner.finish.field import tuned_entrants
from tuner.finish.qualifying import Qualifying
from tuner.finish.race import Builds, Final, race_builds
from tuner.finish.schedule import Schedule
from tuner.finish.stock import right_ones, stock_builds
from tuner.search.baselines import Baselines
from tuner.search.lineup import Lineup
from tuner.session import Session
from tuner.variants import PLAIN, STOCK

_HURRIED_BUILD_SECONDS = 8.0
_BUILD_PATIENCE = 3
_LEAST_BUILD_SECONDS = 5.0


def run_final(session: Session, lineups: Sequence[Lineup], baselines: Baselines) -> Final:
    """Finds the fastest build that is right.

    Raises:
        TunerError: If there is none.
    """
    schedule = Schedule(session, lineups, baselines)
    session.announce("racing the best configs")
    tuned = [each for each in tuned_entrants(session, schedule) if not _is_stock(each)]
    expected = max(map(schedule.build_seconds, schedule.contenders() or lineups[:1]))
    patience = session.pace.slowdown * (_BUILD_PATIENCE * expected + _LEAST_BUILD_SECONDS)
    qualifying = Qualifying(session, max(session.budget.grace, patience))
    if session.interrupted and expected > _HURRIED_BUILD_SECONDS:
        return _unraced(session, qualifying, tuned[0] if tuned else Entrant(lineups[0]))

    session.announce("building the program")
    limit = session.scope.compile_budget
    for entrant in () if limit else tuned[: session.executor.slots]:  # Each holds the weights.
        with contextlib.suppress(RefusedError):  # Qualifying meets it again, and says so.
            qualifying.start(entrant)
    baselines.start_missing(lineups)
    baselines.wait(_HURRIED_BUILD_SECONDS if session.interrupted else None)
    stock = stock_builds(session, lineups, baselines.builds)
    right = right_ones(session, qualifying, stock, lineups)
    capped = CompileBudget(session, limit, lineups, tuned, stock) if limit else None
    tuned_builds = capped.builds(qualifying) if capped else map(qualifying.qualify, tuned)
    right += filter(None, tuned_builds)
    if not right:
        raise _no_export(session, baselines)

    session.announce("racing the builds")
    admitted = capped.admit(right) if capped else right
    final = race_builds(session, Builds(stock, right, admitted), schedule.final_race())
    if capped:
        capped.report(final.winner)
    return final


def _is_stock(entrant: Entrant) -> bool:
    return entrant.lineup.variant in STOCK and not entrant.changed and not entrant.extra_flags


def _unraced(session: Session, qualifying: Qualifying, entrant: Entrant) -> Final:
    if not entrant.lineup.is_buildable:
        raise TunerError("no working config had been found yet, so nothing was exported")
    spec = build_spec(entrant.assignments())
    qualifying.prove(entrant, spec)
    session.warn("the whole program was neither built nor raced: `tuner export` does both")
    return Final(entrant, spec)


def _no_export(session: Session, baselines: Baselines) -> TunerError:
    default = baselines.builds.get(PLAIN)
    if default and default.status is Status.COMPILE_TIMEOUT and session.budget.left <= 0:
        return session.budget.too_small(f"compile {session.source.path} once")
    reasons = (
        "; ".join(session.warnings) or "IREE's default is wrong, and no right config was found"
    )
    return TunerError(
        f"no build of {session.source.path} works, so nothing was exported ({reasons}): "
        "a longer --budget or --compile-timeout may find one"
    )
