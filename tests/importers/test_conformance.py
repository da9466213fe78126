"""A build is compared with the user's own file on its own runtime, and with nothing else."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from dispatch_ir.reference.comparison import tolerance_for
from importers.formats import Model
from importers.onnx.definitions import DEFINITIONS
from importers.running import IS_CONFINED
from importers.tflite.reading import pack, unpack
from tests.support.commands import normal
from tests.support.networks import Network
from tests.support.onnx_cases import MS
from tuner.errors import InputError
from tuner.selection.conformance import Conformance
from tuner.targets import resolve_target, target_flags

INT8, FLOAT = schema.TensorType.INT8, schema.TensorType.FLOAT32


@pytest.fixture
def judge(build_model, executor):
    """Says how a stock build, with a change to its first output, differs from the runtime."""

    def difference(path, inputs, bits=32, change=lambda output: output):
        first, *others = build_model(path)(*inputs)
        conformance = Conformance(Model(path), inputs, tolerance_for(bits))
        return conformance.difference(
            [change(first), *others], target_flags(resolve_target("host", 1)), executor
        )

    token = IS_CONFINED.set(True)  # The importer then sees what a test has patched.
    yield difference
    IS_CONFINED.reset(token)


def test_a_definition_that_is_a_little_wrong_is_refused_by_its_layer(judge, tmp_path, monkeypatch):
    net = Network()
    x = net.Cast(net.input(8, 64), to=10)
    net.save(path := tmp_path / "m.onnx", net.Add(net.QuickGelu(x, domain=MS), x))
    right = DEFINITIONS[MS, "QuickGelu"]
    monkeypatch.setitem(
        DEFINITIONS,
        (MS, "QuickGelu"),
        replace(right, function=lambda x: right.function(x, alpha=1.4)),
    )
    with pytest.raises(
        InputError, match=r"QuickGelu of layer 'QuickGelu1_0'.*differently from onnxruntime"
    ):
        judge(path, list(net.feed.values()), bits=16)


def test_flipped_roundings_pass_and_an_error_does_not(judge, tmp_path):
    net = Network()
    x = net.input(64, 96)
    for _ in range(6):
        weights = net.random(96, 96, dtype=np.int8) // 2
        x = net.LayerNormalization(
            net.DynamicQuantizeMatMul(x, weights, 0.01, np.int8(0), domain=MS), net.random(96)
        )
    net.save(path := tmp_path / "m.onnx", x)
    inputs = list(net.feed.values())
    assert judge(path, inputs) is None
    assert "by onnxruntime" in judge(path, inputs, change=lambda output: output * np.float32(1.3))


def test_a_burst_in_a_chaotic_output_passes_and_a_broad_error_does_not(judge, tmp_path):
    net = Network()
    x, is_wild = net.input(40, 50), np.arange(50) == 7
    noise = net.Mod(net.Mul(x, np.float32(3e5)), np.float32(1), fmod=1)
    net.save(path := tmp_path / "m.onnx", net.Add(x, net.Mul(noise, is_wild * np.float32(90))))
    inputs, burst = list(net.feed.values()), 1 + is_wild * np.float32(9)
    assert judge(path, inputs, change=lambda output: output * burst) is None
    assert "by onnxruntime" in judge(path, inputs, change=lambda output: output * burst + 0.01)


def test_silence_does_not_pass_for_an_output_that_is_all_noise(judge, tmp_path):
    net = Network()
    noise = net.Mod(net.Mul(net.input(40, 50), np.float32(3e7)), np.float32(7), fmod=1)
    net.save(path := tmp_path / "m.onnx", noise)
    inputs = list(net.feed.values())
    assert judge(path, inputs, change=lambda output: output[::-1]) is None
    assert "by onnxruntime" in judge(path, inputs, change=np.zeros_like)


def test_an_op_is_not_blamed_for_the_last_digits_of_its_runtime(judge, tmp_path):
    net = Network()
    net.save(path := tmp_path / "m.onnx", net.Sigmoid(net.Add(net.input(8, 64), np.float32(-14))))
    assert "by onnxruntime" in judge(path, list(net.feed.values()), change=np.negative)


def test_an_op_is_not_blamed_for_the_noise_in_a_sum_that_cancels(judge, tmp_path):
    net = Network()
    spectrum = net.STFT(net.input(1, 400, 1), np.int64(5), np.ones(20, np.float32))
    net.save(path := tmp_path / "m.onnx", spectrum)
    assert "by onnxruntime" in judge(path, list(net.feed.values()), change=np.negative)


def tflite_of(path, tensors, ops):
    """A tensor is a shape, a type, a scale and data. An op is a name, tensors and options."""
    flat, graph = schema.ModelT(), schema.SubGraphT()
    flat.version, flat.subgraphs, flat.buffers, flat.operatorCodes = (
        3,
        [graph],
        [schema.BufferT()],
        [],
    )
    graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [], [0], [len(tensors) - 1]
    for number, (shape, kind, scale, data) in enumerate(tensors):
        flat.buffers.append(
            schema.BufferT(None if data is None else data.reshape(-1).view(np.uint8))
        )
        grid = scale and schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
        graph.tensors.append(schema.TensorT(shape, kind, number + 1, f"t{number}", grid))
    for name, inputs, output, options in ops:
        code = getattr(schema.BuiltinOperator, name)
        flat.operatorCodes.append(schema.OperatorCodeT(code, None, 2, code))
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1], 0)
        graph.operators.append(
            schema.OperatorT(len(graph.operators), inputs, [output], kind, options)
        )
    path.write_bytes(pack(flat))
    return path


def test_dynamic_range_weights_of_tflite_are_widened_on_both_sides(judge, tmp_path):
    weights = np.random.default_rng(0).integers(-127, 128, (32, 64), np.int8)
    tensors = [
        ([4, 64], FLOAT, None, None),
        ([32, 64], INT8, 0.01, weights),
        ([4, 32], FLOAT, None, None),
    ]
    path = tflite_of(
        tmp_path / "m.tflite",
        tensors,
        [("FULLY_CONNECTED", [0, 1, -1], 2, schema.FullyConnectedOptionsT())],
    )
    assert judge(path, normal((4, 64))) is None
    assert judge(path, normal((4, 64)), change=lambda output: output + np.float32(0.01))


def test_sparse_weights_of_tflite_are_expanded(build_model, tmp_path):
    dense = np.array([[0, 2, 0], [3, 0, 5]], np.float32)
    shapes = [1, 3], [2, 3], [2, 3], [1, 2]
    tensors = [
        (x, FLOAT, None, dense[dense != 0] if n == 1 else None) for n, x in enumerate(shapes)
    ]
    ops = [
        ("DENSIFY", [1], 2, None),
        ("FULLY_CONNECTED", [0, 2, -1], 3, schema.FullyConnectedOptionsT()),
    ]
    flat = unpack(path := tflite_of(tmp_path / "m.tflite", tensors, ops))
    starts, columns = (
        (schema.SparseIndexVector.Int32Vector, schema.Int32VectorT(x))
        for x in ([0, 1, 3], [1, 0, 2])
    )
    axes = [
        schema.DimensionMetadataT(schema.DimensionType.DENSE, 2),
        schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR, 0, *starts, *columns),
    ]
    flat.subgraphs[0].tensors[1].sparsity = schema.SparsityParametersT([0, 1], None, axes)
    flat.operatorCodes[0].version = 1
    path.write_bytes(pack(flat))
    [x] = normal((1, 3))
    np.testing.assert_allclose(build_model(path)(x)[0], x @ dense.T, rtol=1e-6)


def test_a_dequantized_output_of_tflite_may_be_one_level_off(judge, tmp_path):
    small, large = [1, 4, 5, 2], [1, 16, 20, 2]
    tensors = [
        (small, FLOAT, None, None),
        (small, INT8, 0.03, None),
        ([2], schema.TensorType.INT32, None, np.int32([16, 20])),
    ]
    tensors += [(large, INT8, 0.03, None), (large, FLOAT, None, None)]
    resize = "RESIZE_BILINEAR", [1, 2], 3, schema.ResizeBilinearOptionsT(halfPixelCenters=True)
    path = tflite_of(
        tmp_path / "m.tflite",
        tensors,
        [("QUANTIZE", [0], 1, None), resize, ("DEQUANTIZE", [3], 4, None)],
    )
    assert judge(path, normal(small)) is None
    assert judge(path, normal(small), change=lambda output: output + np.float32(0.3))


def test_tflite_returns_unsigned_bytes_as_such(build_model, tmp_path):
    tensors = [([4], FLOAT, None, None), ([4], schema.TensorType.UINT8, 1.0, None)]
    [levels] = build_model(tflite_of(tmp_path / "m.tflite", tensors, [("QUANTIZE", [0], 1, None)]))(
        np.float32([196, 3, 0, 255])
    )
    np.testing.assert_array_equal(levels, np.uint8([196, 3, 0, 255]), strict=True)
