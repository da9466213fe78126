"""The seam for other compilers gets the limits, checks, store, queries and report of dispatches."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tuner
from dispatch_ir.reference.comparison import around
from tests.support.custom_kernels import doubling
from tests.support.tools import TOOLS_ARE_REQUIRED

pytestmark = pytest.mark.slow


def tune(folder, kernel, function=tuner.tune, **options):
    places = {"db": folder / "tuning.db", "out": folder / "tuned"}
    return function(kernel, threads=1, compile_timeout=1, **places, **options).targets["host"]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom")
    return folder, tune(folder, doubling())


def test_each_fault_is_a_trials_outcome(tuned):
    rows = tuner.trials(db=tuned[0] / "tuning.db").itertuples()
    assert {json.loads(row.knobs).get("way"): row.status for row in rows} == {
        None: "ok",
        "right": "ok",
        "hangs": "compile_timeout",
        "crashes": "compile_error",
        "gives_text": "compile_error",
        "skips_last": "wrong_result",
        "wrong_if_ragged": "wrong_result",
        "refuses_ragged": "ok",
        "refuses_all": "run_error",
    }


def test_the_winner_is_exported_and_reported(tuned):
    folder, result = tuned
    assert result.files == (str(folder / "tuned/host/way.txt"),) and not result.command
    assert Path(result.files[0]).read_text() == "<doubling way=right>"
    (entry,) = json.loads((folder / "tuned/host/configs.json").read_text())["dispatches"]
    assert (entry["name"], entry["knobs"]) == ("double", {"way": "right"})
    page = tuner.report(folder / "page.html", exports=[folder / "tuned"], db=folder / "tuning.db")
    assert "&lt;doubling way=right&gt;" in page.read_text()
    assert "another IREE" not in page.read_text()


def test_a_query_answers_by_name_and_shape(tuned):
    def ask(*words):
        return tuner.query(*words, threads=1, db=tuned[0] / "tuning.db")

    exact, near = ask("double", "64"), ask("double", "128", "float32")
    assert (exact.match, exact.confirmed, exact.config.knobs) == ("exact", True, {"way": "right"})
    assert (near.match, near.distance) == ("nearest", 1)
    for words in (("double", "64", "i8"), ("double", "8x8", "f32"), ("triple", "64", "f32")):
        with pytest.raises(tuner.InputError, match="unknown op"):
            ask(*words)
    with pytest.raises(tuner.TunerError, match="has results for --target host --threads 1"):
        tuner.query("double", "64", threads=3, db=tuned[0] / "tuning.db")
    with pytest.raises(tuner.InputError, match="needs its generator"):
        tuner.query_spec("double", "64", "f32", threads=1, db=tuned[0] / "tuning.db")


def test_a_job_resumes_and_another_shape_borrows(tuned, tmp_path):
    shutil.copy(tuned[0] / "tuning.db", tmp_path)
    again = tune(tmp_path, doubling())
    assert sum(again.trials.values()) == 0 and again.dispatches[0].origin == "measured"
    other = tune(tmp_path, doubling(("refuses_all", "right"), size=32), tuner.export)
    assert (other.dispatches[0].config.knobs, other.dispatches[0].origin) == (
        {"way": "right"},
        "borrowed",
    )


def test_a_stored_winner_that_is_now_wrong_is_not_exported(tuned, tmp_path):
    shutil.copy(tuned[0] / "tuning.db", tmp_path)
    with pytest.raises(tuner.TunerError, match="no config of double works"):
        tune(tmp_path, doubling(reference=lambda x, y: np.multiply(x, 3, out=y)))
    assert not (tmp_path / "tuned").exists()


def test_ctrl_c_exports_the_best_so_far(tmp_path):
    def press(progress):
        if progress.stage == "searching" and progress.best_cost:
            raise KeyboardInterrupt

    with pytest.raises(tuner.Interrupted) as caught:
        tune(tmp_path, doubling(("right", "hangs")), progress=press)
    assert caught.value.result.interrupted and (tmp_path / "tuned/host/configs.json").exists()


def test_a_compile_budget_takes_only_what_compiles_within_it(tuned, tmp_path):
    shutil.copy(tuned[0] / "tuning.db", tmp_path)
    assert tune(tmp_path, doubling(), compile_budget=1).compile_seconds < 1
    with pytest.raises(tuner.TunerError, match="raise --compile-budget"):
        tune(tmp_path, doubling(), compile_budget=1e-9)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"name": "two words"}, {}, "cannot be named"),
        ({"samples": []}, {}, "end in its outputs"),
        ({"samples": [("text", np.ones(1))]}, {}, "real numbers"),
        ({}, {"inputs": ["4xf32"]}, "--input is only for"),
        ({}, {"targets": ["vmvx"]}, "only IREE's modules"),
        ({"export": lambda _: {"../out.txt": ""}}, {"trials": 1}, "cannot export a file"),
    ],
)
def test_a_faulty_kernel_is_refused(tmp_path, changes, options, message):
    with pytest.raises(tuner.InputError, match=message):
        tune(tmp_path, doubling(**changes), **options)


def test_slack_does_not_wrap_around_and_floats_keep_their_infinities():
    levels = around(np.array([0, 9, 255], np.uint8), np.zeros(1), None, 1)
    assert levels.rejects(np.array([255, 10, 0], np.uint8)).tolist() == [True, False, True]
    floats = around(np.array([1, 1, np.inf, np.nan], np.float32), np.zeros(1), None, 1)
    got = np.array([1.0001, 1.01, np.inf, np.nan], np.float32)
    assert floats.rejects(got).tolist() == [False, True, False, False]


def test_a_lone_element_near_zero_has_the_slack_of_the_large_output():
    lone = around(np.zeros((), np.float32), np.ones(100, np.float32), None, 0)
    assert not lone.rejects(np.array(1e-6)) and lone.rejects(np.array(1e-2))


@pytest.mark.skipif(not shutil.which("cc") and not TOOLS_ARE_REQUIRED, reason="needs cc")
def test_the_example_runs():
    example = Path(__file__).parents[2] / "examples" / "custom_kernel.py"
    ended = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True)
    assert ended.stdout.count(" ok ") == 8
