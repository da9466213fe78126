"""Jobs that are killed or interrupted."""

import json
import signal
import subprocess
import time

import psutil
import pytest

import tuner
from tests.support.children import is_alive
from tests.support.commands import NO_DATA_TILING, PLAIN_MATMUL, TUNER, stored_configs, tuner_json

TUNE = ("tune", "plain.mlir", "--threads", "1", f"--compile-flag={NO_DATA_TILING}")


@pytest.fixture
def running(tmp_path):
    """A job that has stored a few trials and goes on."""
    (tmp_path / "plain.mlir").write_text(PLAIN_MATMUL)
    command = [*TUNER, *TUNE, "--json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            while len(stored_configs(tmp_path)) < 3:
                assert process.poll() is None
                time.sleep(0.3)
            yield process
        finally:
            process.kill()


def test_a_killed_job_leaves_no_child_and_resumes(running, tmp_path):
    children = psutil.Process(running.pid).children(recursive=True)
    running.kill()
    running.wait()
    _, alive = psutil.wait_procs(children, timeout=5)
    assert children and not any(map(is_alive, alive))

    before = stored_configs(tmp_path)
    counts = tuner_json(tmp_path, *TUNE, "--trials", 2)["targets"]["host"]["trials"]
    after = stored_configs(tmp_path)
    assert sum(counts.values()) == 2
    assert len(before) >= 3 and after[: len(before)] == before and len(after) == len(before) + 2


def test_ctrl_c_exports_the_best_so_far(running, tmp_path):
    running.send_signal(signal.SIGINT)
    printed, _ = running.communicate(timeout=120)
    assert running.returncode == 130 and json.loads(printed)["interrupted"]
    assert tuner.verify(tmp_path / "plain.mlir", tmp_path / "tuned").ok
