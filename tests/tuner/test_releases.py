"""Stores that outlive an IREE upgrade, and releases that nobody has tested."""

import json
import os

import pytest

import tuner
from tests.support.commands import NO_DATA_TILING, PLAIN_MATMUL, TUNE_PLAIN, tuner_json
from tests.support.tools import missing_tool

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "plain.mlir").write_text(PLAIN_MATMUL)
    return tmp_path


def test_winners_of_one_release_are_tried_first_under_the_other(folder, monkeypatch):
    if not (other := os.environ.get("TUNER_TEST_OTHER_IREE")):
        missing_tool("another IREE")
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", other, prepend=os.pathsep)
        assert not any(
            "untested" in x
            for x in tuner_json(folder, *TUNE_PLAIN, "--trials=8")["targets"]["host"]["warnings"]
        )
    asked = {"threads": 1, "compile_flags": [NO_DATA_TILING], "db": folder / "tuning.db"}
    winner = tuner.query("matmul", "96x96x160", "f32", threads=1, db=asked["db"])
    tuner.export(folder / "plain.mlir", out=folder / "tuned", **asked)

    trials = tuner.trials(db=asked["db"])
    old, new = trials[~trials.current], trials[trials.current]
    assert set(old.iree_version) == {"3.13.0"} and set(old.status) <= {"ok", "duplicate"}
    assert winner.match == "nearest" and winner.distance == 0
    rebuilt = new[new.strategy == winner.trial.config.strategy].knobs.map(json.loads)
    assert winner.trial.config.knobs in list(rebuilt)
    assert tuner.verify(folder / "plain.mlir", folder / "tuned").ok


def test_an_untested_release_gets_a_warning_and_a_self_check(folder, monkeypatch):
    for part in "compiler", "runtime":
        (info := folder / "site" / f"iree_base_{part}-9.1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: iree-base-{part}\nVersion: 9.1.0\n")
    monkeypatch.setenv("PYTHONPATH", str(folder / "site"), prepend=os.pathsep)
    host = tuner_json(folder, *TUNE_PLAIN, "--trials=2")["targets"]["host"]
    assert any("9.1.0 is untested" in x and x.endswith("passed") for x in host["warnings"])
