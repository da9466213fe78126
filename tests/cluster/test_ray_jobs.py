"""Whole jobs on a cluster that loses nodes, gains nodes, or cannot serve them."""

import json
import os
import signal
import socket
import subprocess
from dataclasses import replace

import psutil
import pytest

import tuner
from executors.base import Limits
from executors.cluster.connection import connect
from executors.outcome import Status
from executors.processes.machine import usable_cores
from tests.support.children import assert_all_end, descendants, until
from tests.support.clusters import wait_for_slots
from tests.support.commands import (
    NO_DATA_TILING,
    TUNE_PLAIN,
    TUNER,
    job_under_way,
    run_tuner,
    stored_configs,
    tuner_json,
)
from tests.support.custom_kernels import doubling
from tests.support.faults import square, task_of
from tuner.job.start import open_executor, requirements_for
from tuner.options.budget import Budget
from tuner.targets import resolve_target

pytestmark = pytest.mark.slow


def test_a_job_that_loses_a_node_ends_with_all_its_trials(cluster, workers, folder):
    with job_under_way(folder, "--ray", cluster.address, "--trials=7") as job:
        cluster.kill_node(workers.pop())
        assert len(stored_configs(folder)) < 7
        printed, _ = job.communicate(timeout=300)
    workers.append(cluster.add_node())
    counts = json.loads(printed)["targets"]["host"]["trials"]
    assert sum(counts.values()) == len(set(stored_configs(folder))) == 7
    assert counts["run_error"] == 0


def test_a_killed_driver_frees_the_cluster_and_resumes(cluster, workers, folder):
    with job_under_way(folder, "--ray", cluster.address):
        actors = descendants("ray::WorkerActor", cluster.process.pid)
        children = [child for each in actors for child in each.children(recursive=True)]
    assert_all_end([*actors, *children])

    before = stored_configs(folder)
    tuner_json(folder, *TUNE_PLAIN, "--ray", cluster.address, "--trials", 2)
    after = stored_configs(folder)
    assert after[: len(before)] == before and len(set(after)) == len(before) + 2


def test_nodes_that_cannot_serve_are_refused_each_with_its_reason(cluster, workers, tmp_path):
    (info := tmp_path / "iree_base_compiler-3.0.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: iree-base-compiler\nVersion: 3.0.0\n")
    outdated = cluster.add_node(PYTHONPATH=str(tmp_path))
    host = resolve_target("host", 1)
    foreign = replace(host, name="board", cpu="other", features=("unheard-of",))
    with (
        pytest.raises(tuner.TunerError) as refusal,
        open_executor(foreign, cluster.address, Budget(300), print),
    ):
        pass
    cluster.kill_node(outdated)
    message = str(refusal.value)
    assert "can serve target board" in message and message.count("is timed on other") == 2
    assert f"({outdated[:8]}): it has iree-base-compiler 3.0.0 and the driver has" in message


@pytest.mark.parametrize("differs_in", ["unsupported", "part"])
def test_a_node_of_another_kind_compiles_for_the_one_that_measures(cluster, workers, differs_in):
    # Ray reads the cluster's private settings when it is first imported.
    from executors.cluster.executor import RayExecutor

    first_core = usable_cores()[0]

    def kind(*_):
        return "its CPU is another" if first_core in os.sched_getaffinity(0) else ""

    requirements = replace(requirements_for(resolve_target("host", 1)), **{differs_in: kind})
    warnings, task = [], task_of()
    with connect(cluster.address), RayExecutor(requirements, warnings.append, 120) as executor:
        wait_for_slots(executor, 2)
        outcome = executor.try_config(task, square(), Limits(120)).result()
        wrong = executor.try_config(task, square(dropped=1), Limits(120)).result()
        until(lambda: warnings)
    assert (outcome.status, wrong.status) == (Status.OK, Status.WRONG_RESULT)
    assert outcome.compile_seconds and any("only compiles" in each for each in warnings)


def test_a_private_cluster_tunes_and_leaves_nothing_running(folder):
    with job_under_way(folder, "--ray", "local", "--trials=3") as job:
        children = psutil.Process(job.pid).children(recursive=True)
        printed, _ = job.communicate(timeout=300)
    assert sum(json.loads(printed)["targets"]["host"]["trials"].values()) == 3
    assert_all_end(children)


def test_an_address_without_a_cluster_is_refused(folder):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        ended = run_tuner(folder, *TUNE_PLAIN, "--ray", f"127.0.0.1:{unused.getsockname()[1]}")
    assert ended.returncode == 1 and "no Ray cluster answers" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_a_client_address_is_refused_with_what_to_do(folder):
    with pytest.raises(tuner.InputError, match="--ray auto"):
        tuner.tune(folder / "plain.mlir", ray="ray://127.0.0.1:1", db=folder / "tuning.db")


def test_ctrl_c_reaches_every_step_of_a_job_file_once(cluster, workers, folder):
    jobs = "".join(f'[[jobs]]\nprogram = "plain.mlir"\nname = "{name}"\n' for name in "ab")
    defaults = f'[defaults]\nthreads = 1\nbudget = "20m"\ncompile_flags = ["{NO_DATA_TILING}"]\n'
    (folder / "job.toml").write_text(f"version = 1\n{defaults}{jobs}")
    command = [*TUNER, "run", "job.toml", f"--ray={cluster.address}", "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as job:
        try:
            until(lambda: len(list(folder.glob("tuned/*/host/spec.mlir"))) == 2, 200)
            job.send_signal(signal.SIGINT)
            printed = json.loads(job.communicate(timeout=200)[0])
        finally:
            job.kill()
    assert job.returncode == 130 and printed["interrupted"]
    assert [list(each["targets"]) for each in printed["jobs"].values()] == [["host"]] * 2


def test_a_custom_kernel_is_tuned_on_the_nodes(cluster, workers, tmp_path):
    kernel = doubling(("skips_last", "right"), packages=["numpy"])
    places = {"db": tmp_path / "tuning.db", "out": tmp_path}
    result = tuner.tune(kernel, threads=1, ray=cluster.address, **places).targets["host"]
    assert (result.trials["ok"], result.trials["wrong_result"]) == (2, 1)
    assert result.dispatches[0].config.knobs == {"way": "right"}
