"""``tuner run``, and jobs that share a store."""

import json
import subprocess

import pytest

import tuner
from results.store import Store
from tests.support.commands import NO_DATA_TILING, PLAIN_MATMUL, TUNER, run_tuner
from tuner.options.job_file import read_job_file

JOB = '[[jobs]]\nprogram = "a.mlir"\n'
QUICK = f"""version = 1
[defaults]
threads = 1
trials = 2
compile_flags = ["{NO_DATA_TILING}"]
"""


def test_a_file_from_windows_is_read_with_paths_beside_it(tmp_path):
    text = """version = 1
db = "é.db"
[defaults]
budget = "2h"
trials = 5
parameters = ["model=w.irpa"]
inputs = ["@x.npy", "2xf32=@raw.bin", "2xf32=1", "@/data/y.npy"]
[[jobs]]
program = "models/a.mlir"
budget = 90
"""
    (tmp_path / "job.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    plan = read_job_file(tmp_path / "job.toml")
    (job,) = plan.jobs
    settings = plan.settings_of(job)
    paths = [str(tmp_path / name) for name in ("é.db", "tuned", "models/a.mlir")]
    assert [plan.db, plan.out, job.program] == paths
    assert (job.title, settings["budget"], settings["trials"]) == ("a", 90, 5)
    inputs = [f"@{tmp_path}/x.npy", f"2xf32=@{tmp_path}/raw.bin", "2xf32=1", "@/data/y.npy"]
    assert settings["inputs"] == inputs
    assert settings["parameters"] == [f"model={tmp_path}/w.irpa"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB, "`version` must be 1"),
        (f"version = 2\n{JOB}", "`version` must be 1"),
        ("version = 1", "`jobs` is missing"),
        ("version = 1\n[[jobs]]", "`jobs[1].program` is missing"),
        (f"version = 1\n{JOB}budjet = 3", "`jobs[1].budjet` is not a key: did you mean `budget`?"),
        (f"version = 1\n{JOB}budget = 'soon'", "`jobs[1].budget`: the time 'soon' is not a"),
        (f"version = 1\n[defaults]\ntrials = 0\n{JOB}", "`defaults.trials`"),
        (f"version = 1\n{JOB}targets = 'host'", "`jobs[1].targets`: it should be a valid list"),
        (f"version = 1\n{JOB}name = '../up'", "`jobs[1].name`"),
        (f"version = 1\n{JOB}{JOB}", "2 jobs are named 'a'"),
        (f"version = 1\ndb = ['postgresql://me:hunter2@db/x']\n{JOB}", "`db`"),
        ("version = = 1", "line 1"),
    ],
)
def test_a_bad_file_is_refused_by_its_key(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(tuner.InputError) as refusal:
        tuner.run(tmp_path / "job.toml")
    assert message in str(refusal.value) and "hunter2" not in str(refusal.value)
    assert [each.name for each in tmp_path.iterdir()] == ["job.toml"]


@pytest.mark.slow
def test_a_failure_ends_neither_the_other_jobs_nor_the_other_targets(tmp_path):
    (folder := tmp_path / "jobs").mkdir()
    (folder / "plain.mlir").write_text(PLAIN_MATMUL)
    last = '[[jobs]]\nprogram = "plain.mlir"\ntargets = ["hots", "host"]'
    (folder / "job.toml").write_text(f"{QUICK}{JOB}{last}")
    ended = run_tuner(tmp_path, "run", "jobs/job.toml", "--json")
    jobs = json.loads(ended.stdout)["jobs"]
    assert ended.returncode == 1 and "Traceback" not in ended.stderr
    assert "a.mlir" in jobs["a"]["errors"]["host"] and list(jobs["plain"]["errors"]) == ["hots"]
    assert sum(jobs["plain"]["targets"]["host"]["trials"].values()) == 2
    assert (folder / "tuned/plain/host/spec.mlir").exists()


@pytest.mark.slow
def test_two_jobs_write_to_postgresql_at_once_and_show_no_password(tmp_path, postgres_url):
    (tmp_path / "plain.mlir").write_text(PLAIN_MATMUL)
    (tmp_path / "job.toml").write_text(
        f'db = "{postgres_url}"\n{QUICK}[[jobs]]\nprogram = "plain.mlir"'
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    jobs = [
        subprocess.Popen([*TUNER, "run", "job.toml", "--out", *rest], cwd=tmp_path, **pipes)
        for rest in (["first"], ["second", "--json"])
    ]
    printed = [job.communicate(timeout=300)[0] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0], printed
    with Store(postgres_url) as store:
        assert len(store.jobs()) == 2
    tuner.report(tmp_path / "first/report.html", db=postgres_url)
    stored = tuner.trials(tmp_path / "first/trials.csv", db=postgres_url)
    assert 2 <= len(stored) <= 4
    written = [each.read_bytes() for each in tmp_path.glob("*/**/*") if each.is_file()]
    assert len(written) >= 8 and not any(b"hunter2" in each for each in (*printed, *written))


@pytest.mark.slow
def test_a_second_run_goes_on_where_the_first_stopped(tmp_path):
    (tmp_path / "a.mlir").write_text(PLAIN_MATMUL)
    (file := tmp_path / "job.toml").write_text(f'db = "db"\n{QUICK}{JOB}{JOB}name = "b"')
    first = tuner.run(file, jobs="a").jobs
    assert list(first) == ["a"] and [step.skipped for step in tuner.plan(file)] == [True, False]
    printed = run_tuner(tmp_path, "run", "job.toml").stdout
    assert "a on host: skipped" in printed and "b on host: 2 trials" in printed
    skipped = tuner.run(file).jobs["a"]
    assert skipped.skipped == ["host"]
    assert skipped.targets["host"].speedup == first["a"].targets["host"].speedup
    assert not any(step.skipped for step in tuner.plan(file, again=True))
    assert run_tuner(tmp_path, "verify", "job.toml").returncode == 0

    (tmp_path / "a.mlir").write_text(PLAIN_MATMUL.replace("160", "128"))
    assert not any(step.skipped for step in tuner.plan(file))
    assert "set it in the file" in run_tuner(tmp_path, "export", "job.toml", "--threads=2").stderr
    assert run_tuner(tmp_path, "export", "job.toml", "--out", "new").returncode == 0
    assert run_tuner(tmp_path, "verify", "job.toml", "new").returncode == 0


def test_a_job_with_no_budget_gets_the_usual_one(tmp_path):
    (tmp_path / "plain.mlir").write_text(PLAIN_MATMUL)
    (tmp_path / "job.toml").write_text('version = 1\n[[jobs]]\nprogram = "plain.mlir"\n')
    [step] = tuner.plan(tmp_path / "job.toml", db=tmp_path / "t.db")
    assert (step.budget_seconds, step.error) == (300, "")
