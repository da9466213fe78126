"""Jobs whose program is rewritten."""

import json

import numpy as np
import pytest

import tuner
from rewrites.mlir import writing
from tests.support.commands import NO_DATA_TILING, normal, run_exported, tuner_json
from tests.support.networks import Network
from tuner.frontend import rewriting

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tuned_builds_win")]

(WEIGHTS,) = normal((64, 192))
DENSE = f"""
func.func @main(%a: tensor<24x64xf32>) -> tensor<24x192xf32> {{
  %w = arith.constant dense<"0x{WEIGHTS.tobytes().hex()}"> : tensor<64x192xf32>
  %zeros = arith.constant dense<0.0> : tensor<24x192xf32>
  %product = linalg.matmul ins(%a, %w : tensor<24x64xf32>, tensor<64x192xf32>)
                           outs(%zeros : tensor<24x192xf32>) -> tensor<24x192xf32>
  return %product : tensor<24x192xf32>
}}
"""

TARGETS = """
version = 1
[targets.narrow]
triple = "x86_64"
cpu = "nehalem"
measure = "native"
"""


def _write_model(folder):
    net = Network()
    a, weights = net.input(128, 256, dtype=np.uint8), net.random(256, 96, dtype=np.uint8)
    product = net.MatMulInteger(a, weights, np.uint8(3), np.uint8(128))
    return net, net.save(folder / "net.onnx", product)


def _export(program, **options):
    folder = program.parent
    options |= {"compile_flags": [NO_DATA_TILING]}
    return tuner.export(program, threads=1, db=folder / "t.db", out=folder / "out", **options)


@pytest.fixture(scope="module")
def exported(tmp_path_factory, tuned_builds_win):
    """A model's export for two CPUs."""
    folder = tmp_path_factory.mktemp("rewritten")
    net, expected = _write_model(folder)
    (folder / "targets.toml").write_text(TARGETS)
    options = {"targets": ["host", "narrow"], "targets_file": folder / "targets.toml"}
    return folder, net, expected, _export(folder / "net.onnx", **options).targets


def test_a_model_is_rewritten_verified_and_resumed(exported):
    folder, *_, first = exported
    manifest = json.loads((folder / "out/host/configs.json").read_text())
    assert "pack_weights" in manifest["rewrites"]
    assert list(first["host"].rewrites) == manifest["rewrites"]
    stored = len(tuner.trials(db=folder / "t.db"))
    assert _export(folder / "net.onnx").targets["host"].rewrites
    assert len(tuner.trials(db=folder / "t.db")) == stored
    assert tuner.verify(folder / "net.onnx", folder / "out").ok


def test_no_rewrite_keeps_the_model_as_it_is(tmp_path):
    _write_model(tmp_path)
    result = tuner_json(
        tmp_path,
        "export",
        "net.onnx",
        "--threads=1",
        "--no-rewrite",
        f"--compile-flag={NO_DATA_TILING}",
    )
    assert not result["targets"]["host"]["rewrites"]


def test_one_program_file_serves_the_layouts_of_several_targets(exported):
    folder, net, expected, results = exported
    for name in ("host", "narrow"):
        assert results[name].rewrites
        got = run_exported(folder / "out/program.mlirbc", folder / "out" / name, net.feed.values())
        np.testing.assert_array_equal(got, expected)


def test_a_users_own_file_is_rewritten_only_on_request(tmp_path):
    (program := tmp_path / "dense.mlir").write_text(DENSE)
    options = {"threads": 1, "db": tmp_path / "t.db", "out": tmp_path / "out"}
    result = tuner.tune(program, trials=1, **options).targets["host"]
    assert not result.rewrites and not (tmp_path / "out/program.mlirbc").exists()
    assert any("--rewrite is likely to pay" in warning for warning in result.warnings)
    explained = tuner.explain(program, rewrite=True, threads=1, db=tmp_path / "t.db")
    assert "unpack" in explained[0].description


def test_a_version_that_computes_something_else_is_taken_back(tmp_path, monkeypatch):
    net, expected = _write_model(tmp_path)
    tiled = writing._tiled
    monkeypatch.setattr(writing, "_tiled", lambda node: tiled(node) // 2)
    monkeypatch.setattr(rewriting, "offloaded", lambda work, *arguments, **_: work(*arguments))
    result = _export(tmp_path / "net.onnx").targets["host"]
    assert not result.rewrites and any("(rewritten) failed" in each for each in result.warnings)
    got = run_exported(tmp_path / "out/program.mlirbc", tmp_path / "out/host", net.feed.values())
    np.testing.assert_array_equal(got, expected)


def test_a_variant_does_not_lead_by_a_dispatch_that_cannot_be_timed(tmp_path):
    net = Network()
    net.save(tmp_path / "net.onnx", net.TopK(net.input(1, 400_000), np.array([3]), results=2)[0])
    assert "top_k" in _export(tmp_path / "net.onnx").targets["host"].rewrites


def test_a_torch_export_archive_is_a_program(tmp_path):
    torch = pytest.importorskip("torch")
    nn, (image,) = torch.nn, normal((1, 8, 12, 12))
    layers = nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.GELU(), nn.LayerNorm(12)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 144, 10)).eval()
    torch.export.save(torch.export.export(model, (torch.tensor(image),)), tmp_path / "net.pt2")
    result = _export(tmp_path / "net.pt2").targets["host"]
    assert result.variants[0].name == "rewritten" and not result.variants[0].note
    got = run_exported(tmp_path / "out/program.mlirbc", tmp_path / "out/host", [image])
    np.testing.assert_allclose(got, model(torch.tensor(image)).detach(), atol=1e-4)
