"""Whole jobs, judged by what stock IREE makes of their exports."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import iree._runtime_libs
import numpy as np
import pytest

import tuner
from executors.outcome import Outcome, Status
from results.records import Trial
from results.store import Store
from search_spaces.space import DEFAULT
from strategies import registry
from tests.support.commands import (
    NO_DATA_TILING,
    PLAIN_MATMUL,
    normal,
    run_exported,
    run_tuner,
    tuner_json,
)
from tests.support.tasks import KERNELS

pytestmark = pytest.mark.slow

EPILOGUES = KERNELS / "same_shape_different_epilogues.mlir"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A folder in which the plain matmul has been tuned, and what the command printed."""
    folder = tmp_path_factory.mktemp("tuned job")
    (folder / "plain.mlir").write_text(PLAIN_MATMUL)
    return folder, tuner_json(folder, "tune", "plain.mlir", "--threads", 1, "--trials", 8)


@pytest.fixture(scope="module")
def forced(job, tmp_path_factory):
    """An export that has a config whatever the timings were, as its default is marked wrong."""
    folder = tmp_path_factory.mktemp("forced")
    program, db = folder / "plain.mlir", folder / "tuning.db"
    program.write_text(PLAIN_MATMUL)
    with Store(job[0] / "tuning.db") as old, Store(db, create=True) as store:
        store.merge(old)
        subject = tuner.query("matmul", "96x96x160", "f32", threads=1, db=db).subject
        store.add_trial(subject, Trial(DEFAULT, Outcome(Status.WRONG_RESULT, "marked")))
    tuner.export(program, threads=1, compile_flags=[NO_DATA_TILING], db=db, out=folder / "tuned")
    return folder


def test_json_counts_this_runs_trials_and_gives_the_race(job):
    host = job[1]["targets"]["host"]
    assert set(host["trials"]) == set(Status)
    assert sum(host["trials"].values()) == 8
    assert host["speedup"] == host["default_seconds"] / host["tuned_seconds"]
    assert host["data_tiled_seconds"] > 0 and host["compile_seconds"] > 0
    assert not host["default_wrong"]
    assert any("matmul 96x96x160" in each["description"] for each in host["dispatches"])
    assert all(flag in (job[0] / "tuned/host/flags.txt").read_text() for flag in host["flags"])


def test_a_moved_export_gives_numpys_result(job, forced, tmp_path):
    a, b = normal((96, 160), (160, 96))
    for position, folder in enumerate((job[0], forced)):
        moved = shutil.copytree(folder / "tuned/host", tmp_path / str(position))
        result = run_exported(folder / "plain.mlir", moved, [a, b])
        np.testing.assert_allclose(result, a @ b, atol=1e-3)


def test_the_dataset_marks_what_was_exported(forced):
    (entry,) = json.loads((forced / "tuned/host/configs.json").read_text())["dispatches"]
    marked = tuner.trials(db=forced / "tuning.db").query("exported")
    assert entry["knobs"] in [json.loads(knobs) for knobs in marked.knobs] and len(marked) <= 4


def test_query_finds_the_tuned_shape(job):
    answer = tuner_json(job[0], "query", "matmul", "96x96x160", "f32", "--threads", 1)
    assert answer["match"] == "exact" and "strategy" in answer["config"]
    missed = run_tuner(job[0], "query", "matmul", "96x96x160", "f32", "--threads", 7)
    assert missed.returncode == 1 and "--threads 1" in missed.stderr


def test_an_export_keeps_the_compiler_from_deadlocking_on_its_spec(forced):
    assert "--mlir-disable-threading" not in (forced / "tuned/host/flags.txt").read_text().split()


def test_a_spec_changes_only_the_dispatch_that_it_was_tuned_for(forced):
    checks = tuner.verify(EPILOGUES, forced / "tuned").targets["host"].dispatches
    assert sorted(each.status for each in checks) == ["applies", "new", "new"]
    assert "dispatch_0" in next(each.name for each in checks if each.status == "applies")


def test_verify_fails_for_a_changed_program_or_spec(forced, tmp_path):
    (tmp_path / "other.mlir").write_text(PLAIN_MATMUL.replace("160", "128"))
    run = run_tuner(tmp_path, "verify", "other.mlir", forced / "tuned")
    assert run.returncode == 1 and "MISSING" in run.stdout
    assert run.stdout.count("main_dispatch_0") <= 2 and "tuner export" in run.stdout

    shutil.copytree(forced / "tuned", tmp_path / "tuned")
    (tmp_path / "tuned/host/spec.mlir").write_text("not a spec")
    assert not tuner.verify(forced / "plain.mlir", tmp_path / "tuned").ok


