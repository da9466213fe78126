"""Programs that are plain to their authors, from the file to a build with the export."""

import numpy as np
import pytest

import tuner
from tests.support.commands import NO_DATA_TILING, normal, run_exported

pytestmark = pytest.mark.slow

SCALED = """// Mise à l'échelle.
#place = loc("modèle.py":3:4)
func.func private @helper(%x: tensor<f32>) -> tensor<f32> {
  %y = arith.mulf %x, %x : tensor<f32> loc(callsite("square" at #place))
  return %y : tensor<f32>
}
func.func @"carré \\"a/b\\""(%x: tensor<f32>, %none: tensor<0x4xf32>, %n: i32)
    -> (tensor<f32>, tensor<0x4xf32>) {
  %y = call @helper(%x) : (tensor<f32>) -> tensor<f32>
  %z = arith.addf %none, %none : tensor<0x4xf32>
  return %y, %z : tensor<f32>, tensor<0x4xf32>
}
"""
DYNAMIC = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.mulf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}"""


@pytest.fixture
def tune(tmp_path):
    def tune(program, **options):
        options |= {"db": tmp_path / "où/essais.db", "out": tmp_path / "où/réglé 1"}
        result = tuner.tune(program, threads=1, trials=2, compile_flags=[NO_DATA_TILING], **options)
        return result.targets["host"], options["out"]

    return tune


def test_odd_names_operands_and_line_ends_are_tuned(tune, tmp_path):
    (program := tmp_path / "mon modèle.mlir").write_text(SCALED, "utf-8-sig", newline="\r\n")
    host, out = tune(program)
    assert host.trials["ok"] + host.trials["duplicate"] == 2 and host.speedup
    assert "program.mlirbc" in host.command and tuner.verify(program, out).ok


def test_a_program_that_iree_cannot_compile_is_bad_input(tune, tmp_path):
    (program := tmp_path / "index.mlir").write_text(
        DYNAMIC.replace("?xf32", "8xindex").replace("mulf", "muli")
    )
    with pytest.raises(tuner.InputError, match=r"even with no spec.*index types"):
        tune(program)
    assert not (tmp_path / "où").exists()


def test_a_timeout_that_spoils_a_job_is_named(tmp_path):
    (program := tmp_path / "dynamic.mlir").write_text(DYNAMIC)
    options = {"inputs": ["64xf32"], "db": tmp_path / "tuning.db", "out": tmp_path / "tuned"}
    result = tuner.tune(program, threads=1, trials=2, compile_timeout="1ms", **options)
    assert "raise --compile-timeout" in "\n".join(result.targets["host"].warnings)


def test_a_program_that_is_called_with_nothing_has_nothing_to_tune(tune, tmp_path):
    (program := tmp_path / "dynamic.mlir").write_text(DYNAMIC)
    host, out = tune(program, inputs=["0xf32"])
    assert any("nothing to tune" in each for each in host.warnings)
    (x,) = normal((5,))
    np.testing.assert_array_equal(run_exported(program, out / "host", [x]), x * x)


ROTATED = """func.func @main(%x: tensor<2xcomplex<f32>>) -> tensor<2xf32> {
  %w = util.unfoldable_constant dense<[(0.0, 1.0), (2.0, 0.5)]> : tensor<2xcomplex<f32>>
  %y = stablehlo.multiply %x, %w : tensor<2xcomplex<f32>>
  %re = stablehlo.real %y : (tensor<2xcomplex<f32>>) -> tensor<2xf32>
  return %re : tensor<2xf32>
}"""
MAGNITUDE = """func.func @main(%x: tensor<64xcomplex<f32>>) -> tensor<64xf32> {
  %empty = tensor.empty() : tensor<64xf32>
  %y = linalg.map ins(%x : tensor<64xcomplex<f32>>) outs(%empty : tensor<64xf32>)
    (%z: complex<f32>, %unused: f32) {
      %size = complex.abs %z : complex<f32>
      linalg.yield %size : f32
    }
  return %y : tensor<64xf32>
}"""
PACKED_BITS = """!bits = tensor<8xi1, #iree_encoding.packed_storage>
func.func @main(%x: tensor<1xi8>, %y: tensor<1xi8>) -> tensor<1xi8> {
  %a = flow.tensor.bitcast %x : tensor<1xi8> -> !bits
  %b = flow.tensor.bitcast %y : tensor<1xi8> -> !bits
  %empty = tensor.empty() : !bits
  %c = linalg.map { arith.xori } ins(%a, %b : !bits, !bits) outs(%empty : !bits)
  %z = flow.tensor.bitcast %c : !bits -> tensor<1xi8>
  return %z : tensor<1xi8>
}"""


def test_complex_arguments_and_constants_are_tuned(tune, tmp_path):
    (program := tmp_path / "rotated.mlir").write_text(ROTATED)
    host, _ = tune(program)
    assert host.trials["ok"] + host.trials["duplicate"] == 2


def test_packed_booleans_are_left_to_iree(tune, tmp_path):
    (program := tmp_path / "bits.mlir").write_text(PACKED_BITS)
    host, out = tune(program)
    assert "packs booleans" in host.dispatches[0].note and tuner.verify(program, out).ok


def test_a_dispatch_that_cannot_be_read_is_timed_and_named(tune, tmp_path):
    (program := tmp_path / "magnitude.mlir").write_text(MAGNITUDE)
    (kept,) = tune(program)[0].dispatches
    assert "complex.abs" in kept.note and kept.default_seconds > 0
