"""Queries by shape and by file, and exports that borrow, from a store with one tuned matmul."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tuner
from dispatch_ir.families.canonical import canonical_op
from dispatch_ir.families.summary import LINALG_EXT, SIZE_NAMES, Family, Summary
from dispatch_ir.problem import Problem
from executors.outcome import Outcome, Status
from executors.toolchain import compiler_path
from results.query import parse_request
from results.records import Race, Subject, Trial, Workload, was_searched
from results.store import Store
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT, Config
from tests.support.commands import NO_DATA_TILING, normal, run_exported, run_tuner, tuner_json
from tests.support.records import timed
from tests.support.tasks import KERNELS, tasks_of
from tuner.frontend.plain_ops import plain_program
from tuner.targets import flags as probing
from tuner.targets import resolve_target

TUNED = ("matmul", "96x96x160", "f32")
NEW = ("matmul", "5x75x61", "f32")


def write_matmul(path, *sizes):
    path.write_text(plain_program(Summary(Family.MATMUL, sizes, ("f32",))))
    return path


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A kernel that is fastest, and a config for IREE's pipeline that compiles quicker."""
    folder = tmp_path_factory.mktemp("stored")
    (task,) = tasks_of(write_matmul(folder / "tuned.mlir", 96, 96, 160))
    write_matmul(folder / "new.mlir", 5, 75, 61)
    kernel, *_, pipeline = (space.settle({"rows": 6}) for space in spaces_for(task.problem))
    with Store(folder / "tuning.db", create=True) as store:
        job = store.start_job(Workload("tuned.mlir", "", task.problem.target)).id
        for config, cost, seconds in ((DEFAULT, 3e-5, 3), (kernel, 1e-5, 2), (pipeline, 2e-5, 1)):
            store.add_trial(Subject.of(task.problem), timed(config, cost, seconds, job=job))
    return folder


@pytest.fixture
def folder(original, tmp_path, monkeypatch):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNER_DB", raising=False)
    return tmp_path


def test_a_nearest_answer_is_adapted_and_marked(folder):
    answer = tuner_json(folder, "query", "matmul", "M=5,N=75,K=61", "float32", "--threads", 1)
    assert (answer["match"], answer["measured"]) == ("nearest", False)
    assert (answer["stored_config"]["knobs"]["rows"], answer["config"]["knobs"]["rows"]) == (6, 5)


@pytest.mark.parametrize(
    "family", [each for each in Family if each not in (Family.OTHER, Family.CUSTOM, *LINALG_EXT)]
)
def test_every_family_is_answered_exactly_and_nearly(family, tmp_path):
    db, count = tmp_path / "tuning.db", len(SIZE_NAMES[family])
    rows = [1] if family in (Family.ELEMENTWISE, Family.COPY) else []  # IREE merges their loops.
    stored, asked = (Summary(family, (*rows, *[n] * count)[:count], ("f32",)) for n in (64, 3))
    target = resolve_target("host", 1)
    large, small = (Problem(canonical_op(each), (), target) for each in (stored, asked))
    config = spaces_for(large)[0].seeds()[0]
    with Store(db, create=True) as store:
        store.add_trial(Subject.of(large), timed(config, 1e-3))
    exact, nearest = (
        tuner.query(family, ",".join(map(str, each.sizes)), "float32", threads=1, db=db)
        for each in (stored, asked)
    )
    assert (exact.match, exact.config) == ("exact", config)
    assert (nearest.match, nearest.config) == ("nearest", spaces_for(small)[0].settle(config.knobs))


@pytest.mark.parametrize("op", ["cumsum", "scatter_add", "argsort", "top_k", "rfft"])
def test_ops_of_linalg_ext_are_answered_by_their_usual_names(op, tmp_path):
    shape, other = ("4x512x8", "2x300x8") if op == "top_k" else ("4x512", "2x256")
    summary, db = parse_request(op, shape, "f32").op, tmp_path / "tuning.db"
    config = Config(summary.family.value, {"lanes": 8, "vectors": 2})
    with Store(db, create=True) as store:
        store.add_trial(Subject(resolve_target("host", 1), op, (), summary), timed(config, 1e-3))
    exact, nearest = (tuner.query(op, each, "f32", threads=1, db=db) for each in (shape, other))
    assert (exact.match, nearest.match) == ("exact", "nearest")
    assert exact.config == nearest.config == config


def test_a_shape_that_the_neighbours_strategy_cannot_lower_gets_another(folder):
    assert tuner.query("matvec", "64x64", "f32", threads=1).config.strategy == "loops"
    assert tuner.query("matmul", "0x4x4", "f32", threads=1).config == DEFAULT


def test_a_loop_keeps_its_role_under_a_batch_axis(folder):
    plain, batched = (
        tuner.query(*TUNED, threads=1),
        tuner.query("bmm", "4x96x96x160", "f32", threads=1),
    )
    assert (plain.config.knobs["vector_loop"], batched.config.knobs["vector_loop"]) == ("d1", "d2")


def test_the_config_format_spells_irees_attribute(folder):
    for words in (TUNED, NEW):
        options = ("--threads", 1, "--compile-budget", "1s", "--format", "config")
        knobs, attribute = run_tuner(folder, "query", *words, *options).stdout.splitlines()
        assert knobs.startswith("pipeline") and ("not measured" in knobs) == (words is NEW)
        assert attribute.startswith("#iree_cpu.lowering_config<distribution = [")


def test_a_file_gets_an_answer_for_each_dispatch(folder):
    program = KERNELS / "same_shape_different_epilogues.mlir"
    found = tuner_json(folder, "query", program, "--function", "main", "--threads", 1)
    assert sorted(each["match"] for each in found["dispatches"]) == ["exact", "nearest", "nearest"]
    assert found["config"] in [each["config"] for each in found["dispatches"]]


