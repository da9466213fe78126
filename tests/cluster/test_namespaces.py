"""Job files on a cluster that is started as the manual says, with a network between its nodes."""

import contextlib
import json
import shutil
import subprocess

import psutil
import pytest

import tuner
from benchmarks.namespaces import namespaced_cluster
from executors.processes.machine import usable_cores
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
