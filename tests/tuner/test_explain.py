import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tuner
from strategies.spec.indexing import scripts_of
from strategies.spec.writer import build_spec
from tests.support.commands import NO_DATA_TILING, run_tuner
from tests.support.lowering import assignments
from tests.support.networks import Network

ROOT = Path(__file__).parents[2]
WALKTHROUGH = (ROOT / "docs/walkthrough.md").read_text()
MATMUL, REWRITE = (
    re.findall(r"```\w+\n(.*?)```", part, re.DOTALL) for part in WALKTHROUGH.split("## A rewrite")
)
PROGRAM, COMMAND, *PRINTED, KERNEL, SCRIPT = MATMUL


def _holds(text, excerpt):
    return " ".join(excerpt.split()) in " ".join(text.split())


def test_the_walkthrough_shows_what_the_tuner_makes(tmp_path):
    (program := tmp_path / "matmul.mlir").write_text(PROGRAM)
    ended = run_tuner(tmp_path, *COMMAND.split()[1:])
    assert [each for each in PRINTED if not _holds(ended.stdout, each)] == [], ended.stderr
    flag = COMMAND.split("--compile-flag=")[1].strip()
    (explained,) = tuner.explain(program, threads=1, compile_flags=[flag], db=tmp_path / "none.db")
    spec = scripts_of(build_spec([replace(*assignments(PROGRAM), config=explained.config)]))
    assert _holds(spec, KERNEL) and _holds(spec, SCRIPT)


@pytest.mark.slow
def test_a_tuned_dispatch_has_its_time_and_its_share_of_the_roofline(tmp_path):
    (program := tmp_path / "matmul.mlir").write_text(PROGRAM)
    options = {"threads": 1, "db": tmp_path / "t.db", "compile_flags": [NO_DATA_TILING]}
    tuner.export(program, out=tmp_path / "out", **options)
    (explained,) = tuner.explain(program, only=["matmul"], **options)
    assert explained.cost > 0 and explained.roofline_share > 0


def test_the_walkthrough_shows_what_the_rules_make(tmp_path):
    program, command, *printed = REWRITE
    (tmp_path / "dense.mlir").write_text(program)
    ended = run_tuner(tmp_path, *command.split()[1:])
    printed.append("layers: dense relu")
    assert [each for each in printed if not _holds(ended.stdout, each)] == [], ended.stderr


def test_the_rule_in_the_manual_is_a_real_one():
    section = (ROOT / "docs/architecture.md").read_text().partition("### A graph rule")[2]
    code = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    assert (ROOT / "rewrites/rules/shared_pads.py").read_text().endswith(code)


@pytest.mark.slow
def test_it_shows_the_dispatches_and_the_configs_that_were_exported(tmp_path):
    net = Network()
    x, weights = net.input(4, 256, dtype=np.uint8), net.random(256, 96, dtype=np.uint8)
    y = net.MatMulInteger(x, weights, np.uint8(3), np.uint8(128))
    net.save_dynamic(path := tmp_path / "net.onnx", [y], {x: {0: "rows"}})
    options = {"calls": ["64x256xui8", "8x256xui8"], "threads": 1, "db": tmp_path / "t.db"}
    tuner.export(path, out=tmp_path / "out", **options)
    manifest = json.loads((tmp_path / "out/host/configs.json").read_text())
    explained = tuner.explain(path, **options)
    shipped = {each["name"]: (each["strategy"], each["knobs"]) for each in manifest["dispatches"]}
    assert {x.name: (x.config.strategy, dict(x.config.knobs)) for x in explained} == shipped
    assert list(explained.rewriting.applied if explained.rewriting else ()) == manifest["rewrites"]
