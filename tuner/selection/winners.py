"""Picks each dispatch's config in a race, since the search's best sample is a lucky one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from executors.base import Limits, Timing
from executors.racing import MARGIN, Comparison, compare
from results.records import Race, Trial
from search_spaces.space import DEFAULT, Config
from tuner.search.dispatch import DispatchSearch
from tuner.search.history import cost_of
from tuner.search.subject import Search
from tuner.session import SearchSession

CLEAR_GAIN = 1.2
"""A smaller gain may be noise, or turn into a loss in the program, where caches are colder."""

_FEWEST_TOP_K, _MOST_TOP_K = 5, 12
_TRIALS_FOR_A_TOP_K_PLACE = 30
"""The more samples a search has taken, the more of its best ones are merely lucky."""
_WITHIN_REACH = 1.25
_BEYOND_LUCK = 3.0
"""A default that is so many times slower than the best config need not take up the race's time."""
_ROUNDS = 16
_SHORTEST_TURN_SECONDS = 0.004


@dataclass(frozen=True)
class Pick:
    """A config for a dispatch, with the figures of the race that chose it if there was one."""

    config: Config
    cost: float | None
    default_cost: float | None
    compile_seconds: float | None
    is_guess: bool = False

    @classmethod
    def default(cls, search: Search) -> "Pick":
        """Keeps IREE's choice."""
        outcome = search.history.default
        cost = outcome.cost if outcome else None
        return cls(DEFAULT, cost, cost, outcome.compile_seconds if outcome else None)


def top_k(search: Search) -> list[Trial]:
    """Lists the fastest few trials, the last race's winner, and the default if it has a chance.

    The list is empty if only IREE's choice works.
    """
    history, default = search.history, search.history.default
    best = cost_of(history.best)
    default_code = default.code_digest if default else None
    others = (
        each
        for each in history.fastest()
        if each.config != DEFAULT and (not default_code or each.outcome.code_digest != default_code)
    )
    count = min(_MOST_TOP_K, max(_FEWEST_TOP_K, len(history.trials) // _TRIALS_FOR_A_TOP_K_PLACE))
    near = [each for each in islice(others, count) if cost_of(each) <= _WITHIN_REACH * best]
    if not near:
        return []
    rivals = (history.trials[each.key] for each in search.rivals if each in history)
    near += [each for each in rivals if cost_of(each) < _BEYOND_LUCK * best]
    if history.confirmed:
        near.append(history.confirmed)
    if default and default.cost and default.cost < _BEYOND_LUCK * best:
        near.append(history.trials[DEFAULT.key])
    return list({each.config.key: each for each in near}.values())


def race_seconds(candidates: Sequence[Trial]) -> float:
    """Gives the time in which a race gets enough rounds."""
    turns = (max(cost_of(each), _SHORTEST_TURN_SECONDS) for each in candidates)
    return _ROUNDS * sum(turns)


def pick_winner(session: SearchSession, search: Search, seconds: float) -> Pick:
    """Races the finalists and stores the verdict. With no time, the search's figures decide."""
    candidates, keep = top_k(search), Pick.default(search)
    if search.history.is_settled and (won := search.history.confirmed) and won.race:
        default_cost = won.race.default_cost or keep.cost
        return Pick(won.config, won.race.cost, default_cost, won.outcome.compile_seconds)
    if not candidates:
        return keep
    if session.target.is_counted:  # Counting again would give the same.
        timings = [Timing(each.outcome.cost, exact=True) for each in candidates]
    elif seconds <= 0:
        return _unraced(candidates[0], keep)
    else:
        configs = [each.config for each in candidates]
        limits = Limits(session.scope.compile_timeout)
        timings = session.executor.race_configs(search.task, configs, seconds, limits)
    timed = [
        (trial, timing) for trial, timing in zip(candidates, timings, strict=True) if timing.cost
    ]
    if not timed:
        return _unraced(candidates[0], keep)
    winner, timing = _judge(timed)
    default_cost = next((each.cost for trial, each in timed if trial.config == DEFAULT), None)
    for trial, each in timed:
        race = Race(trial is winner, each.cost, default_cost)
        session.store.add_race(search.subject, trial.config, race)
    default_cost = default_cost or keep.default_cost
    return Pick(winner.config, timing.cost, default_cost, winner.outcome.compile_seconds)


def pick_for(session: SearchSession, search: DispatchSearch, seconds: float = 0.0) -> Pick:
    """Takes a dispatch's guess while no trial has replaced it."""
    if search.guess:
        return Pick(search.guess, search.guess_cost, None, None, is_guess=True)
    return pick_winner(session, search, seconds if search.can_try else 0.0)


def _unraced(best: Trial, keep: Pick) -> Pick:
    if keep.cost and keep.cost < _WITHIN_REACH * cost_of(best):
        return keep
    return Pick(best.config, best.outcome.cost, keep.cost, best.outcome.compile_seconds)


def _judge(timed: Sequence[tuple[Trial, Timing]]) -> tuple[Trial, Timing]:
    """Of the fastest that clearly beat the default, takes the one that compiles fastest."""
    default = next((each for each in timed if each[0].config == DEFAULT), None)
    if default:
        timed = [each for each in timed if _beats(each, default)] or [default]
    lowest = min(timing.cost or 0.0 for _, timing in timed)
    tied = (each for each in timed if (each[1].cost or 0.0) <= (1 + MARGIN) * lowest)
    return min(tied, key=lambda each: each[0].outcome.compile_seconds or 0.0)


def _beats(other: tuple[Trial, Timing], default: tuple[Trial, Timing]) -> bool:
    """If the race was noisy, a wide gap in both it and the search earns a place in the final."""
    verdict = compare(other[1], default[1])
    if verdict is not Comparison.NOISY:
        return verdict is Comparison.FASTER
    gaps = cost_of(default[0]) / cost_of(other[0]), (default[1].cost or 0) / (other[1].cost or 1)
    return min(gaps) > CLEAR_GAIN
