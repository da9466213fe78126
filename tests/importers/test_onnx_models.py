"""Whole small models, at other sizes and on other data than they were imported for."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from importers.errors import ModelError
from importers.formats import Model
from importers.running import perform
from tests.importers.test_control_flow import saved
from tests.support.commands import normal
from tests.support.networks import Network
from tests.support.onnx_cases import MS, on_onnxruntime

MODELS = Path(__file__).parent / "models"


def agree(module, path, feed, tolerance=1e-4):
    for got, expected in zip(
        module(*feed.values()), on_onnxruntime(onnx.load(path), feed), strict=True
    ):
        np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)


def test_an_lstm_heeds_the_lengths_of_a_padded_batch(build_model):
    path = MODELS / "bilstm_lengths.onnx"
    agree(
        build_model(path),
        path,
        {"x": normal((20, 3, 16))[0], "lengths": np.int32([20, 7, 13])},
        1e-5,
    )


def test_a_log_sum_exp_does_not_overflow(build_model):
    path = MODELS / "logsumexp_offset.onnx"
    agree(build_model(path), path, {"x": normal((8, 64))[0] + 100}, 1e-6)


def test_the_real_bins_of_an_stft_have_the_phase_that_pytorch_gives_them(build_model, tmp_path):
    net = Network()
    spectrum = net.STFT(net.input(1, 400, 1), np.int64(5), np.ones(20, np.float32))
    net.save(path := tmp_path / "m.onnx", spectrum)
    imaginary = build_model(path)(*net.feed.values())[0][0, :, [0, 10], 1]
    assert imaginary.min() > 0
    assert imaginary.max() < 1e-20


def test_unsigned_results_and_doubles_keep_their_types(build_model, tmp_path):
    path = saved(
        tmp_path,
        "g (uint8[2] x, double[2] d) => (uint8[2] y, double[2] e) { y = Add(x, x)  e = Exp(d) }",
    )
    agree(build_model(path), path, {"x": np.uint8([98, 3]), "d": np.array([1e-9, 300.0])}, 1e-13)


def test_a_raw_mask_may_be_dynamic_and_a_norm_may_be_of_an_early_opset(build_model, tmp_path):
    net = Network(14)
    x, mask = net.input(2, 5, 8), net.input(data=np.ones((2, 5), np.int32))
    normed = net.SimplifiedLayerNormalization(x, net.random(8))
    y = net.Attention(normed, net.random(8, 24), net.random(24), mask, num_heads=2, domain=MS)
    y = net.MultiHeadAttention(
        y, x, net.FusedMatMul(x, net.random(8, 8), transB=1, domain=MS), num_heads=2, domain=MS
    )
    net.save_dynamic(
        path := tmp_path / "m.onnx", [y], {name: {0: "batch", 1: "tokens"} for name in (x, mask)}
    )
    padding = (np.arange(7) < [[7], [2], [4]]).astype(np.int32)
    agree(build_model(path), path, {x: normal((3, 7, 8))[0], mask: padding}, 1e-3)


def test_grouped_queries_take_their_total_length_as_an_input(build_model, tmp_path):
    net = Network(14)
    x, cache = net.input(2, 1, 64), [net.input(2, 1, 3, 16) for _ in range(2)]
    lengths = net.input(data=np.int32([3, 3])), net.input(data=np.array(4, np.int32))
    results = net.GroupQueryAttention(
        x, "", "", *cache, *lengths, num_heads=2, kv_num_heads=1, results=3, domain=MS
    )
    net.save_dynamic(
        path := tmp_path / "m.onnx",
        results,
        {x: {1: "new"}} | {name: {2: "past"} for name in cache},
    )
    module = build_model(path)
    for new, past, lasts in (5, 0, [4, 4]), (1, 6, [6, 2]):
        values = (
            *normal((2, new, 64), *[(2, 1, past, 16)] * 2),
            np.int32(lasts),
            np.array(new + past, np.int32),
        )
        agree(module, path, dict(zip(net.feed, values, strict=True)))


def test_a_branch_sees_only_the_used_part_of_a_fixed_cache(build_model, tmp_path):
    text = """g (float[n, 2] past, float[1, 2] new, bool c) => (float[m, 2] present, float y) {
        present = Concat<axis = 0>(past, new)
        y = If (c) <then_branch = a () => (float t) { t = ReduceMean<keepdims = 0>(past) },
                    else_branch = b () => (float e) { e = ReduceMean<keepdims = 0>(present) }> }"""
    module = build_model(
        saved(tmp_path, text), *([(8, 2), (1, 2), (), (n,)] for n in (1, 3)), fixed_cache=True
    )
    buffer, used = np.float32([[1, 1]] * 2 + [[100, 100]] * 6), np.zeros(2, np.int64)
    assert [module(buffer, np.float32([[4, 4]]), each, used)[1] for each in (True, False)] == [1, 2]


def test_one_refusal_lists_every_op_with_a_layer(tmp_path):
    text = """g (float[1, 1, 2, 2] x) => (float[2] y) {
        [first] a = Frobnicate(x)  [second] b = Relu<slope = 2>(a)  [third] c = Frobnicate(b)
        s = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>()
            [fourth] d = Resize<mode = "area">(x, , s)  y = Add(c, d) }"""
    with pytest.raises(ModelError) as refusal:
        perform("convert", Model(saved(tmp_path, text)))
    assert str(refusal.value).splitlines()[1:] == [
        "  Frobnicate, in layer 'first'",
        "  Relu with the attribute slope, in layer 'second'",
        "  Resize with the mode 'area', in layer 'fourth'",
    ]


def test_sizes_that_do_not_fit_name_their_layer(tmp_path):
    path = saved(tmp_path, "g (float[n] a, float[m] b) => (float[n] y) { [sum] y = Add(a, b) }")
    with pytest.raises(
        ModelError, match="the shape 3 does not broadcast to 2, in the Add of layer 'sum'"
    ):
        perform("convert", Model(path, lambda _: [[(2,), (3,)]]))


def test_graphs_that_nest_too_deeply_are_not_called_truncated(tmp_path):
    model = onnx.load(path := saved(tmp_path, "g (bool c) => (bool y) { y = Not(c) }"))
    graph = model.graph
    for _ in range(120):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
        graph.name = "inner"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="nests graphs deeper than"):
        perform("convert", Model(path))
