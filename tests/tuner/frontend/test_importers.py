import codecs
import importlib.util

import iree.runtime
import numpy as np
import onnx
import pytest
import tflite

from tests.support.commands import PLAIN_MATMUL
from tests.support.lowering import run
from tests.support.models import WIDTH, write_onnx, write_tflite
from tuner.errors import InputError
from tuner.frontend.program import load_program
from tuner.options.settings import ProgramOptions
from tuner.targets import target_flags

WITH_PARAMETER = """
util.global private @bias = #flow.parameter.named<"model"::"bias"> : tensor<64xf32>
func.func @main(%a: tensor<64xf32>) -> tensor<64xf32> {
  %bias = util.global.load @bias : tensor<64xf32>
  %sum = arith.addf %a, %bias : tensor<64xf32>
  return %sum : tensor<64xf32>
}
"""


@pytest.mark.parametrize(("write", "name"), [(write_onnx, "m.onnx"), (write_tflite, "m.tflite")])
def test_a_truncated_model_is_called_so(load, tmp_path, write, name):
    path = write(tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="is truncated"):
        load(path)


def test_an_unsupported_onnx_op_is_named(load, tmp_path):
    with pytest.raises(InputError, match=r"does not support:\n.*Frobnicate"):
        load(write_onnx(tmp_path / "m.onnx", "Frobnicate", "acme"), ["1x4xi64"])


def test_an_unsupported_tflite_op_is_named(load, tmp_path):
    with pytest.raises(InputError, match=r"not supported.*complex_abs"):
        load(write_tflite(tmp_path / "m.tflite", tflite.BuiltinOperator.COMPLEX_ABS))


def test_a_wrong_input_is_told_what_the_model_takes(load, tmp_path):
    with pytest.raises(InputError, match=r"takes \?x\?xi64 there, not 1x4xf32"):
        load(write_onnx(tmp_path / "m.onnx"), ["1x4xf32"])


def test_a_missing_extra_gives_the_install_command(load, tmp_path, monkeypatch):
    path = write_onnx(tmp_path / "m.onnx")
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install '/.*\[onnx\]'"):
        load(path)


def test_a_dynamic_tflite_batch_follows_the_input(listing_of, tmp_path):
    listing = listing_of(write_tflite(tmp_path / "m.tflite"), [f"4x{WIDTH}xf32"])
    assert listing.program.calls[0].inputs[0].parameter.shape == (4, WIDTH)
    assert not any(entry.dispatch.scalars for entry in listing.entries)


def test_weights_come_from_a_parameter_archive(load, tmp_path, target, executor):
    path, archive, bias = (
        tmp_path / "p.mlir",
        tmp_path / "my weights.irpa",
        np.arange(64, dtype="f"),
    )
    path.write_text(WITH_PARAMETER)
    index = iree.runtime.ParameterIndex()
    index.add_buffer("bias", bias)
    index.create_archive_file(str(archive))
    with pytest.raises(InputError, match=r"@bias.*--parameters"):
        load(path)
    flags = target_flags(target)
    program = load_program(ProgramOptions(path, parameters=(f"model={archive}",)), flags, executor)
    binary = executor.compile(program.source.read(), flags, None, 60).result().output
    np.testing.assert_array_equal(run(binary, bias)[0], 2 * bias)


def test_only_a_file_that_iree_refuses_is_converted(load):
    assert load(codecs.BOM_UTF8 + PLAIN_MATMUL.encode()).is_converted
    assert not load(PLAIN_MATMUL).is_converted


def test_external_weights_may_be_links_as_in_a_hugging_face_cache(load, tmp_path):
    for name in ("blobs", "snapshot", "elsewhere"):
        (tmp_path / name).mkdir()
    write_onnx(tmp_path / "blobs/m.onnx", save_as_external_data=True, location="m.data")
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    assert load(tmp_path / "snapshot/m.onnx", ["1x4xi64"]).is_converted
    (tmp_path / "blobs/m.data").rename(tmp_path / "elsewhere/m.data")
    (tmp_path / "blobs/m.data").symlink_to("../elsewhere/m.data")
    with pytest.raises(InputError, match="not a file in the model's folder"):
        load(tmp_path / "snapshot/m.onnx", ["1x4xi64"])


def test_local_functions_are_inlined(listing_of, tmp_path):
    model = onnx.load(write_onnx(path := tmp_path / "m.onnx", "Twice", "acme"))
    body = [onnx.helper.make_node("Add", ["a", "a"], ["b"])]
    opsets = [onnx.helper.make_opsetid("", 11)]
    model.functions.append(onnx.helper.make_function("acme", "Twice", ["a"], ["b"], body, opsets))
    onnx.save(model, path)
    assert listing_of(path, ["1x4xi64"]).entries


def test_each_dynamic_tflite_size_follows_its_own_input(listing_of, tmp_path):
    path = write_tflite(tmp_path / "m.tflite", signature=(-1, -1), shape=(1, 1))
    assert listing_of(path, ["3x5xf32"]).program.calls[0].inputs[0].parameter.shape == (3, 5)


def test_weights_may_be_resources_as_pytorch_exporters_write_them(listing_of, executor):
    values = np.arange(300, dtype=np.float32)
    listing = listing_of(f"""
    util.global private @bias = dense_resource<blob> : tensor<300xf32>
    func.func @main(%a: tensor<300xf32>) -> tensor<300xf32> {{
      %bias = util.global.load @bias : tensor<300xf32>
      %sum = arith.addf %a, %bias : tensor<300xf32>
      return %sum : tensor<300xf32>
    }}
    {{-# dialect_resources: {{ builtin: {{ blob: "0x04000000{values.tobytes().hex()}" }} }} #-}}""")
    assert any(values.tobytes() in data.tobytes() for data in listing.constants.values())
    binary = executor.compile(listing.program.source.read(), listing.flags, None, 60).result()
    np.testing.assert_array_equal(run(binary.output, values)[0], 2 * values)