def test_the_spec_of_a_shape_reaches_that_op(folder):
    (folder / "spec.mlir").write_text(spec := tuner.query_spec(*NEW, threads=1))
    assert "NOT MEASURED" in spec and tuner.query(*NEW, threads=1).config.key in spec
    flags = [*probing.BACKEND, "--iree-llvmcpu-target-cpu=host", "--mlir-disable-threading"]
    flags += ["--iree-codegen-tuning-spec-path=spec.mlir", "--compile-to=executable-configurations"]
    assert b"tuner.signature" in subprocess.check_output([compiler_path(), "new.mlir", *flags])
    with pytest.raises(tuner.InputError, match="program's file"):
        tuner.query_spec("softmax", "8x8", "f32")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["matmul"], "OP SHAPE TYPE"),
        ([*NEW, "--input", "2xf32"], "need a program"),
        ([*NEW, "--json", "--format", "spec"], "exclude"),
    ],
)
def test_bad_usage_is_refused(folder, arguments, cause):
    run = run_tuner(folder, "query", *arguments)
    assert run.returncode == 2 and cause in run.stderr


def test_half_of_a_layer_norm_is_no_exact_answer(folder):
    with Store("tuning.db", create=True) as store:
        for task in tasks_of(KERNELS / "layernorm_768.mlir"):
            store.add_trial(Subject.of(task.problem), timed(DEFAULT, 1e-4))
    answers = [tuner.query(op, "128x768", "f32", threads=1) for op in ("layernorm", "softmax")]
    assert [each.match for each in answers] == ["nearest", "nearest"]
    assert answers[0].subject.summary.description.startswith("normalization 128x768")


def test_an_answer_claims_only_what_was_measured(folder):
    found = tuner.query(*TUNED, threads=1)
    with Store("tuning.db", create=True) as store:
        store.add_race(found.subject, found.config, Race(True, 0.5e-5, None))
    exact, near = tuner.query(*TUNED, threads=1), tuner.query(*NEW, threads=1)
    assert (exact.confirmed, exact.distance, exact.speedup) == (True, 0, pytest.approx(6))
    assert not near.confirmed and near.distance > 1


def test_a_query_sees_a_store_that_has_changed_or_gone(folder):
    subject = tuner.query(*TUNED, threads=1).subject
    with Store("tuning.db", create=True) as store:
        store.add_trial(subject, timed(Config("loops", {}), 1e-6))
        assert tuner.query(*TUNED, threads=1).config.strategy == "loops"
    (folder / "tuning.db").write_text("These are not trials.\n" * 20)
    with pytest.raises(tuner.InputError, match="not a lowering-tuner store"):
        tuner.query(*TUNED, threads=1)


def test_a_query_starts_no_process_and_loads_nothing_heavy(folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    expected = probing.probe.__wrapped__("--iree-llvmcpu-target-cpu=host")
    (kept,) = (folder / "cache/lowering-tuner").iterdir()
    kept.write_text("damaged")
    assert probing.probe.__wrapped__("--iree-llvmcpu-target-cpu=host") == expected
    code = "import subprocess, tuner.cli; subprocess.Popen = None; tuner.cli.main()"
    command = [sys.executable, "-X", "importtime", "-c", code, "query", *NEW, "--threads=1"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert not {"iree.compiler", "iree.runtime", "numpy", "optuna", "ray", "pandas"} & loaded


@pytest.mark.slow
def test_an_export_borrows_until_the_dispatch_is_searched(folder):
    """The default is marked wrong, so that the loan is exported whatever the timings are."""
    (task,) = tasks_of(folder / "new.mlir")
    subject = Subject.of(task.problem)
    with Store("tuning.db", create=True) as store:
        store.add_trial(subject, Trial(DEFAULT, Outcome(Status.WRONG_RESULT, "marked")))

    def export():
        result = tuner.export("new.mlir", threads=1, compile_flags=[NO_DATA_TILING])
        (entry,) = json.loads((folder / "tuned/host/configs.json").read_text())["dispatches"]
        return entry["origin"], sum(result.targets["host"].trials.values())

    (origin, count), again = export(), export()
    assert origin in ("borrowed", "guessed") and count > 1 and again[1] == 0
    lent = tuner.query(*TUNED, threads=1).config.knobs
    with Store("tuning.db") as store:
        first = store.trials(subject)[1:3]
    assert spaces_for(task.problem)[0].settle(lent) in [trial.config for trial in first]
    a, b = normal((5, 61), (61, 75))
    result = run_exported(folder / "new.mlir", folder / "tuned/host", [a, b])
    np.testing.assert_allclose(result, a @ b, atol=1e-3)
    with Store("tuning.db", create=True) as store:
        assert not was_searched(store.trials(subject))
        job = store.start_job(Workload("new.mlir", "", subject.target)).id
        store.add_trial(subject, timed(Config("loops", {}), 1.0, job=job))
        assert was_searched(store.trials(subject))


@pytest.mark.slow
def test_an_export_of_a_tuned_program_tries_no_other_variant(folder):
    tuner.tune("new.mlir", threads=1, trials=2, compile_flags=[NO_DATA_TILING])
    host = tuner.export("new.mlir", threads=1).targets["host"]
    assert "data tiling" in [each.name for each in host.variants] and host.data_tiled_seconds
    assert not any(host.trials.values())


@pytest.mark.slow
def test_an_export_borrows_nothing_from_another_target(folder):
    host = tuner.export("new.mlir", threads=2, compile_flags=[NO_DATA_TILING]).targets["host"]
    assert host.dispatches[0].origin != "borrowed"
