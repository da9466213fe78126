import itertools
import os
import shlex

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tuner
from tests.support.commands import NO_DATA_TILING, normal, run_exported, tuner_json
from tests.support.models import WIDTH, WORDS, onnx_result, write_onnx, write_tflite
from tuner.errors import InputError, TunerError
from tuner.search.variants import fast_compile_flags
from tuner.selection.compile_budget import Tradeoff, fit

pytestmark = pytest.mark.slow

INPUT = "2x16xi64"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """An ONNX model with its weights in another file, tuned under an ample compile budget."""
    folder = tmp_path_factory.mktemp("onnx")
    write_onnx(folder / "model.onnx", save_as_external_data=True)
    options = f"--input={INPUT}", "--threads=1", "--trials=12", "--compile-budget=30s"
    return folder, tuner_json(folder, "tune", "model.onnx", *options)["targets"]["host"]


def test_the_printed_command_compiles_the_imported_model(tuned):
    folder, result = tuned
    assert shlex.split(result["command"])[1] == "tuned/program.mlirbc"
    ids = np.arange(32).reshape(2, 16) * 7 % WORDS
    output = run_exported(folder / "tuned/program.mlirbc", folder / "tuned/host", [ids])
    np.testing.assert_allclose(output, onnx_result(ids), atol=1e-4)
    assert result["compile_seconds"] <= 30
    assert set(result["slowest_to_compile"]) <= {each["name"] for each in result["dispatches"]}


def test_verify_imports_a_model_at_the_sizes_of_its_export(tuned):
    folder, _ = tuned
    assert tuner.verify(folder / "model.onnx", folder / "tuned").ok


def test_a_compile_budget_that_cannot_be_met_says_what_can(tuned):
    folder, _ = tuned
    with pytest.raises(TunerError, match=r"cannot be met.*the quickest build takes \d"):
        tuner.export(
            folder / "model.onnx",
            inputs=[INPUT],
            threads=1,
            compile_budget="0.01s",
            db=folder / "tuning.db",
            out=folder / "unmet",
        )
    assert not (folder / "unmet").exists()


def test_a_tflite_model_is_tuned(tmp_path):
    model, out = write_tflite(tmp_path / "model.tflite"), tmp_path / "out"
    tuner.tune(model, threads=1, trials=3, db=tmp_path / "tuning.db", out=out)
    (data,) = normal((1, WIDTH))
    output = run_exported(out / "program.mlirbc", out / "host", [data])
    np.testing.assert_allclose(output, np.tanh(data), atol=1e-5)


@pytest.mark.skipif("TUNER_TEST_TFLITE" not in os.environ, reason="TUNER_TEST_TFLITE is not set")
def test_a_real_tflite_model_is_tuned(tmp_path):
    result = tuner.tune(
        os.environ["TUNER_TEST_TFLITE"],
        threads=1,
        budget="20m",
        trials=2,
        only="dispatch_2_",
        compile_flags=NO_DATA_TILING,
        db=tmp_path / "tuning.db",
        out=tmp_path / "out",
    ).targets["host"]
    assert result.trials["ok"] == 2
    assert result.speedup
    assert not any("failed" in warning for warning in result.warnings)


def test_cold_dispatches_give_way_to_a_compile_budget_first():
    tradeoffs = {
        "hot": [Tradeoff(2, 100), Tradeoff(1, 900)],
        "cold": [Tradeoff(2, 1), Tradeoff(1, 9)],
    }
    assert fit(tradeoffs, 4) == {"hot": 0, "cold": 0}
    assert fit(tradeoffs, 3) == {"hot": 0, "cold": 1}
    assert fit(tradeoffs, 1) == {"hot": 1, "cold": 1}


_TRADEOFFS = st.lists(
    st.builds(Tradeoff, st.integers(0, 9), st.integers(1, 99)), min_size=1, max_size=3
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(_TRADEOFFS, max_size=4), st.integers(0, 25))
def test_a_fit_is_within_the_limit_whenever_any_choice_is(lists, limit):
    chosen = fit(dict(enumerate(lists)), limit)
    totals = (sum(each.compile_seconds for each in way) for way in itertools.product(*lists))
    spent = sum(lists[key][at].compile_seconds for key, at in chosen.items())
    assert spent <= max(limit, min(totals))


def test_a_budget_too_small_for_one_compile_is_refused_before_any_trial(tuned, tmp_path):
    folder, _ = tuned
    with pytest.raises(InputError, match=r"--budget .* is too small"):
        tuner.tune(folder / "model.onnx", inputs=[INPUT], budget=0.3, db=tmp_path / "tuning.db")
    assert not (tmp_path / "tuning.db").exists()


def test_a_tight_compile_budget_is_met_or_refused(tuned):
    folder, result = tuned
    limit = 0.95 * result["compile_seconds"]
    options = {"inputs": [INPUT], "threads": 1, "db": folder / "tuning.db", "out": folder / "tight"}
    try:
        tight = tuner.export(folder / "model.onnx", compile_budget=limit, **options)
    except TunerError as error:
        assert "cannot be met" in str(error) and not (folder / "tight").exists()
    else:
        assert tight.targets["host"].compile_seconds <= limit


def test_flags_that_the_user_has_set_are_not_given_up_for_compile_time():
    assert fast_compile_flags(["--verify=true"]) == ("--iree-llvmcpu-debug-symbols=false",)
