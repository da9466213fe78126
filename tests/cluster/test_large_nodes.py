"""Work that travels in batches, to nodes of many simulated cores."""

from concurrent.futures import wait

import pytest

from executors.base import Limits
from executors.cluster.connection import connect
from search_spaces.space import DEFAULT
from tests.support.clusters import wait_for_slots
from tests.support.faults import task_of
from tuner.job.start import open_executor
from tuner.options.budget import Budget
from tuner.targets import resolve_target

pytestmark = pytest.mark.slow


def test_every_trial_gets_its_own_result_though_some_are_cancelled_and_a_lease_ends(cluster):
    from benchmarks.simulated_nodes import simulated_nodes

    task, host = task_of(), resolve_target("host", 1)
    with (
        connect(cluster.address),
        simulated_nodes(2, 48, 0.2, {task.site.name: 1.0}) as actors,
        open_executor(host, cluster.address, Budget(300), print) as executor,
    ):
        wait_for_slots(executor, 96)
        futures = [executor.try_config(task, DEFAULT, Limits()) for _ in range(900)]
        futures[0].result(60)
        cancelled = {each for each in futures[::3] if each.cancel()}
        actors[0].release.remote(executor._pool.requirements.job)
        assert not wait(futures, 60).not_done
    digests = {each.result().code_digest for each in futures if each not in cancelled}
    assert cancelled and len(digests) == len(futures) - len(cancelled)
