"""The search's choices, on a real dispatch with made-up costs."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from random import Random

import pytest

from executors.outcome import KILLED, Outcome, Status
from results.records import Subject, Trial
from search_spaces.pipeline import cheap_configs
from search_spaces.space import DEFAULT, Choices, Config
from strategies.registry import generator_digest
from tests.support.tasks import KERNELS, tasks_of
from tuner.options.budget import LoadFactor
from tuner.search.dispatch import DispatchSearch
from tuner.search.history import History, cost_of
from tuner.search.params import DEFAULT_PARAMS
from tuner.search.sampler import MixedSampler, SeededSampler
from tuner.search.variants import ProgramFeatures, variants_for

TIMED_OUT = Outcome(Status.COMPILE_TIMEOUT, compile_seconds=10.0)


@dataclass
class Grid:
    knobs: dict
    strategy: str = "grid"

    def settle(self, wish):
        choices = Choices(wish)
        for name, values in self.knobs.items():
            choices.pick(name, values)
        return Config(self.strategy, choices.made)

    def seeds(self):
        return [self.settle({})]


def explore(space, cost, trials, timeout=math.inf):
    history = History()

    def is_new(config):
        return config not in history

    mixed = MixedSampler(space, history, is_new, Random(0), DEFAULT_PARAMS)
    sampler = SeededSampler(space, mixed, [], is_new, DEFAULT_PARAMS)
    while len(history.trials) < trials and (config := sampler.propose(timeout)):
        assert config not in history
        trial = Trial(config, cost(config.knobs))
        history.add(trial)
        sampler.tell(trial)
    return sampler, history


@pytest.fixture(scope="module")
def task():
    return tasks_of(KERNELS / "matmul_f32_384x512x384.mlir")[0]


def search_of(task, stored=(), timeout=10.0):
    return DispatchSearch(task, Subject.of(task.problem), stored, [], timeout, Random(0))


def test_a_small_space_is_exhausted_without_repeats():
    space = Grid({"a": [1, 2, 4], "b": [False, True], "c": ["x", "y"]})
    sampler, history = explore(space, lambda _: Outcome(Status.OK, cost=1.0), 100)
    assert sampler.exhausted and len(history.trials) == 12


def test_the_search_climbs_past_failures():
    def cost(knobs):
        if knobs["a"] == knobs["b"] > 4:
            return Outcome(Status.COMPILE_ERROR)
        return Outcome(Status.OK, cost=1 + sum(abs(math.log2(v / 4)) for v in knobs.values()))

    _, history = explore(Grid({name: [2**n for n in range(9)] for name in "abcd"}), cost, 100)
    assert cost_of(history.best) <= 2


def test_compiles_that_would_blow_up_are_foreseen():
    def cost(knobs):
        size = knobs["a"] * knobs["b"]
        if size > 1000:
            return TIMED_OUT
        return Outcome(Status.OK, cost=1 / size + knobs["c"] / 1e4, compile_seconds=size / 100)

    def timeouts(timeout):
        space = Grid({name: [2**n for n in range(9)] for name in "abc"})
        _, history = explore(space, cost, 120, timeout)
        return sum(trial.outcome is TIMED_OUT for trial in history.trials.values())

    assert timeouts(10.0) < timeouts(math.inf) / 2


def test_a_default_that_timed_out_is_not_tried_again(task):
    assert search_of(task).propose_baseline() == DEFAULT
    resumed = search_of(task, [Trial(DEFAULT, TIMED_OUT)])
    assert resumed.propose_baseline() == cheap_configs(task.problem)[0]
    assert search_of(task, [Trial(DEFAULT, TIMED_OUT)], timeout=120).propose_baseline() == DEFAULT


def test_a_default_that_was_killed_is_tried_again(task):
    killed = Outcome(Status.COMPILE_ERROR, f"the compiler {KILLED}")
    search = search_of(task, [Trial(DEFAULT, killed)])
    assert not search.needs_config and search.propose_baseline() == DEFAULT


def test_a_duplicate_default_shares_the_fate_of_its_twin():
    wrong = Trial(Config("grid", {}), Outcome(Status.WRONG_RESULT, code_digest="same"))
    history = History([wrong, Trial(DEFAULT, Outcome(Status.DUPLICATE, code_digest="same"))])
    assert history.default.status is Status.WRONG_RESULT


def test_a_space_that_is_far_behind_gets_few_trials(task):
    search, counts = search_of(task), Counter()
    for _ in range(100):
        config = search.propose()
        counts[config.strategy] += 1
        cost = 1.0 if config.strategy == "pipeline" else 2.0
        search.tell(Trial(config, Outcome(Status.OK, cost=cost, compile_seconds=0.5)))
    assert counts["pipeline"] >= 75


def test_a_users_flag_takes_its_choice_out_of_the_search(task):
    features = ProgramFeatures(
        [Subject.of(task.problem).summary], 2, has_constants=True, strict_fp=False
    )
    assert len(variants_for(features, [])) == 3
    assert [each.name for each in variants_for(features, ["--iree-opt-data-tiling=0"])] == [
        "fusion"
    ]


def test_only_a_failure_of_this_generator_is_remembered(task):
    seed = search_of(task).propose_seed()
    failure = Trial(seed, Outcome(Status.COMPILE_ERROR))
    assert search_of(task, [failure]).propose_seed() == seed
    assert search_of(task, [replace(failure, generator=generator_digest())]).propose_seed() != seed


def test_a_spike_of_load_does_not_change_the_pace():
    load = LoadFactor()
    for seconds in [1.0] * 20 + [9.0] * 10:
        load.observe(Outcome(Status.OK, compile_seconds=0.8, wall_seconds=seconds))
    assert load.slowdown == 1


def test_the_pace_follows_the_time_that_trials_hold_their_slots():
    load = LoadFactor()
    for _ in range(5):
        load.observe(Outcome(Status.OK, compile_seconds=0.8, wall_seconds=3.0))
    assert load.slowdown == pytest.approx(3)
