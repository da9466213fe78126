"""Nothing is exported that is wrong, whether a kernel, IREE or an importer is at fault."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import tuner
from strategies import registry
from tests.support.chains import wrong_contraction
from tests.support.commands import NO_DATA_TILING, normal, run_exported
from tests.support.tasks import KERNELS
from tuner.selection.outputs import OutputCheck
from tuner.tracing.arguments import choose_arguments

pytestmark = pytest.mark.slow

PRODUCT = KERNELS / "matmul_f32_127x251x509.mlir"


@pytest.mark.parametrize("is_from_first_release", [True, False])
def test_a_stored_winner_whose_kernel_became_wrong_is_not_exported(
    tmp_path, monkeypatch, is_from_first_release, tuned_builds_win
):
    options = {"threads": 1, "compile_flags": [NO_DATA_TILING], "db": tmp_path / "db"}
    host = tuner.tune(PRODUCT, trials=2, out=tmp_path / "old", **options).targets["host"]
    assert host.dispatches[0].config.strategy == "contraction"
    if is_from_first_release:  # Its migration leaves the generator empty.
        with closing(sqlite3.connect(tmp_path / "db")) as connection, connection:
            connection.execute("UPDATE trials SET generator = ''")
    monkeypatch.setitem(registry._STRATEGIES, "contraction", wrong_contraction)
    host = tuner.export(PRODUCT, out=tmp_path / "new", **options).targets["host"]
    assert host.trials["wrong_result"] and host.dispatches[0].config.strategy != "contraction"
    a, b = normal((127, 509), (509, 251))
    found = run_exported(PRODUCT, tmp_path / "new/host", [a, b])
    np.testing.assert_allclose(found, a @ b, atol=1e-3)


def test_the_reference_decides_between_a_stock_build_and_a_tuned_one(listing_of, executor):
    listing = listing_of(PRODUCT)
    arguments = choose_arguments(listing)[0]
    a, b = arguments.values
    right, wrong = a @ b, a @ b
    wrong[100, 7] += 1
    check = OutputCheck(listing, arguments, executor)
    assert check.difference([wrong], is_stock=True) is None
    assert check.difference([right], is_stock=False) is None
    assert "[100, 7]" in check.refutation([wrong])


def write_op(path, node, shape, opset=19):
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    graph = helper.make_graph([node], "g", [given], [onnx.ValueInfoProto(name="y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def export_and_compare(path, shape):
    folder = path.parent
    tuner.export(path, threads=1, compile_flags=[NO_DATA_TILING], db=folder / "db", out=folder)
    (data,) = normal(shape)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": data})
    found = run_exported(folder / "program.mlirbc", folder / "host", [data])
    np.testing.assert_allclose(found, expected, atol=1e-5)
    return json.loads((folder / "host/configs.json").read_text())


def test_an_average_pool_that_hangs_over_its_pads_is_exported(tmp_path):
    window = {"kernel_shape": [5, 5], "strides": [2, 2], "pads": [1] * 4}
    node = helper.make_node("AveragePool", ["x"], ["y"], ceil_mode=1, count_include_pad=1, **window)
    export_and_compare(write_op(tmp_path / "m.onnx", node, [1, 48, 32, 32]), (1, 48, 32, 32))
