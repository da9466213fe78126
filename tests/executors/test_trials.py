"""Every way in which a trial can end."""

import time
from concurrent.futures import wait
from dataclasses import replace

import numpy as np
import pytest

from dispatch_ir.sample import Sample
from executors import builder as candidate
from executors.base import Limits
from executors.outcome import Status
from search_spaces.space import DEFAULT, Config
from tests.support.faults import (
    ADD_IN_PLACE,
    ENDLESS,
    LENGTH,
    SQUARE,
    misbehave,
    ramp,
    square,
    task_of,
)

PATIENT = Limits(compile_timeout=60)


def outcome_of(executor, config, task=None, limits=PATIENT):
    return executor.try_config(task or task_of(), config, limits).result()


@pytest.mark.parametrize("executor", ["local", "threaded"])
def test_a_right_config_is_timed_and_measured(executor, request):
    outcome = outcome_of(request.getfixturevalue(executor), square())
    assert outcome.status is Status.OK, outcome.reason
    assert min(outcome.cost, outcome.compile_seconds, outcome.code_bytes) > 0
    assert outcome.noise >= 0


def test_twins_are_timed_once_even_when_they_run_together(local):
    task = task_of()
    futures = [local.try_config(task, square(idle_knob=each), PATIENT) for each in range(2)]
    first, second = (future.result() for future in futures)
    assert {first.status, second.status} == {Status.OK, Status.DUPLICATE}
    assert (first.cost, first.code_digest) == (second.cost, second.code_digest)

    resumed = task_of()
    local.remember(resumed, {first.code_digest: 0.25})
    outcome = outcome_of(local, square(), resumed)
    assert (outcome.status, outcome.cost) == (Status.DUPLICATE, 0.25)


@pytest.mark.parametrize(("executor", "length"), [("local", 1 << 22), ("threaded", LENGTH)])
def test_an_unwritten_element_is_wrong_although_it_should_be_zero(executor, length, request):
    task = task_of(SQUARE.replace(str(LENGTH), str(length)), ramp(length))
    outcome = outcome_of(request.getfixturevalue(executor), square(dropped=1), task)
    assert (outcome.status, outcome.cost) == (Status.WRONG_RESULT, None)


def test_every_sample_is_checked(local):
    config = square(signed=True)
    assert outcome_of(local, config, task_of(SQUARE, ramp(), ramp())).status is Status.OK
    assert outcome_of(local, config, task_of(SQUARE, ramp(), -ramp())).status is Status.WRONG_RESULT


def test_a_read_write_binding_starts_afresh_for_each_check(local):
    outcome = outcome_of(local, DEFAULT, task_of(ADD_IN_PLACE))
    assert outcome.status is Status.OK, outcome.reason


def test_a_spec_that_matches_nothing_is_a_compile_error(local):
    task = replace(task_of(), site=task_of(SQUARE.replace("mulf", "addf")).site)
    outcome = outcome_of(local, square(), task)
    assert outcome.status is Status.COMPILE_ERROR
    assert "did not match" in outcome.reason
    assert outcome.compile_seconds > 0


@pytest.mark.parametrize(
    ("config", "status", "words"),
    [
        (misbehave("refuse"), Status.COMPILE_ERROR, "this shape is not for me"),
        (misbehave("crash"), Status.COMPILE_ERROR, "crashed"),
        (misbehave("hoard"), Status.COMPILE_ERROR, "out of memory"),
        (misbehave("bad_pass"), Status.COMPILE_ERROR, "no-such-pass"),
        (Config("unheard_of", {}), Status.COMPILE_ERROR, "unheard_of"),
        (square(step=1 << 34), Status.RUN_ERROR, "Segmentation fault"),
        (square(local_floats=1 << 22), Status.RUN_ERROR, "local-task"),
    ],
)
def test_a_failure_is_one_outcome_with_one_line(local, config, status, words):
    outcome = outcome_of(local, config)
    assert outcome.status is status, outcome.reason
    assert words in outcome.reason
    assert "\n" not in outcome.reason


def test_a_crash_is_not_blamed_on_the_next_candidate(local):
    task = task_of()
    wait([local.try_config(task, square(step=2 + each), PATIENT) for each in range(2)])
    assert outcome_of(local, square(), task).status is Status.OK


def test_a_strategy_that_hangs_is_stopped(local, monkeypatch):
    monkeypatch.setattr(candidate, "_MLIR_TIMEOUT", 1)
    outcome = outcome_of(local, misbehave("hang"), limits=Limits(compile_timeout=1))
    assert outcome.status is Status.COMPILE_TIMEOUT


def test_a_slow_compile_is_stopped(local):
    outcome = outcome_of(local, DEFAULT, limits=Limits(compile_timeout=0.01))
    assert outcome.status is Status.COMPILE_TIMEOUT
    assert outcome.compile_seconds is not None


def test_a_hopeless_run_is_killed(local):
    outcome = outcome_of(local, ENDLESS, limits=replace(PATIENT, best_cost=1e-5))
    assert outcome.status is Status.RUN_TIMEOUT


def test_a_cost_is_the_ratio_to_an_earlier_binary_times_the_cost_of_that(local):
    task = task_of()
    outcome_of(local, square(spin=100), task)
    cache = local._cache(task)
    cache.pacer = cache.pacer[0], 5e-3
    assert 5e-4 < outcome_of(local, square(spin=101), task).cost < 5e-2


def test_a_clear_loser_gets_a_cost_but_no_statistics(local):
    outcome = outcome_of(local, square(spin=100_000), limits=replace(PATIENT, best_cost=1e-9))
    assert (outcome.status, outcome.noise) == (Status.OK, None)
    assert outcome.cost > 0


def test_nothing_is_ok_without_a_reference(local):
    task = replace(task_of(), samples=(Sample((), (np.zeros(3, np.float32), None)),))
    outcome = outcome_of(local, DEFAULT, task)
    assert outcome.status is Status.RUN_ERROR
    assert "no reference" in outcome.reason


def test_a_running_trial_can_be_cancelled(local):
    future = local.try_config(task_of(), ENDLESS, PATIENT)
    assert not wait([future], timeout=1).done and future.cancel()
    assert wait([future], timeout=30).done


def test_cancelling_reports_no_failure_and_leaves_the_executor_usable(local):
    task = task_of()
    futures = [local.try_config(task, ENDLESS, PATIENT) for _ in range(local.slots + 2)]
    wait(futures, timeout=1)
    local.cancel()
    assert all(future.cancelled() for future in futures)
    assert not wait(futures, timeout=30).not_done
    assert outcome_of(local, DEFAULT, task).status is Status.OK


def test_a_wait_in_the_queue_is_no_part_of_the_wall_time_of_a_trial(local):
    task, start = task_of(), time.monotonic()
    futures = [local.try_config(task, DEFAULT, Limits(60)) for _ in range(4 * local.slots)]
    held = sum(each.result().wall_seconds for each in futures)
    assert 0 < held <= local.slots * (time.monotonic() - start)
