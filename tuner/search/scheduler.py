"""Which dispatch gets the next trial."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from random import Random

from search_spaces.space import Config
from tuner.search.dispatch import DispatchSearch
from tuner.search.history import cost_of
from tuner.search.params import SearchParams
from tuner.search.task_list import TaskList, ranked
from tuner.search.transfer import transfers_in_job
from tuner.search.variants import PLAIN


def next_trials(
    task_lists: Sequence[TaskList],
    progress: float,
    random: Random,
    params: SearchParams,
    *,
    is_compile_bound: bool = False,
) -> Iterator[tuple[DispatchSearch, Config]]:
    """Opens each dispatch with its best seed, then draws them by their present weights.

    Args:
        progress: The share of the search that is over.
        is_compile_bound: Whether compile time is limited, so that quick configs are worth a trial.
    """
    for task_list in task_lists if progress < params.warm_up_share else task_lists[:1]:
        yield from _warm_up(task_list, is_compile_bound)
    weights = _dispatch_weights(task_lists, progress, params)
    searches, sums = list(weights), list(accumulate(weights.values()))
    while weights:
        is_quick = is_compile_bound and random.random() < params.quick_chance
        if is_quick and (found := _quick(task_lists)):
            yield found
            continue
        (search,) = random.choices(searches, cum_weights=sums)
        others = (other for each in task_lists for _, other in each.searches())
        chance = params.transfer_chance / max(1, search.running - 1)  # News comes no faster.
        transfers = transfers_in_job(search, others) if random.random() < chance else ()
        if (
            config := search.propose_guess()
            or search.propose_baseline()
            or search.propose_like(transfers)
            or search.propose()
        ):
            yield search, config
        else:
            del weights[search]
            searches, sums = list(weights), list(accumulate(weights.values()))
    while is_compile_bound and (found := _quick(task_lists)):
        yield found


def _warm_up(
    task_list: TaskList, is_compile_bound: bool
) -> Iterator[tuple[DispatchSearch, Config]]:
    """In a large program, IREE's choice waits until its dispatch is drawn."""
    needs_defaults = task_list.is_small or (is_compile_bound and task_list.variant is PLAIN)
    for search in task_list.estimated_shares:
        while config := search.propose_first() or (needs_defaults and search.propose_baseline()):
            yield search, config


def _quick(task_lists: Sequence[TaskList]) -> tuple[DispatchSearch, Config] | None:
    """Starts with the leading variant's dispatch that could save most compile time for its cost."""

    def saving(calls: int, search: DispatchSearch) -> float:
        best = search.history.best
        return (best.outcome.compile_seconds or 0.0) / (calls * cost_of(best)) if best else 0.0

    for task_list in (*ranked(task_lists)[:1], task_lists[0]):
        for _, search in sorted(task_list.searches(), key=lambda each: -saving(*each)):
            if config := search.propose_quick():
                return search, config
    return None


def _dispatch_weights(
    task_lists: Sequence[TaskList], progress: float, params: SearchParams
) -> dict[DispatchSearch, float]:
    """Weighs each dispatch by its share of the time in the variants that matter, and its gains."""
    weights: dict[DispatchSearch, float] = defaultdict(float)
    for task_list, weight in _variant_weights(task_lists, progress, params).items():
        estimate = task_list.estimate
        for calls, search in task_list.searches():
            if search.is_open:
                share = calls * search.cost / estimate if search.cost and estimate else 1.0
                share *= max(search.room, params.least_room)
                weights[search] += weight * share / (1 + search.history.stale / params.stale_trials)
    return weights


def _variant_weights(
    task_lists: Sequence[TaskList], progress: float, params: SearchParams
) -> dict[TaskList, float]:
    """Weighs variants by how near they are to the leader, more strictly as time passes."""
    order = ranked(task_lists)
    if not order:
        return dict.fromkeys(task_lists, 1.0)
    lead = order[0].estimate or 0.0
    first, last = params.strictness
    strictness = first + (last - first) * progress
    weights = {
        each: math.pow(min(1.0, lead / (each.estimate or lead) if lead else 1.0), strictness)
        for each in (
            task_lists if progress < params.pruning_share else order[: params.kept_variants]
        )
    }
    return {each: weight for each, weight in weights.items() if weight > params.least_weight}
