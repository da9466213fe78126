"""Which builds of the tuned program are worth a place in the final race."""

from collections.abc import Iterator
from dataclasses import replace

from search_spaces.space import DEFAULT
from tuner.finish.entrant import Entrant
from tuner.finish.schedule import Schedule
from tuner.finish.winners import CLEAR_GAIN, pick_winner
from tuner.session import Session
from tuner.variants import llvm_flags

_IREE_PIPELINES = (DEFAULT.strategy, "pipeline")
_WORTH_A_FLAG = 0.1


def tuned_entrants(session: Session, schedule: Schedule) -> list[Entrant]:
    """Races each dispatch's finalists, and lists builds with the winners, the plainest first."""
    lineups = schedule.contenders()
    picks = {
        search: pick_winner(session, search, seconds if session.budget.grace > seconds else 0.0)
        for search, seconds in schedule.dispatch_races().items()
    }
    entrants = [
        Entrant(lineup, {search: picks[search] for _, search in lineup.searches()})
        for lineup in lineups
    ]
    if entrants and not schedule.is_brief and schedule.affords_extra_build(lineups[0]):
        entrants += _alternatives(session, entrants[0])
    return entrants


def _alternatives(session: Session, leader: Entrant) -> Iterator[Entrant]:
    doubtful = [
        search
        for search in leader.optional
        if (pick := leader.pick(search)).default_cost
        and pick.default_cost < CLEAR_GAIN * (pick.cost or 0.0)
    ]
    if 0 < len(doubtful) < len(leader.changed):
        yield leader.without(doubtful)
    left_to_iree = sum(
        calls * (pick.cost or 0.0)
        for calls, search in leader.lineup.searches()
        if (pick := leader.pick(search)).config.strategy in _IREE_PIPELINES
    )
    flags = () if session.target.is_vmvx else llvm_flags(session.source.flags)
    if flags and left_to_iree > _WORTH_A_FLAG * (leader.lineup.prospect or 0.0):
        yield replace(leader, extra_flags=flags)
