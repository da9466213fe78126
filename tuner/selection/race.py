"""Races the builds of a whole program, and names the winner."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from executors.base import Build, Timing
from executors.bundle import Entrant
from executors.outcome import Outcome, Status
from executors.racing import LEAST_ROUNDS, MARGIN, Comparison, compare, weighted, wins
from results.records import BuildRecord
from tuner.search.variants import PLAIN, Variant
from tuner.selection.candidate import Candidate
from tuner.selection.validation import CandidateBuild
from tuner.session import Session

_WIDE_GAP = 1.1
_NEAR_PEER = 1.15
_CLOSING_SECONDS = 0.3
_LONGER, _CLOSER = 2.5, 4
_AMONG_TUNED = 0.005
"""The margin between two tuned builds, whose dispatches have been compared in other races."""
_LONGEST_SECONDS = 15.0


@dataclass(frozen=True)
class RaceResult:
    """How a round of a job ended.

    Attributes:
        stock: The timing of each stock build that ran, even if its result is wrong.
        best_stock: That of the fastest one that is right.
        noisy: Whether the race could not tell the winner from some other build.
        is_close: Whether a tuned build that did not win had the lower cost.
        is_cut_short: Whether it had no time for the rounds that a verdict needs.
        default_is_wrong: Whether IREE's default build ran, and is not right.
        calls: The winner's timing in each call that is tuned for.
        peer: That of the model's own runtime, if it ran.
        costs: Of the winner's dispatches, as ``Inspection`` has them.
    """

    winner: Candidate
    spec: str
    build: Build
    timing: Timing
    stock: Mapping[Variant, Timing] = field(default_factory=dict)
    best_stock: Timing | None = None
    noisy: bool = False
    is_cut_short: bool = False
    default_is_wrong: bool = False
    calls: Sequence[Timing] = ()
    peer: Sequence[Timing] = ()
    costs: Mapping[str, float] = field(default_factory=dict)
    is_close: bool = False

    @property
    def keeps_up_with_peer(self) -> bool:
        return keeps_up([each.cost for each in self.calls], [each.cost for each in self.peer])


def keeps_up(costs: Sequence[float | None], peer_costs: Sequence[float | None]) -> bool:
    """Tells whether no call of a model takes much longer than on its own runtime."""
    pairs = zip(costs, peer_costs, strict=False)
    return bool(peer_costs) and all(
        own and peer and own <= _NEAR_PEER * peer for own, peer in pairs
    )


@dataclass(frozen=True)
class Builds:
    """The starters of the final race.

    Attributes:
        right: The builds, stock or tuned, whose results are right.
        admitted: Those of them that may be exported, the plainest first.
    """

    stock: Sequence[CandidateBuild]
    right: Sequence[CandidateBuild]
    admitted: Sequence[CandidateBuild]


def race_builds(session: Session, builds: Builds, seconds: float) -> RaceResult:
    """Races once. If that was close or noisy and there is time, races again for longer."""
    final = _race(session, builds, seconds)
    slack = session.budget.slack
    if final.is_close and not session.interrupted and slack > 2 * seconds:
        return _race(session, builds, min(_CLOSER * seconds, slack))
    if not final.noisy or session.interrupted or slack <= _LONGER * seconds:
        return final
    one_round = sum(each.cost or 0.0 for each in (final.timing, *final.stock.values()))
    needed = LEAST_ROUNDS * one_round * len(session.program.calls)
    return _race(session, builds, max(_LONGER * seconds, min(needed, slack / 2, _LONGEST_SECONDS)))


def _store(session: Session, built: CandidateBuild, timing: Timing, *, is_stock: bool) -> None:
    status = Status.OK if timing.cost else Status.RUN_ERROR
    outcome = Outcome(status, timing.reason, timing.cost, timing.noise, built.build.seconds)
    digest = "" if is_stock else hashlib.sha256(built.spec.encode()).hexdigest()[:32]
    session.store.add_build(session.workload, BuildRecord(built.candidate.flags, outcome, digest))


def _leads(new: Timing, old: Timing) -> bool:
    return bool(new.cost and old.cost and _WIDE_GAP * new.cost < old.cost)


def _is_ahead(new: Timing, old: Timing) -> bool:
    return bool(new.cost and old.cost and (1 + _AMONG_TUNED) * new.cost < old.cost)


def _race(session: Session, builds: Builds, seconds: float) -> RaceResult:
    """Races all builds. A later admitted one takes the lead only if it wins beyond the noise."""
    stock, right, admitted = builds.stock, builds.right, builds.admitted
    entered = list(dict.fromkeys((*stock, *admitted)))
    peers = [session.peer] if session.peer else []  # First, as it needs most memory to load.
    modules: list[Entrant] = [*peers, *(each.bundle for each in entered)]
    seconds = max(min(seconds, session.budget.slack - _CLOSING_SECONDS), seconds / 2)
    calls = [each for each in session.arguments if each.call.weight]
    races = [
        session.executor.race(modules, each.call.function, each.values, seconds / len(calls))
        for each in calls
    ]
    weights = [each.call.weight for each in calls]
    timed = list(zip(*races, strict=True))
    by_call = dict(zip(entered, timed[len(peers) :], strict=True))
    timings = {built: weighted(own, weights) for built, own in by_call.items()}
    peer = timed[0] if peers else ()
    if failed := next((each for each in peer if each.cost is None), None):
        session.warn(f"the model's own runtime could not be timed: {failed.reason}")
    for built, timing in timings.items():
        _store(session, built, timing, is_stock=built in stock)
    winner = admitted[0]
    for later in admitted[1:]:
        new, old = timings[later], timings[winner]
        # Between stock builds nothing is claimed, so the likelier one is taken even in noise.
        likelier = later in stock and compare(new, old) is Comparison.NOISY and _leads(new, old)
        margin = MARGIN if {later, winner} & {*stock} else _AMONG_TUNED
        if wins(new, old, margin) or likelier:
            winner = later
    stock_costs = [timings[each] for each in stock if each in right and timings[each].cost]
    best_stock = min(stock_costs, key=lambda each: each.cost or 0.0, default=None)
    others = [each for each in admitted if (each in stock) != (winner in stock)]
    return RaceResult(
        winner.candidate,
        winner.spec,
        winner.build,
        timings[winner],
        {each.candidate.task_list.variant: timings[each] for each in stock},
        best_stock,
        any(compare(timings[winner], timings[each]) is Comparison.NOISY for each in others),
        not timings[winner].exact and len(timings[winner].samples) < LEAST_ROUNDS,
        any(each.candidate.task_list.variant is PLAIN and each not in right for each in stock),
        by_call[winner],
        () if failed else peer,
        winner.costs,
        winner not in stock and any(_is_ahead(timings[x], timings[winner]) for x in admitted),
    )
