"""The executor's contract, on two worker nodes."""

from concurrent.futures import wait

import pytest

from executors.base import Limits
from executors.outcome import Status
from executors.processes.machine import physical_cores, usable_cores
from search_spaces.space import DEFAULT
from tests.support.children import descendants
from tests.support.clusters import wait_for_slots
from tests.support.faults import ENDLESS, FLAGS, SQUARE, ramp, square, task_of
from tuner.job.start import open_executor
from tuner.options.budget import Budget
from tuner.targets import resolve_target

pytestmark = pytest.mark.slow

LIMITS = Limits(compile_timeout=120)


@pytest.fixture(scope="module")
def executor(cluster, workers):
    with open_executor(resolve_target("host", 1), cluster.address, Budget(300), print) as opened:
        wait_for_slots(opened, 2)
        yield opened


def actors(cluster):
    return descendants("ray::WorkerActor", cluster.process.pid)


def test_trials_are_checked_and_twins_are_found_across_nodes(executor):
    task = task_of()
    configs = [square(), square(dropped=0), square(dropped=1), square(step=1)]
    futures = [executor.try_config(task, config, LIMITS) for config in configs]
    outcomes = [future.result() for future in futures]
    assert outcomes.pop(2).status is Status.WRONG_RESULT
    assert sorted(each.status for each in outcomes) == [*[Status.DUPLICATE] * 2, Status.OK]

    timings = executor.race_configs(task, [DEFAULT, square()], 0.2, LIMITS)
    assert all(timing.cost for timing in timings)


def test_nodes_on_one_machine_use_different_cores(cluster, executor):
    first, second = (
        {core for child in actor.children() for core in child.cpu_affinity()}
        for actor in actors(cluster)
    )
    assert len(first) == len(second) == 1 and first != second


def test_a_core_is_free_again_once_ray_has_forgotten_its_holder(executor, tmp_path, monkeypatch):
    from ray.experimental import internal_kv

    from executors.cluster import core_claims

    (boot := tmp_path / "boot").write_text("another-machine")
    monkeypatch.setattr(core_claims, "_BOOT", boot)
    for core in physical_cores():
        internal_kv._internal_kv_put(f"lowering-tuner/another-machine/{core}/".encode(), b"f" * 56)
    assert core_claims.claim_cores(1) == core_claims.claim_cores(1) == usable_cores()[:1]


def test_a_whole_program_is_built_run_and_raced(executor):
    module = executor.compile(SQUARE.encode(), FLAGS, None, 120).result().output
    (output,) = executor.run(module, "main", [ramp()], 60).result().outputs
    assert (output == ramp() ** 2).all()
    assert [bool(t.cost) for t in executor.race([module, b"?"], "main", [ramp()], 0.2)] == [1, 0]


def test_work_that_is_given_up_frees_its_slot(executor):
    task = task_of()
    late = executor.try_config(task, ENDLESS, LIMITS)
    others = [executor.try_config(task_of(), ENDLESS, LIMITS) for _ in range(3)]
    assert not wait([late], 1).done and late.cancel()
    assert wait([late], 30).done
    executor.cancel()
    assert not wait(others, 30).not_done and all(each.cancelled() for each in others)
    assert executor.try_config(task, square(), LIMITS).result(50).status is Status.OK


def test_a_second_job_gets_its_turn_and_keeps_to_its_cores(cluster, executor):
    host = resolve_target("host", 1)
    queued = [executor.try_config(task_of(), square(), LIMITS) for _ in range(12)]
    with open_executor(host, cluster.address, Budget(300), print, cores=1) as second:
        assert second.try_config(task_of(), square(), LIMITS).result(100).status is Status.OK
        assert second.slots == 1 and len(actors(cluster)) == 2
    assert queued[-1].result(100).status is Status.OK
    executor.cancel()


def test_the_trials_of_a_killed_worker_run_again(cluster, executor):
    futures = [executor.try_config(task_of(), square(), LIMITS) for _ in range(4)]
    futures[0].result()
    actors(cluster)[0].kill()
    assert [future.result(120).status for future in futures] == [Status.OK] * 4


def test_a_node_that_joins_takes_the_place_of_a_lost_one(cluster, workers, executor):
    cluster.kill_node(workers.pop())
    wait_for_slots(executor, 1)
    workers.append(cluster.add_node())
    wait_for_slots(executor, 2)
