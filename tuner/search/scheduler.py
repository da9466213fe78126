"""Which dispatch gets the next trial."""

import math
from collections import defaultdict
from collections.abc import Sequence
from random import Random

from search_spaces.space import Config
from tuner.search.dispatch import DispatchSearch
from tuner.search.history import cost_of
from tuner.search.params import SearchParams
from tuner.search.task_list import TaskList, ranked
from tuner.search.transfer import transfers_in_job
from tuner.search.variants import PLAIN


def next_trial(
    task_lists: Sequence[TaskList],
    progress: float,
    random: Random,
    params: SearchParams,
    *,
    is_compile_bound: bool = False,
) -> tuple[DispatchSearch, Config] | None:
    """Opens each dispatch with its best seed, then draws one by its weight.

    Args:
        progress: The share of the search that is over.
        is_compile_bound: Whether compile time is limited, so that quick configs are worth a trial.
    """
    for task_list in task_lists if progress < params.warm_up_share else task_lists[:1]:
        if found := _warm_up(task_list, is_compile_bound):
            return found
    weights = _dispatch_weights(task_lists, progress, params)
    if is_compile_bound and random.random() < params.quick_chance and (found := _quick(task_lists)):
        return found
    while weights:
        (search,) = random.choices(list(weights), list(weights.values()))
        others = (other for each in task_lists for _, other in each.searches())
        transfers = (
            transfers_in_job(search, others) if random.random() < params.transfer_chance else ()
        )
        if (
            config := search.propose_guess()
            or search.propose_baseline()
            or search.propose_like(transfers)
            or search.propose()
        ):
            return search, config
        del weights[search]
    return _quick(task_lists) if is_compile_bound else None


def _warm_up(task_list: TaskList, is_compile_bound: bool) -> tuple[DispatchSearch, Config] | None:
    """In a large program, IREE's choice waits until its dispatch is drawn."""
    needs_defaults = task_list.is_small or (is_compile_bound and task_list.variant is PLAIN)
    for search in task_list.estimated_shares:
        if config := search.propose_first() or (needs_defaults and search.propose_baseline()):
            return search, config
    return None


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
        each: math.pow(min(1.0, lead / (each.estimate or lead)), strictness)
        for each in (
            task_lists if progress < params.pruning_share else order[: params.kept_variants]
        )
    }
    return {each: weight for each, weight in weights.items() if weight > params.least_weight}
