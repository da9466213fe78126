"""Jobs with several calls: dynamic sizes, a cache, and weights in an archive."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tuner
from tests.support.commands import NO_DATA_TILING, normal
from tests.support.decoders import SHARED, SIZE, WORDS, call_export, write_decoder
from tuner.job.variant_budget import VariantBudget

pytestmark = pytest.mark.slow

(WEIGHTS,) = normal((64, 96))
TWO_FUNCTIONS = f"""
util.global private @w = dense<"0x{WEIGHTS.tobytes().hex()}"> : tensor<64x96xf32>
util.global private mutable @sum = dense<0.0> : tensor<1x96xf32>
func.func @prefill(%a: tensor<?x64xf32>) -> tensor<?x96xf32> {{
  %w = util.global.load @w : tensor<64x96xf32>
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %a, %c0 : tensor<?x64xf32>
  %empty = tensor.empty(%rows) : tensor<?x96xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x96xf32>) -> tensor<?x96xf32>
  %product = linalg.matmul ins(%a, %w : tensor<?x64xf32>, tensor<64x96xf32>)
                           outs(%zeros : tensor<?x96xf32>) -> tensor<?x96xf32>
  return %product : tensor<?x96xf32>
}}
func.func @decode(%a: tensor<1x64xf32>) -> tensor<1x96xf32> {{
  %w = util.global.load @w : tensor<64x96xf32>
  %sum = util.global.load @sum : tensor<1x96xf32>
  %next = linalg.matmul ins(%a, %w : tensor<1x64xf32>, tensor<64x96xf32>)
                        outs(%sum : tensor<1x96xf32>) -> tensor<1x96xf32>
  util.global.store %next, @sum : tensor<1x96xf32>
  return %next : tensor<1x96xf32>
}}
"""


@pytest.fixture(autouse=True)
def _no_other_variants(monkeypatch):
    """Which variant wins is a matter of speed."""
    monkeypatch.setattr(VariantBudget, "in_order", lambda *_: [])


def _export(program, *calls, **options):
    places = {"db": program.parent / "t.db", "out": program.parent / "out"}
    result = tuner.export(
        program, calls=calls, threads=1, compile_flags=[NO_DATA_TILING], **places, **options
    )
    return result.targets["host"]


def _inputs(new, seen):
    tokens = np.random.default_rng(new).integers(0, WORDS, (1, new))
    return [tokens, *normal(*[(1, SHARED, seen, SIZE)] * 4)]


def _expected(path, inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {f"input{at}": each for at, each in enumerate(inputs)})


def test_one_export_of_a_decoder_serves_every_size(tmp_path):
    write_decoder(path := tmp_path / "decoder.onnx")
    calls = "1x24xi64 4*1x2x0x32xf32", "1x1xi64 4*1x2x30x32xf32 weight=16"
    result = _export(path, *calls, external_weights=True)
    assert {"attention", "narrow_weights", "pack_weights"} <= set(result.rewrites)
    assert (tmp_path / "out/program.mlirbc").stat().st_size < path.stat().st_size
    sizes = [_inputs(*each) for each in ((1, 0), (1, 1), (2, 9), (24, 0), (5, 131), (150, 200))]
    for inputs, run in zip(sizes, call_export(tmp_path / "out/host", "main", *sizes), strict=True):
        for got, expected in zip(run.outputs, _expected(path, inputs), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3)
    assert tuner.verify(path, tmp_path / "out").ok
    tool, *flags = shlex.split(result.run_command)
    subprocess.run([Path(sys.executable).with_name(tool), *flags], check=True, capture_output=True)


def test_a_fixed_cache_gets_the_new_entries_and_keeps_the_rest(tmp_path):
    write_decoder(path := tmp_path / "decoder.onnx")
    calls = "1x24xi64 4*1x2x64x32xf32 0xi64", "1x1xi64 4*1x2x64x32xf32 30xi64 weight=16"
    assert "attention" in _export(path, *calls, fixed_cache=True).rewrites
    tokens, *buffers = _inputs(3, 64)
    calls = [[tokens, *buffers, np.zeros(used, np.int64)] for used in (10, 62)]
    run, overfull = call_export(tmp_path / "out/host", "main", *calls)
    hidden, *presents = _expected(path, [tokens, *(each[:, :, :10] for each in buffers)])
    np.testing.assert_allclose(run.outputs[0], hidden, rtol=1e-3, atol=1e-3)
    for got, present, before in zip(run.outputs[1:], presents, buffers, strict=True):
        np.testing.assert_allclose(got[:, :, :13], present, rtol=1e-3, atol=1e-3)
        np.testing.assert_array_equal(got[:, :, 13:], before[:, :, 13:])
    assert "the cache is full" in overfull.reason
    session, (prompt, *empty) = tuner.load(tmp_path / "out"), _inputs(5, 0)
    assert [each.name for each in session.get_inputs()] == ["input0"]
    steps = [session.run(None, {"input0": part})[0] for part in (prompt[:, :3], prompt[:, 3:])]
    np.testing.assert_allclose(
        np.hstack(steps), _expected(path, [prompt, *empty])[0], rtol=1e-3, atol=1e-3
    )
    session.cache_length = 3
    np.testing.assert_array_equal(session.run(None, {"input0": prompt[:, 3:]})[0], steps[1])


def test_one_export_serves_two_functions_of_which_one_keeps_state(tmp_path):
    (path := tmp_path / "two.mlir").write_text(TWO_FUNCTIONS)
    result = _export(path, "prefill 40x64xf32", "decode weight=8", rewrite=True)
    assert result.variants[0].name == "rewritten" and result.variants[0].prospect_seconds
    assert not [each for each in result.warnings if "failed" in each]
    for function, rows in ("prefill", 1), ("prefill", 77), ("decode", 1):
        (a,) = normal((rows, 64))
        (run,) = call_export(tmp_path / "out/host", function, [a])
        np.testing.assert_allclose(run.outputs[0], a @ WEIGHTS, atol=1e-4)
    assert tuner.verify(path, tmp_path / "out").ok


def test_a_pytorch_model_keeps_the_size_that_its_calls_differ_in(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.ReLU())
    saved = torch.export.export(
        model, (torch.ones(4, 32),), dynamic_shapes=({0: torch.export.Dim("n")},)
    )
    torch.export.save(saved, path := tmp_path / "layer.pt2")
    _export(path, "1x32xf32", "20x32xf32")
    (a,) = normal((37, 32))
    (run,) = call_export(tmp_path / "out/host", "main", [a])
    np.testing.assert_allclose(run.outputs[0], model(torch.from_numpy(a)).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calls": ["decode weight=0"]}, "above zero"),
        ({"calls": ["decode '"]}, "no closing quotation"),
        ({"calls": ["decode"], "inputs": ["1x64xf32"]}, "leave --input out"),
        ({"calls": ["decode", "step"]}, "no public function named 'step'"),
        ({"function": "decode", "fixed_cache": True}, "leave --fixed-cache out"),
    ],
)
def test_bad_calls_are_refused(tmp_path, options, message):
    (path := tmp_path / "two.mlir").write_text(TWO_FUNCTIONS)
    with pytest.raises(tuner.InputError, match=message):
        tuner.export(path, db=tmp_path / "t.db", out=tmp_path / "out", **options)
