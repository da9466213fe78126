"""Races, and the test that decides them."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executors.base import Limits, Timing
from executors.bundle import Bundle
from executors.racing import Comparison, compare, timing_of, weighted, wins
from executors.trial import KEPT_BINARIES, TaskCache
from search_spaces.space import DEFAULT
from tests.support.faults import SQUARE, misbehave, ramp, square, task_of
from tests.support.lowering import build
from tuner.targets import resolve_target, target_flags


def simulated(random, rounds, spread, ratio=1.0):
    """Two entrants under a load that drifts, and with spikes of their own."""
    load = np.exp(np.cumsum(random.normal(0, 0.2, rounds)))
    noise = random.lognormal(0, spread, (2, rounds)) * random.choice([1] * 19 + [3], (2, rounds))
    return timing_of(list(load * noise[0])), timing_of(list(load * noise[1] * ratio))


@pytest.mark.parametrize("rounds", [1, 2, 3, 5, 6, 10, 30, 100])
@pytest.mark.parametrize("spread", [0.01, 0.3])
def test_equal_builds_hardly_ever_win(rounds, spread):
    random = np.random.default_rng(rounds)
    assert sum(wins(*simulated(random, rounds, spread)) for _ in range(400)) <= 400 / 20


def test_a_small_gain_shows_under_a_drifting_load():
    random = np.random.default_rng(0)
    assert sum(wins(*simulated(random, 30, 0.02, ratio=1.08)) for _ in range(100)) > 90


def test_a_narrower_margin_lets_a_steady_gain_of_one_percent_win():
    new, old = (Timing(cost, (cost,) * 20) for cost in (0.99, 1.0))
    assert [wins(new, old), wins(new, old, 0.005), wins(old, old, 0.005)] == [False, True, False]


def test_a_tie_is_told_from_noise():
    random = np.random.default_rng(0)
    assert compare(*simulated(random, 30, 0.01)) is Comparison.TIE
    assert compare(*simulated(random, 8, 0.5)) is Comparison.NOISY


def test_a_wide_gap_wins_a_short_race():
    assert wins(timing_of([1.0, 1.1]), timing_of([2.0, 2.1]))


def test_a_candidate_that_ran_beats_one_that_did_not():
    assert wins(timing_of([1.0]), Timing(None))
    assert not wins(Timing(None), Timing(None))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.floats(1e-6, 10), st.floats(1e-6, 10)), min_size=1, max_size=20))
def test_two_candidates_never_beat_each_other(rounds):
    a, b = (timing_of(list(samples)) for samples in zip(*rounds, strict=True))
    assert not (wins(a, b) and wins(b, a))


def test_the_verdict_of_a_very_long_race_is_found():
    assert wins(timing_of([1.0] * 5000), timing_of([2.0] * 5000))


def test_a_race_survives_a_candidate_that_does_not_load(threaded):
    module = build(SQUARE)
    first, broken, second = threaded.race([module, b"junk" * 20, module], "main", [ramp()], 0.5)
    assert broken.cost is None
    assert "does not load" in broken.reason
    assert len(first.samples) == len(second.samples) > 0
    assert min(first.samples) <= first.cost <= max(first.samples)


def test_top_k_are_rebuilt_and_failures_are_dropped(local):
    configs = [square(spin=1_000_000), misbehave("refuse"), square(step=1 << 34), DEFAULT]
    slow, refused, crashed, plain = local.race_configs(task_of(), configs, 1, Limits(60))
    assert "not for me" in refused.reason
    assert "crashed" in crashed.reason
    assert compare(slow, plain) is Comparison.SLOWER


def test_a_short_race_spends_its_turns_on_the_candidates_that_are_close(local):
    task, slow = task_of(), square(spin=100_000_000)
    seconds = 4 * local.try_config(task, slow, Limits(60)).result().cost
    behind, *close = local.race_configs(task, [slow, square(), DEFAULT], seconds, Limits(60))
    assert len(behind.samples) == 1 < len(close[0].samples) == len(close[1].samples)
    assert compare(behind, close[0]) is Comparison.SLOWER


def test_a_finalist_that_was_tried_needs_no_compiler(local):
    task = task_of()
    local.try_config(task, DEFAULT, Limits(60)).result()
    (timing,) = local.race_configs(task, [DEFAULT], 0.1, Limits(compile_timeout=0))
    assert timing.cost


def test_only_the_fastest_binaries_are_kept(tmp_path):
    cache = TaskCache(tmp_path)
    configs = [square(spin=each) for each in range(KEPT_BINARIES + 1)]
    for cost, config in reversed(list(enumerate(configs))):
        cache.code_lock(config, str(cost))
        cache.keep(str(cost), b"code", cost)
    assert [cache.binary(config) for config in configs] == [b"code"] * KEPT_BINARIES + [None]


TIMED = """
import os, sys
import numpy as np
from executors.runtime.harness import RaceHarness
from dispatch_ir.sample import NO_WEIGHTS
harness = RaceHarness("main", [np.ones(4096, "f")], NO_WEIGHTS, int(sys.argv[1]))
harness.enter(0, sys.stdin.buffer.read())
threads = map(int, os.listdir("/proc/self/task"))
print([each == os.getpid() for each in threads if os.sched_getscheduler(each) == os.SCHED_BATCH])
sys.stdout.flush()
os._exit(0)
"""


@pytest.mark.parametrize(("threads", "yielding"), [(1, "[]"), (2, "[True]")])
def test_only_the_caller_of_a_pool_gives_way_when_it_wakes(threads, yielding):
    command = [sys.executable, "-c", TIMED, str(threads)]
    ended = subprocess.run(command, input=build(SQUARE), capture_output=True, check=True)
    assert ended.stdout.decode().strip() == yielding


COUNTING = """
util.global private mutable @calls = 0 : i32
func.func @main() -> i32 {
  %calls = util.global.load @calls : i32
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %is_first = arith.cmpi eq, %calls, %zero : i32
  cf.assert %is_first, "called twice"
  util.global.store %one, @calls : i32
  return %calls : i32
}
"""


def test_a_program_with_state_is_raced_from_a_fresh_one(local):
    flags = target_flags(resolve_target("host", 1))
    module = local.compile(COUNTING.encode(), flags, None, 60).result().output
    fresh, used = local.race([Bundle(module, keeps_state=True), module], "main", [], 0.2)
    assert fresh.cost and "called twice" in used.reason


def test_the_timings_of_several_calls_add_up_by_their_weights():
    slow, quick = timing_of([10.0, 12.0]), timing_of([1.0, 1.0, 2.0, 2.0])
    total = weighted([slow, quick], [1, 4])
    assert (total.cost, total.samples) == (17, (14, 20))
    assert weighted([slow, Timing(None, reason="failed")], [1, 4]).reason == "failed"
