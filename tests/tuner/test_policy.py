"""The scheduler, the time planner and transfer, on real dispatches with made-up costs."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice
from random import Random

import pytest

from dispatch_ir.target import Target
from executors.local import LocalExecutor
from executors.outcome import Outcome, Status
from results.records import Subject, Trial
from search_spaces.space import DEFAULT
from tests.support.tasks import KERNELS
from tuner.frontend.listing import list_source
from tuner.options.budget import Budget, LoadFactor
from tuner.options.settings import ProgramOptions, SearchOptions
from tuner.search.dispatch import DispatchSearch
from tuner.search.params import DEFAULT_PARAMS
from tuner.search.scheduler import next_trials
from tuner.search.task_list import TaskList, WeightedTask
from tuner.search.transfer import transfers_in_job
from tuner.search.variants import DATA_TILED, PLAIN
from tuner.selection.candidate import Candidate
from tuner.selection.compile_budget import BuildTimeModel
from tuner.selection.planner import TimePlanner
from tuner.selection.winners import Pick
from tuner.targets import resolve_target, target_flags
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import prepare_tasks

DRAWING = replace(DEFAULT_PARAMS, study_attempts=0, transfer_chance=0.0)


@dataclass
class Job:
    target: Target
    budget: Budget = field(default_factory=lambda: Budget(600))
    scope: SearchOptions = field(default_factory=lambda: SearchOptions(10))
    load: LoadFactor = field(default_factory=LoadFactor)
    interrupted: bool = False
    slots: int = 2


@pytest.fixture(scope="module")
def extracted():
    """Three matmuls of one shape."""
    target, path = resolve_target("host", 1), KERNELS / "same_shape_different_epilogues.mlir"
    with LocalExecutor() as executor:
        listing = list_source(ProgramOptions(path), target_flags(target), executor)
        return listing, prepare_tasks(listing, choose_arguments(listing), target, executor)


def task_list_of(extracted, calls=(1, 1, 1), variant=PLAIN):
    listing, tasks = extracted
    members = []
    for found, count in zip(tasks, calls, strict=True):
        subject = Subject.of(found.task.problem)
        search = DispatchSearch(found.task, subject, [], [], 10, Random(0), params=DRAWING)
        members.append(WeightedTask(found.entry, count, search))
    return TaskList(variant, listing, tuple(members))


def tell(search, config, cost, compile_seconds=0.5):
    outcome = Outcome(Status.OK, cost=cost, compile_seconds=compile_seconds)
    search.tell(Trial(config, outcome))


def measured(task_list, cost, compile_seconds=0.5):
    for _, search in task_list.searches():
        tell(search, search.propose_seed(), cost, compile_seconds)
    return task_list


def schedule(task_lists, costs, progress, trials):
    random, chosen = Random(0), []
    for _ in range(trials):
        search, config = next(next_trials(task_lists, progress, random, DRAWING))
        owner = next(t for t in task_lists if any(s is search for _, s in t.searches()))
        tell(search, config, costs[task_lists.index(owner)])
        chosen.append((owner, search, config))
    return chosen


def test_the_hottest_dispatch_goes_first_and_gets_most_trials(extracted):
    task_list = task_list_of(extracted, calls=(1, 50, 1))
    hot = task_list.members[1].search
    chosen = schedule([task_list], [1.0], 0.0, 40)
    assert chosen[0][1] is hot and chosen[0][2] != DEFAULT
    assert {search for _, search, _ in chosen[:6]} == {s for _, s in task_list.searches()}
    assert Counter(search for _, search, _ in chosen[6:])[hot] >= 27


def test_guesses_that_have_not_been_timed_are_tried(extracted):
    task_list = task_list_of(extracted)
    for _, search in task_list.searches():
        search.take_guess()
    assert len(list(islice(next_trials([task_list], 0.9, Random(0), DRAWING), 20))) == 20


def test_a_variant_that_is_far_behind_is_pruned(extracted):
    fast = measured(task_list_of(extracted), 1.0)
    slow = measured(task_list_of(extracted, variant=DATA_TILED), 2.0)
    assert {owner for owner, _, _ in schedule([fast, slow], [1.0, 2.0], 0.9, 20)} == {fast}


def test_only_a_searched_dispatch_passes_its_best_config_on(extracted):
    first, second, _ = searches = [search for _, search in task_list_of(extracted).searches()]
    for cost in (4.0, 1.0, 3.0, 2.0):
        assert transfers_in_job(second, searches) == []
        tell(first, first.propose_seed(), cost)
    assert transfers_in_job(second, searches) == [first.history.best.config]


def test_the_planner_leaves_more_time_for_slow_builds_and_under_load(extracted):
    def needed(compile_seconds, slowdown):
        task_list = measured(task_list_of(extracted), 1e-3, compile_seconds)
        job = Job(resolve_target("host", 1), Budget(30))
        for _ in range(5):
            job.load.observe(Outcome(Status.OK, compile_seconds=0.8, wall_seconds=slowdown))
        return TimePlanner(job, [task_list], lambda _: []).seconds_needed()

    assert 3 * 2 < needed(2, 1) < needed(2, 3) and needed(2, 1) < needed(8, 1)


def test_a_close_second_is_built_only_if_that_is_cheap(extracted):
    first = measured(task_list_of(extracted), 1.0)
    second = measured(task_list_of(extracted, variant=DATA_TILED), 1.1)

    def leaders(seconds):
        job = Job(resolve_target("host", 1), Budget(seconds))
        return TimePlanner(job, [first, second], lambda _: []).leaders()

    assert leaders(600) == [first, second] and leaders(10) == [first]


def test_a_compile_budget_takes_the_speed_of_cold_dispatches_first(extracted):
    task_list = measured(task_list_of(extracted, calls=(1, 50, 1)), 1.0, compile_seconds=4.0)
    fastest = {s: Pick(s.history.best.config, 1.0, None, 4.0) for _, s in task_list.searches()}
    for _, search in task_list.searches():
        tell(search, search.propose_seed(), 2.0, compile_seconds=1.0)
    model, candidate = BuildTimeModel(task_list), Candidate(task_list, fastest)
    model.calibrate(candidate, 12.0)
    assert model.seconds(candidate) == pytest.approx(12.0)
    fitted = model.fitted(candidate, 6.0)
    assert model.seconds(fitted) <= 6.0
    assert [fitted.pick(search).cost for _, search in task_list.searches()] == [2.0, 1.0, 2.0]
