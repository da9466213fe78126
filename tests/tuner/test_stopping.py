"""Jobs that are killed or interrupted, or that run out of disk or memory."""

import json
import os
import random
import shutil
import signal
import subprocess

import psutil
import pytest

import tuner
from benchmarks.kills import Victim
from results.export import read_exports, write_export
from tests.support.children import assert_all_end, descendants, until
from tests.support.commands import TUNE_PLAIN, job_under_way, stored_configs, tuner_json
from tests.support.records import WORKLOAD, matmul, verdict

pytestmark = pytest.mark.slow


def test_a_killed_job_leaves_no_child_and_resumes(tmp_path):
    with job_under_way(tmp_path, stored=3) as job:
        children = psutil.Process(job.pid).children(recursive=True)
    assert_all_end(children, seconds=5)

    before = stored_configs(tmp_path)
    counts = tuner_json(tmp_path, *TUNE_PLAIN, "--trials", 2)["targets"]["host"]["trials"]
    after = stored_configs(tmp_path)
    assert sum(counts.values()) == 2
    assert len(before) >= 3 and after[: len(before)] == before and len(after) == len(before) + 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_or_a_scheduler_exports_the_best_so_far(tmp_path, ending):
    with job_under_way(tmp_path, stored=3) as job:
        job.send_signal(ending)
        printed, _ = job.communicate(timeout=120)
    assert job.returncode == 130 and json.loads(printed)["interrupted"]
    assert tuner.verify(tmp_path / "plain.mlir", tmp_path / "tuned").ok
    copy = shutil.copy(tmp_path / "tuning.db", tmp_path / "copy.db")
    assert len(tuner.trials(db=copy)) == len(stored_configs(tmp_path)) >= 3


def test_kills_at_random_moments_lose_and_leave_nothing(tmp_path):
    victim, moments = Victim(tmp_path, budget=300, trials=2), random.Random(0)
    whole = victim.run()
    assert (whole.stage, whole.stored) == ("done", 2)
    for _ in range(3):
        victim.run(kill_after=moments.uniform(0, whole.seconds))


def test_a_full_disk_ends_a_job_with_a_message_and_blames_no_config(tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    write_export(tmp_path / "tuned", WORKLOAD, verdict(matmul(8, 8, 8), "first"), "old")
    options = {"stderr": subprocess.PIPE, "env": {**os.environ, "TMPDIR": str(scratch)}}
    with job_under_way(tmp_path, **options) as job:
        before = stored_configs(tmp_path)
        psutil.Process(job.pid).rlimit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))
        _, said = job.communicate(timeout=120)
    assert job.returncode == 1 and "error: cannot" in said and "Traceback" not in said
    assert stored_configs(tmp_path)[: len(before)] == before
    assert not tuner.trials(db=tmp_path / "tuning.db").reason.str.contains("too large").any()
    assert read_exports(tmp_path / "tuned") and not any(scratch.iterdir())


def test_a_compiler_that_is_killed_for_memory_costs_one_trial(tmp_path):
    def compilers_of_trials():
        return set(descendants("--mlir-print-ir-tree-dir", job.pid))

    with job_under_way(tmp_path, "--trials=6", stored=1) as job:
        nearly_done = compilers_of_trials()
        until(lambda: compilers_of_trials() - nearly_done).pop().kill()
        printed, _ = job.communicate(timeout=300)
    assert sum(json.loads(printed)["targets"]["host"]["trials"].values()) == 6
    reasons = tuner.trials(db=tmp_path / "tuning.db").reason
    assert len(reasons) == 6 and reasons.str.contains("lack of memory").sum() == 1
    assert read_exports(tmp_path / "tuned")
