"""Job files on a cluster that is started as the manual says, with a network between its nodes."""

import contextlib
import json
import shutil
import subprocess

import numpy as np
import onnxruntime
import psutil
import pytest

import tuner
from benchmarks.namespaces import namespaced_cluster
from executors.processes.machine import usable_cores
from tests.support.approximated import samples, write_block
from tests.support.children import until
from tests.support.commands import NO_DATA_TILING, PLAIN_MATMUL, TUNER
from tests.support.tools import missing_tool

pytestmark = pytest.mark.slow

JOBS = f"""version = 1
[defaults]
threads = 1
trials = 4
budget = "10m"
compile_flags = ["{NO_DATA_TILING}"]
[[jobs]]
program = "plain.mlir"
targets = ["host", "rv64v"]
[[jobs]]
program = "missing.mlir"
"""


@pytest.fixture
def cluster():
    for tool in ("ip", "unshare", "qemu-riscv64"):
        if not shutil.which(tool):
            missing_tool(tool)
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    if len(usable_cores()) < 2:
        pytest.skip("two workers need two cores")
    with namespaced_cluster() as started:
        yield started


def pinned_cores(node):
    """Gives the cores that the children of a node's actor may use."""
    cores = set()
    for pid in subprocess.check_output(["ip", "netns", "pids", node], text=True).split():
        with contextlib.suppress(psutil.Error):
            if "executors.processes.forkserver" in (process := psutil.Process(int(pid))).cmdline():
                cores.update(process.cpu_affinity())
    return cores


def test_two_jobs_share_a_cluster_that_starts_with_no_worker(cluster, tmp_path, postgres_url):
    (tmp_path / "plain.mlir").write_text(PLAIN_MATMUL)
    (tmp_path / "job.toml").write_text(JOBS)
    shared = (f"--ray={cluster.address}", f"--db={postgres_url}", "--json")
    alone = ("tune", "plain.mlir", "--threads=1", "--trials=4", f"--compile-flag={NO_DATA_TILING}")
    options = {"cwd": tmp_path, "env": cluster.environment, "stdout": subprocess.PIPE}
    file_job = subprocess.Popen(cluster.on_head(*TUNER, "run", "job.toml", *shared), **options)
    lone_job = subprocess.Popen(cluster.on_head(*TUNER, *alone, *shared), **options)

    workers = [cluster.add_worker(), cluster.add_worker()]

    until(lambda: all(map(pinned_cores, workers)), 120)
    assert not set.intersection(*map(pinned_cores, workers))
    jobs = json.loads(file_job.communicate(timeout=400)[0])["jobs"]
    assert list(jobs["plain"]["targets"]) == ["host", "rv64v"] and not jobs["plain"]["errors"]
    assert "missing.mlir" in jobs["missing"]["errors"]["host"]
    assert json.loads(lone_job.communicate(timeout=400)[0])["targets"]["host"]["trials"]["ok"]
    assert tuner.verify(tmp_path / "plain.mlir", tmp_path / "tuned/plain").ok
    until(lambda: not any(map(pinned_cores, workers)))


def test_a_search_for_precision_survives_a_lost_worker_and_a_sigterm(cluster, tmp_path):
    write_block(tmp_path)
    workers = [cluster.add_worker() for _ in range(3)]
    bound = ("--data=samples", "--max-error=0.02", "--threads=1", "--budget=20m", "--trials=2")
    command = cluster.on_head(
        *TUNER, "tune", "net.onnx", *bound, f"--ray={cluster.address}", "--json"
    )
    options = {"cwd": tmp_path, "env": cluster.environment, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as job:
        assert any("calibrating" in line for line in job.stderr)
        cluster.kill(next(filter(pinned_cores, workers)))
        assert any("choosing precisions" in line for line in job.stderr)
        job.terminate()
        printed, said = job.communicate(timeout=300)
        assert printed and json.loads(printed)["interrupted"], said
    assert tuner.verify(tmp_path / "net.onnx", tmp_path / "tuned").ok

    resumed = subprocess.run(command, check=True, timeout=600, **options)
    traded = json.loads(resumed.stdout)["targets"]["host"]["precision"]
    assert traded["error"] <= 0.02 and traded["tradeoffs"][1:]
    [feed], own = samples(1, seed=2), onnxruntime.InferenceSession(tmp_path / "net.onnx")
    got, wanted = (each.run(None, feed)[0] for each in (tuner.load(tmp_path / "tuned"), own))
    assert np.linalg.norm(got - wanted) <= 0.02 * np.linalg.norm(wanted)
