"""The last stage of a job: build the entrants, race them against stock IREE, and name a winner."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from executors.interface import Timing
from executors.verdict import Comparison, compare, wins
from search_spaces.outcome import Status
from search_spaces.space import RefusedError
from strategies.spec import build_spec
from tuner.errors import TunerError
from tuner.finish.compile_budget import CompileBudget
from tuner.finish.entrant import Entrant
from tuner.finish.field import tuned_entrants
from tuner.finish.qualifying import Built, Qualifying, UnfitError
from tuner.finish.schedule import Schedule
from tuner.parking import Fetched, ParkedBuild
from tuner.search.baselines import Baselines
from tuner.search.lineup import Lineup
from tuner.session import Session
from tuner.variants import PLAIN, STOCK, Variant

_HURRIED_BUILD_SECONDS = 8.0
_WIDE_GAP = 1.1
_BUILD_PATIENCE = 3
_LEAST_BUILD_SECONDS = 5.0
_CLOSING_SECONDS = 0.3
_LONGER = 2.5
"""A race that is too noisy is run once more, for so many times as long."""


@dataclass(frozen=True)
class Final:
    """How a job ended. The figures are missing if the user would not wait for a build.

    Attributes:
        stock: The timing of each stock build that ran, even if its result is wrong.
        best_stock: That of the fastest one that is right.
        noisy: Whether the race could not tell the winner from some other build.
    """

    winner: Entrant
    spec: str
    compile_seconds: float | None = None
    timing: Timing | None = None
    stock: Mapping[Variant, Timing] = field(default_factory=dict)
    best_stock: Timing | None = None
    noisy: bool = False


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
    stock = _stock_builds(session, lineups, baselines.builds)
    right = _right_ones(session, qualifying, stock, lineups)
    capped = CompileBudget(session, limit, lineups, tuned, stock) if limit else None
    tuned_builds = capped.builds(qualifying) if capped else map(qualifying.qualify, tuned)
    right += filter(None, tuned_builds)
    if not right:
        raise _no_export(session, baselines)

    session.announce("racing the builds")
    admitted = capped.admit(right) if capped else right
    seconds = schedule.program_race()
    final = _race(session, stock, right, admitted, seconds)
    if final.noisy and not session.interrupted and session.budget.grace > _LONGER * seconds:
        final = _race(session, stock, right, admitted, _LONGER * seconds)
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


def _stock_builds(
    session: Session, lineups: Sequence[Lineup], builds: Mapping[Variant, ParkedBuild]
) -> list[Built]:
    built = []
    for lineup in lineups:
        if (build := builds.get(lineup.variant)) and build.status is Status.OK:
            built.append(Built(Entrant(lineup), build_spec([]), build))
        elif build:
            session.warn(f"IREE's {lineup.variant.name} build is no baseline: {build.reason}")
    return built


def _right_ones(
    session: Session, qualifying: Qualifying, stock: Sequence[Built], lineups: Sequence[Lineup]
) -> list[Built]:
    """Keeps the stock builds that have no dispatch known to be wrong, and that agree."""
    wrong = {signature for lineup in lineups for signature in Entrant(lineup).wrong_signatures}
    right = []
    for each in stock:
        lineup = each.entrant.lineup
        if not any(entry.dispatch.signature in wrong for entry in lineup.listing.entries):
            try:
                qualifying.check(each.build)
                right.append(each)
            except UnfitError as error:
                session.warn(f"IREE's {lineup.variant.name} build is no baseline: {error}")
    return right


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


def _leads(new: Timing, old: Timing) -> bool:
    return bool(new.cost and old.cost and _WIDE_GAP * new.cost < old.cost)


def _race(
    session: Session,
    stock: Sequence[Built],
    right: Sequence[Built],
    admitted: Sequence[Built],
    seconds: float,
) -> Final:
    """Races all builds. A later admitted one takes the lead only if it wins beyond the noise."""
    entered = list(dict.fromkeys((*stock, *admitted)))
    modules = Fetched([each.build.module for each in entered])
    seconds = max(min(seconds, session.budget.grace - _CLOSING_SECONDS), seconds / 2)
    function, values = session.program.function, session.arguments.values
    timings = dict(
        zip(entered, session.executor.race(modules, function, values, seconds), strict=True)
    )
    winner = admitted[0]
    for challenger in admitted[1:]:
        new, old = timings[challenger], timings[winner]
        # Between stock builds nothing is claimed, so the likelier one is taken even in noise.
        likelier = (
            challenger in stock and compare(new, old) is Comparison.NOISY and _leads(new, old)
        )
        if wins(new, old) or likelier:
            winner = challenger
    stock_costs = [timings[each] for each in stock if each in right and timings[each].cost]
    best_stock = min(stock_costs, key=lambda each: each.cost or 0.0, default=None)
    rivals = [each for each in admitted if (each in stock) != (winner in stock)]
    return Final(
        winner.entrant,
        winner.spec,
        winner.build.seconds,
        timings[winner],
        {each.entrant.lineup.variant: timings[each] for each in stock},
        best_stock,
        any(compare(timings[winner], timings[each]) is Comparison.NOISY for each in rivals),
    )
