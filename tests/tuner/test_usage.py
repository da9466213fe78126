"""The command line's refusals, and what it costs to start."""

import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tuner
from results.units import format_seconds
from tests.support.commands import TUNER, run_tuner
from tests.support.tasks import KERNELS
from tuner.options.settings import parse_duration

MATMUL = KERNELS / "matmul_f32_384x512x384.mlir"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"budget": "soon"}, "not a duration"),
        ({"budget": "1h30"}, "not a duration"),
        ({"budget": 0}, "more than zero"),
        ({"budget": "1ms"}, "too small"),
        ({"compile_timeout": "-1s"}, "--compile-timeout"),
        ({"trials": 0}, "--trials"),
        ({"threads": 0}, "--threads"),
        ({"targets": ["hots"]}, "host"),
        ({"out": "notes.txt/out"}, "--out"),
        ({"db": "results", "out": "results/new"}, "--out"),
        ({"db": "notes.txt"}, "notes.txt"),
        ({"only": ["conv"]}, "matches no dispatch"),
        ({"compile_flags": ["--compile-to=flow"]}, "set by the tuner"),
        ({"compile_flags": ["--no-such-flag"]}, "no-such-flag"),
        ({"inputs": ["2x2xf32"]}, "--input"),
        ({"ray": "nowhere"}, "not an address"),
    ],
)
def test_bad_usage_is_refused_with_nothing_written(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNER_DB", raising=False)
    (tmp_path / "notes.txt").write_text("These are not trials.\n" * 20)
    with pytest.raises(tuner.InputError, match=cause):
        tuner.tune(MATMUL, **arguments)
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["tune", MATMUL, "--budget", "0"], 2),
        (["tune", MATMUL, "--no-such-flag"], 2),
        (["query", "matmul", "8x8x8", "f32", "--db", "absent.db"], 1),
        (["targets"], 0),
        (["--version"], 0),
        (["dispatches", MATMUL, "--threads", "2"], 0),
    ],
)
def test_exit_status(arguments, status, tmp_path):
    run = run_tuner(tmp_path, *arguments)
    assert run.returncode == status and "Traceback" not in run.stderr
    assert bool(run.stderr) == bool(status)


@pytest.mark.slow
def test_a_disk_that_is_full_at_the_start_is_not_the_users_fault(tmp_path):
    command = shlex.join([*TUNER, "tune", str(MATMUL)])
    run = subprocess.run(f"ulimit -f 0; {command}", shell=True, cwd=tmp_path, capture_output=True)
    assert run.returncode == 1 and b"free some space" in run.stderr


def test_the_command_line_and_queries_load_nothing_heavy():
    code = "import sys, tuner.cli, tuner; tuner.query; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"iree.compiler", "iree.runtime", "optuna", "ray", "pandas"} & set(loaded)


def test_every_public_name_resolves():
    assert all(getattr(tuner, name) for name in tuner.__all__)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90sec", 90), ("1.5m", 90), ("5 min", 300), ("1h30m", 5400), ("2H 1s", 7201)],
)
def test_durations(text, seconds):
    assert parse_duration(text, "--budget") == seconds


@settings(derandomize=True, deadline=None)
@given(st.text("0123456789.-+e smhnaif"))
def test_a_duration_is_positive_or_refused(text):
    try:
        seconds = parse_duration(text, "--budget")
    except tuner.InputError:
        return
    assert seconds > 0 and format_seconds(seconds)
