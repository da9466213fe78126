"""One folder for several CPUs and thread counts, and the lines that it prints."""

import json
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

import iree._runtime_libs
import numpy as np
import pytest

import tuner
from executors.toolchain import compiler_path
from tests.support.commands import NO_DATA_TILING, normal, tuner_json
from tests.support.emulated import matmul
from tests.support.tools import missing_tool
from tuner.api import tuning
from tuner.options.budget import Budget
from tuner.targets import resolve_target

RUNNER = Path(iree._runtime_libs.__file__).with_name("iree-run-module")
A, B, C = normal((18, 44), (44, 37), (18, 37))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """No CPU has the features of both AMD's and Intel's, so ``rare`` is never at hand."""
    if platform.machine() != "x86_64":
        pytest.skip("names x86 CPUs")
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "p.mlir").write_text(matmul("f32", "f32"))
    (folder / "t.toml").write_text(
        'version = 1\n[targets.rare]\ntriple = "x86_64"\ncpu = "x86-64-v4"\n'
        'features = "+fma4,+amx-tile"\nmeasure = "native"'
    )
    np.save(folder / "a.npy", np.asfortranarray(A))
    np.save(folder / "b.npy", B.astype(">f4"))
    np.save(folder / "c.npy", C)
    many = resolve_target("host").threads + 1
    flags = (
        *(f"--input=@{name}.npy" for name in "abc"),
        *("--targets=t.toml", "--target=host", "--target=rare", "--threads=1", f"--threads={many}"),
        f"--compile-flag={NO_DATA_TILING}",
    )
    return folder, many, tuner_json(folder, "export", "p.mlir", *flags)["targets"]


def run_line(folder, result, *extra, prefix=()):
    command = [*prefix, RUNNER, *shlex.split(result["run_command"])[1:], *extra]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_only_what_is_at_hand_is_timed(fleet):
    folder, many, results = fleet
    timed = {"host-1t": True, f"host-{many}t": False, "rare-1t": False, f"rare-{many}t": False}
    assert {name: each["timed"] for name, each in results.items()} == timed
    for name, is_timed in timed.items():
        manifest = json.loads((folder / "tuned" / name / "configs.json").read_text())
        assert manifest["timed"] == is_timed == bool(manifest["cost"])
        assert is_timed or manifest["dispatches"][0]["origin"] == "guessed"
    assert tuner.verify(folder / "p.mlir", folder / "tuned").ok


@pytest.mark.slow
def test_the_run_line_takes_every_array_that_the_job_took(fleet):
    folder, many, results = fleet
    for name in ("host-1t", f"host-{many}t"):
        ran = run_line(folder, results[name], "--output=@y.npy")
        assert ran.returncode == 0, ran.stderr
        np.testing.assert_allclose(np.load(folder / "y.npy"), A @ B + C, atol=1e-4)
    line = results["host-1t"]["run_command"]
    assert "--device_allocator=caching" in line and "--input=@c.npy" in line


@pytest.mark.slow
def test_a_module_names_the_feature_that_its_cpu_lacks(fleet):
    folder, _, results = fleet
    if not shutil.which("qemu-x86_64"):
        missing_tool("qemu-x86_64")
    rare = results["rare-1t"]
    subprocess.run([compiler_path(), *shlex.split(rare["command"])[1:]], cwd=folder, check=True)
    for module in ("tuned/rare-1t/module.vmfb", "out.vmfb"):
        own = {"run_command": rare["run_command"].replace("tuned/rare-1t/module.vmfb", module)}
        ran = run_line(folder, own, prefix=("qemu-x86_64", "-cpu", "Nehalem"))
        assert ran.returncode > 0 and "this CPU lacks avx," in ran.stderr


def test_a_target_keeps_its_share_when_an_earlier_one_overruns():
    overrun = Budget(240, Budget(240).start - 284)
    assert overrun.part(0, 2).seconds == 120 and overrun.part(1, 2).left == pytest.approx(
        120, abs=1
    )
    assert Budget(240).part(1, 2).seconds == pytest.approx(240, abs=1)


def test_a_failed_target_names_the_exports_before_it(tmp_path, monkeypatch):
    def job(request, target, budget, searches):
        if target.name == "vmvx":
            raise budget.too_small("compile it")
        return type("Result", (), {"folder": "tuned/host"}), False

    monkeypatch.setattr(tuning, "_job", job)
    with pytest.raises(tuner.InputError, match=r"vmvx: .*240 s .*for this target.*tuned/host"):
        tuner.tune(
            "p.mlir", targets=["host", "vmvx"], budget=240, db=tmp_path / "db", out=tmp_path / "o"
        )
