"""Targets other than the host: their file, and whole jobs."""

import json
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tuner
from executors.base import Limits
from executors.emulation.tools import tools_for
from executors.local import LocalExecutor
from executors.outcome import Status
from executors.toolchain import compiler_path
from search_spaces.registry import spaces_for
from strategies.emit.buffers import Pool
from tests.support.commands import normal, run_tuner, tuner_json
from tests.support.emulated import matmul, needs_emulator
from tests.support.lowering import run
from tests.support.tasks import tasks_of
from tuner.targets import resolve_target, target_flags

FILE = """version = 1
[targets.wide]
triple = "riscv64"
cpu = "generic-rv64"
features = "+m,+a,+f,+d,+c,+v,+zvl512b"
measure = "instructions"
l2_bytes = 65536
"""


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "program.mlir"
    path.write_text(matmul("f32", "f32", 6, 9, 8))
    return path


@pytest.mark.parametrize(
    ("name", "vector_bytes"), [("rv64", 0), ("rv64v", 32), ("aarch64", 16), ("aarch64-dotprod", 16)]
)
def test_an_emulated_target_has_one_thread_by_default(name, vector_bytes):
    target = resolve_target(name)
    assert (target.vector_bytes, target.threads, target.is_counted) == (vector_bytes, 1, True)
    assert resolve_target(name, 1, target_flags(target)) == target


def test_a_server_is_cut_for_the_threads_that_it_is_given():
    assert Pool.of(resolve_target("graviton3")).slots > 64
    assert resolve_target("graviton3", 64).threads == 64


@pytest.mark.slow
@needs_emulator
def test_a_count_is_that_of_the_busiest_thread(program):
    program.write_text(matmul("f32", "f32", 96, 96, 32))
    places = {"db": program.parent / "t.db", "out": program.parent / "out"}
    options = {"compile_flags": ["--iree-opt-data-tiling=false"], "trials": 2, **places}
    found = tuner.tune(program, targets="graviton2", threads=[1, 4], **options).targets
    one, four = (found[f"graviton2-{threads}t"] for threads in (1, 4))
    assert 2 * four.tuned_instructions < one.tuned_instructions
    assert "--task_topology_group_count=4" in four.run_command


def test_a_file_from_windows_adds_a_target(tmp_path, monkeypatch):
    path = tmp_path / "targets.toml"
    path.write_text(FILE, encoding="utf-8-sig", newline="\r\n")
    listed = tuner_json(tmp_path, "targets", "--targets", path)["targets"]
    assert (listed["wide"]["vector_bytes"], listed["wide"]["l2_bytes"]) == (64, 65536)
    assert [listed[each]["measure"] for each in ("vmvx", "wide")] == ["native", "instructions"]
    monkeypatch.setenv("TUNER_TARGETS", str(path))
    assert resolve_target("wide").has("zvl512b")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "version is 2"),
        ("version = 1", "", "`version` is missing"),
        ("l2_bytes", "l3_bytes", "targets.wide.l3_bytes` is not a key: did you mean"),
        ("65536", "'big'", "targets.wide.l2_bytes"),
        ('"instructions"', '"cycles"', "targets.wide.measure"),
        ("+m,", "m,", "targets.wide.features"),
        ("wide", "host", "targets.host is a built-in"),
        ("wide", '"../up"', "names a folder"),
        ("generic-rv64", "abacus", "target wide: .*abacus"),
        ("[targets", "[[targets", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_by_its_key(old, new, message, tmp_path):
    (tmp_path / "targets.toml").write_text(FILE.replace(old, new))
    with pytest.raises(tuner.InputError, match=message):
        resolve_target("wide", file=tmp_path / "targets.toml")


def test_a_missing_emulator_gives_the_install_command(program, monkeypatch):
    tools_for.cache_clear()
    monkeypatch.chdir(program.parent)
    monkeypatch.setenv("PATH", str(program.parent))
    with pytest.raises(tuner.InputError, match="apt-get install qemu-user"):
        tuner.tune(program, targets="rv64")


@needs_emulator
@pytest.mark.slow
def test_counts_are_never_shown_as_times(program):
    folder, target = program.parent, ("--target", "rv64")
    no_variants = "--compile-flag=--iree-opt-data-tiling=false"
    found = tuner_json(folder, "tune", program, *target, "--trials", 3, no_variants)
    result = found["targets"]["rv64"]
    assert result["measure"] == "instructions" and not result["noisy"]
    assert 0 < result["tuned_instructions"] <= result["default_instructions"]
    assert result["tuned_seconds"] is result["default_seconds"] is None
    (dispatch,) = result["dispatches"]
    assert (dispatch["seconds"], dispatch["instructions"]) == (None, result["tuned_instructions"])
    configs = json.loads((folder / "tuned/rv64/configs.json").read_text())
    assert configs["target"]["measure"] == "instructions"
    answer = run_tuner(folder, "query", "matmul", "6x9x8", "f32", *target)
    assert f"{dispatch['instructions']:,} instructions" in answer.stdout


@pytest.mark.parametrize("flags", [[], ["--iree-vmvx-enable-microkernels"]])
def test_vmvx_takes_distribution_tiles(flags, program):
    (task,) = tasks_of(program, flags=flags, target_name="vmvx")
    (space,) = spaces_for(task.problem)
    configs = [space.settle({}), space.settle({"tile_rows": 2, "tile_columns": 4})]
    with LocalExecutor() as executor:
        outcomes = [executor.try_config(task, each, Limits(60)).result() for each in configs]
    assert [(each.status, each.reason) for each in outcomes] == [(Status.OK, "")] * 2
    assert all(each.code_bytes for each in outcomes)


@pytest.mark.slow
def test_the_command_for_vmvx_compiles(program, monkeypatch):
    monkeypatch.chdir(program.parent)
    no_tiling = ["--iree-opt-data-tiling=false"]
    result = tuner.tune(program, targets="vmvx", threads=1, trials=3, compile_flags=no_tiling)
    vmvx = result.targets["vmvx"]
    assert "microkernels" in [each.name for each in vmvx.variants]
    assert "--iree-codegen-transform-dialect-library=" in vmvx.command
    subprocess.run([compiler_path(), *shlex.split(vmvx.command)[1:]], check=True)
    a, b, c = normal((6, 8), (8, 9), (6, 9))
    np.testing.assert_allclose(run(Path("out.vmfb").read_bytes(), a, b, c)[0], a @ b + c, atol=1e-4)
    assert tuner.verify(program, "tuned").ok