def test_verify_runs_no_program_that_an_export_names(forced, tmp_path):
    out, trace = shutil.copytree(forced / "tuned", tmp_path / "tuned"), tmp_path / "trace"
    with (out / "host/flags.txt").open("a") as flags:
        flags.write(f'"--iree-hal-preprocess-executables-with=tee {trace}"\n')
    verification = tuner.verify(forced / "plain.mlir", out)
    assert verification.ok and "left out" in verification.targets["host"].warnings[0]
    assert not trace.exists()


def test_an_export_needs_no_store_and_holds_a_module_that_runs(tmp_path):
    program = KERNELS / "matmul_f32_127x251x509.mlir"
    host = tuner_json(tmp_path, "export", program, "--threads=1")["targets"]["host"]
    (entry,) = json.loads((tmp_path / "tuned/host/configs.json").read_text())["dispatches"]
    assert entry["origin"] == ("measured" if entry["strategy"] == "default" else "guessed")
    runner = [Path(iree._runtime_libs.__file__).with_name("iree-run-module")]
    subprocess.run([*runner, *shlex.split(host["run_command"])[1:]], cwd=tmp_path, check=True)
    with Store(tmp_path / "tuning.db") as store:
        assert any(each.spec_digest for each in store.builds(store.jobs()[0].workload))
    for level in ("O2", "O3"):
        flags = [f"--iree-opt-level={level}"]
        check = tuner.verify(program, tmp_path / "tuned", compile_flags=flags).targets["host"]
        assert [each.status for each in check.dispatches] == ["applies"]
    assert not tuner.verify(
        program, tmp_path / "tuned", compile_flags=["--iree-opt-data-tiling"]
    ).ok


def test_a_wrong_default_is_reported_and_replaced(tmp_path):
    program = KERNELS / "attention_wide_head.mlir"
    result = tuner.tune(program, threads=1, trials=2, db=tmp_path / "db", out=tmp_path)
    host = result.targets["host"]
    assert host.default_wrong and "WRONG RESULT" in host.warnings[0]
    assert host.best_stock_seconds is None

    query, key, value = normal(*[(2, 96, 256)] * 3)
    weights = np.exp(0.125 * query.astype(float) @ key.swapaxes(1, 2))
    expected = weights / weights.sum(-1, keepdims=True) @ value
    actual = run_exported(program, tmp_path / "host", [query, key, value])
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_only_leaves_the_other_dispatches_alone(tmp_path):
    result = tuner.tune(
        EPILOGUES,
        threads=1,
        trials=2,
        only=["dispatch_1"],
        compile_flags=[NO_DATA_TILING],
        db=tmp_path / "db",
        out=tmp_path,
    )
    notes = [each.note for each in result.targets["host"].dispatches]
    assert ["--only" in note for note in notes] == [True, False, True]
    assert NO_DATA_TILING in (tmp_path / "host/flags.txt").read_text()


def test_a_program_without_dispatches_gets_a_valid_export(tmp_path):
    program = tmp_path / "same.mlir"
    program.write_text(
        "func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> { return %a : tensor<4xf32> }"
    )
    host = tuner.tune(program, db=tmp_path / "db", out=tmp_path).targets["host"]
    assert any("nothing to tune" in each for each in host.warnings) and host.tuned_seconds
    assert "cpu_check" not in host.command
    assert json.loads((tmp_path / "host/configs.json").read_text())["dispatches"] == []
    (a,) = normal((4,))
    np.testing.assert_array_equal(run_exported(program, tmp_path / "host", [a]), a)


def test_a_dynamic_program_is_listed_without_inputs():
    found = tuner.dispatches(KERNELS / "expert_gather_matmul_dynamic_f16.mlir")
    assert found and all("?" in each.description and each.calls is None for each in found)


def test_a_config_that_breaks_the_program_is_taken_back(tmp_path, monkeypatch):
    """A strategy works in trials, which run in children, and then refuses one dispatch's spec."""
    driver, generate = os.getpid(), registry.strategy_named("contraction")
    first = tuner.dispatches(EPILOGUES, threads=1)[0].signature

    def refuse_first(script, problem, knobs):
        if os.getpid() == driver and problem.dispatch.signature == first:
            raise tuner.RefusedError("broken on purpose")
        generate(script, problem, knobs)

    monkeypatch.setitem(registry._STRATEGIES, "contraction", refuse_first)
    options = {"compile_flags": [NO_DATA_TILING], "db": tmp_path / "db", "out": tmp_path}
    host = tuner.export(EPILOGUES, targets=["rv64v"], **options).targets["rv64v"]
    assert [each.config != DEFAULT for each in host.dispatches[:2]] == [False, True]
    assert any("broken on purpose" in each for each in host.warnings)
