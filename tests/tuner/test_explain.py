import re
from dataclasses import replace
from pathlib import Path

import pytest

import tuner
from strategies.spec.indexing import scripts_of
from strategies.spec.writer import build_spec
from tests.support.commands import NO_DATA_TILING, run_tuner
from tests.support.lowering import assignments

WALKTHROUGH = (Path(__file__).parents[2] / "docs/walkthrough.md").read_text()
PROGRAM, COMMAND, *PRINTED, KERNEL, SCRIPT = re.findall(r"```\w+\n(.*?)```", WALKTHROUGH, re.DOTALL)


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
