"""The search's choices, on a real dispatch with made-up costs."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from random import Random

import optuna
import pytest

from executors.outcome import KILLED, Outcome, Status
from results.records import Subject, Trial
from search_spaces.pipeline import cheap_configs
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT, Choices, Config, draw
from strategies.registry import generator_digest
from tests.support.tasks import KERNELS, tasks_of
from tuner.options.budget import LoadFactor
from tuner.options.settings import SAMPLERS
from tuner.search.dispatch import DispatchSearch
from tuner.search.history import History, cost_of
from tuner.search.params import DEFAULT_PARAMS
from tuner.search.sampler import OptunaSampler, SeededSampler
from tuner.search.study import SpaceStudy, chosen_sampler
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


def explore(space, cost, trials, **params):
    history = History()

    def is_new(config):
        return config not in history

    asking = OptunaSampler(
        space,
        history,
        is_new,
        Random(0),
        replace(DEFAULT_PARAMS, study_burst_seconds=math.inf, **params),
    )
    sampler = SeededSampler(space, asking, [], is_new, DEFAULT_PARAMS)
    while len(history.trials) < trials and (config := sampler.propose()):
        assert config not in history
        trial = Trial(config, cost(config.knobs))
        history.add(trial)
        sampler.tell(trial)
    return sampler, history


def study_of(space, trials, **changes):
    params = replace(DEFAULT_PARAMS, **changes)
    return SpaceStudy(space, trials, chosen_sampler(params, 0), params)


@pytest.fixture(scope="module")
def task():
    return tasks_of(KERNELS / "matmul_f32_384x512x384.mlir")[0]


def search_of(task, stored=(), timeout=10.0):
    return DispatchSearch(task, Subject.of(task.problem), stored, [], timeout, Random(0))


@pytest.mark.parametrize("choice", [*SAMPLERS, optuna.samplers.TPESampler(n_startup_trials=2)])
@pytest.mark.parametrize("is_bound", [False, True])
def test_a_small_space_is_exhausted_without_repeats(choice, is_bound):
    space = Grid({"a": [1, 2, 4], "b": [False, True], "c": ["x", "y"]})
    fine = Outcome(Status.OK, cost=1.0, compile_seconds=0.5)
    sampler, history = explore(
        space, lambda _: fine, 100, sampler=choice, weighs_compile_time=is_bound
    )
    assert sampler.exhausted and len(history.trials) == 12


def test_the_search_climbs_past_failures():
    def cost(knobs):
        if knobs["a"] == knobs["b"] > 4:
            return Outcome(Status.COMPILE_ERROR)
        return Outcome(Status.OK, cost=1 + sum(abs(math.log2(v / 4)) for v in knobs.values()))

    _, history = explore(Grid({name: [2**n for n in range(9)] for name in "abcd"}), cost, 100)
    assert cost_of(history.best) <= 2


def test_time_outs_are_constraints_that_the_search_keeps_clear_of():
    def cost(knobs):
        is_huge = knobs["a"] > 16
        return TIMED_OUT if is_huge else Outcome(Status.OK, cost=knobs["b"] + knobs["c"])

    space, random = Grid({name: [2**n for n in range(9)] for name in "abc"}), Random(0)
    trials = [Trial(each, cost(each.knobs)) for each in (draw(space, random) for _ in range(60))]
    study, too_large = study_of(space, trials), 0
    for _ in range(30):
        asked, config = study.ask()
        study.tell(asked, Trial(config, cost(config.knobs)))
        too_large += config.knobs["a"] > 16
    assert too_large <= 4  # Chance would give 13.


def test_nsga2_breeds_from_trials_that_it_did_not_ask_for():
    space, random = Grid({name: list(range(1, 101)) for name in "abcd"}), Random(0)
    configs = (space.settle({name: random.randint(1, 5) for name in "abcd"}) for _ in range(12))
    trials = [Trial(each, Outcome(Status.OK, cost=random.uniform(1, 2))) for each in configs]
    study = study_of(space, trials, sampler="nsga2")
    values = [value for _ in range(10) for value in study.ask()[1].knobs.values()]
    assert sum(value <= 5 for value in values) >= 20  # Chance would give 2.


def test_a_step_moves_a_few_knobs_of_a_leader_to_near_values():
    space = Grid({f"k{n}": list(range(1, 101)) for n in range(30)})
    _, history = explore(space, lambda knobs: Outcome(Status.OK, cost=1.0), 12, step_chance=1.0)
    configs = [list(each.config.knobs.values()) for each in history.trials.values()]
    for at, config in enumerate(configs[1:], 1):
        moves = (
            [a - b for a, b in zip(config, old, strict=True) if a != b] for old in configs[:at]
        )
        assert any(len(each) <= 3 and max(map(abs, each)) <= 2 for each in moves)


def test_optuna_is_asked_only_for_the_knobs_that_a_config_has(task):
    space = spaces_for(task.problem)[0]
    study = study_of(space, [], sampler="random")
    for asked, config in (study.ask() for _ in range(20)):
        assert asked.params.keys() == config.knobs.keys() < space.knobs.keys()


def test_a_trial_of_another_job_is_not_repeated_and_not_taken_as_checked(task):
    seed = search_of(task).propose_seed()
    theirs = Trial(seed, Outcome(Status.OK, cost=1.0), generator=generator_digest())
    search = search_of(task)
    assert search.adopt(theirs) and not search.adopt(theirs)
    assert search.cost == 1.0 and not search.checked and search.propose_seed() != seed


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
    features = ProgramFeatures([Subject.of(task.problem).summary], 2, strict_fp=False)
    assert len(variants_for(features, [])) == 2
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
