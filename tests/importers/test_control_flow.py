"""Branches, loops, sequences and random ops."""

import pickle

import numpy as np
import onnx
import onnx.parser
import pytest

from executors.runtime.device import Device, values_of
from importers.errors import ModelError
from importers.formats import Model
from importers.running import perform
from tests.support.commands import normal
from tests.support.onnx_cases import on_onnxruntime

DEVICE = Device(None)
HEADER = '<ir_version: 9, opset_import: ["": 18]>\n'
MODELS = {
    "if": """g (float[n, 4] x, bool c) => (float[m, 4] y) {
        y = If (c) <then_branch = a () => (float[n, 4] t) { t = Relu(x) },
                    else_branch = b () => (float[m, 4] e) { e = Concat<axis = 0>(x, x) }> }""",
    "ranks": """g (float[n, 4] x, bool c) => (float[n, 4] y) {
        u = If (c) <then_branch = a () => (float t) { t = ReduceMax<keepdims = 0>(x) },
                    else_branch = b () => (float[n, 4] e) { e = Relu(x) }>
        rank = Shape(u)  count = Size(rank)  f = Cast<to = 1>(count)  y = Sum(u, x, f) }""",
    "counted": """g (float[n, 4] x, bool c) => (float[n, 4] y, float[5, n, 4] all) {
        count = Constant<value_int = 5>()
        y, all = Loop (count, , x) <body = b (int64 i, bool go, float[n, 4] s)
            => (bool on, float[n, 4] t, float[n, 4] row) {
            on = Identity(go)  f = Cast<to = 1>(i)  u = Tanh(s)  t = Add(u, f)
                row = Mul(t, x) }> }""",
    "maybe counted": """g (float[n, 4] x, bool c) => (float[k] all) {
        count = Size(x)
        y, all = Loop (count, c, x) <body = b (int64 i, bool go, float[n, 4] s)
            => (bool on, float[n, 4] t, float row) {
            on = Identity(go)  t = Add(s, x)  row = ReduceMax<keepdims = 0>(s) }> }""",
    "while": """g (float[n, 4] x, bool c) => (float[m, 4] y, float[k] sums) {
        y, sums = Loop (, c, x) <body = b (int64 i, bool go, float[m, 4] s)
            => (bool on, float[l, 4] t, float total) {
            a = Abs(x)  t = Concat<axis = 0>(s, a)  total = ReduceSum<keepdims = 0>(t)
            limit = Constant<value_float = 40.0>()  on = Less(total, limit) }> }""",
    "scan": """g (float[n, 4] x, bool c) => (float[4] last, float[4, n] y) {
        zero = Constant<value = float[4] {0, 0, 0, 0}>()
        last, y = Scan (zero, x) <num_scan_inputs = 1, scan_input_directions = [1],
            scan_output_axes = [1],
            body = b (float[4] s, float[4] row)
                => (float[4] t, float[4] out) { t = Add(s, row)  out = Neg(t) }> }""",
    "sequence": """g (float[n, 4] x, bool c) => (float[k, n] y) {
        parts = SplitToSequence<axis = 1, keepdims = 0>(x)
        at = Constant<value_int = -1>()  end = SequenceAt(parts, at)  fewer = SequenceErase(parts)
        count = SequenceLength(fewer)  none = SequenceEmpty()
        more = Loop (count, , none) <body = b (int64 i, bool go, seq(float[n]) s)
            => (bool on, seq(float[n]) t) {
            on = Identity(go)  one = SequenceAt(fewer, i)  sum = Add(one, end)
                t = SequenceInsert(s, sum) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(more) }""",
    "sizes from data": """g (float[n, 4] x, bool c) => (float[k] y, float[n, 4] z) {
        zero = Constant<value_float = 9.0>()  sign = Cast<to = 1>(c)  level = Mul(zero, sign)
        above = Greater(x, level)  places = NonZero(above)  points = Transpose(places)
        kept = GatherND(x, points)  y = Exp(kept)  z = ScatterND(x, points, y) }""",
}


def saved(folder, text):
    onnx.save(onnx.parser.parse_model(HEADER + text), path := folder / "model.onnx")
    return path


@pytest.mark.parametrize("name", MODELS)
def test_one_module_follows_onnxruntime_for_any_size_and_condition(build_model, tmp_path, name):
    module = build_model(path := saved(tmp_path, MODELS[name]))
    for rows, condition in (3, True), (1, False), (6, False):
        feed = {"x": normal((rows, 4))[0], "c": np.array(condition)}
        pairs = zip(module(*feed.values()), on_onnxruntime(onnx.load(path), feed), strict=True)
        for got, expected in pairs:
            np.testing.assert_allclose(got, expected, 1e-5, 1e-6, strict=True)


def test_a_branch_that_does_not_fit_the_sizes_fails_only_when_it_is_taken(build_model, tmp_path):
    text = """g (float[6] x, bool c) => (float[a, b] y) {
        y = If (c) <then_branch = a () => (float[2, 3] t) {
            s = Constant<value_ints = [2, 3]>() t = Reshape(x, s) },
                    else_branch = b () => (float[2, 2] e) {
                        r = Constant<value_ints = [2, 2]>() e = Reshape(x, r) }> }"""
    module, x = build_model(saved(tmp_path, text)), np.arange(6, dtype=np.float32)
    np.testing.assert_array_equal(module(x, True)[0], x.reshape(2, 3))
    with pytest.raises(RuntimeError, match="6 elements do not fit the shape 2x2"):
        module(x, False)


def test_a_branch_on_a_known_size_is_not_written(tmp_path):
    text = """g (float[2] x) => (float[2] y) {
        n = Size(x)  two = Constant<value_int = 2>()  c = Equal(n, two)
        y = If (c) <then_branch = a () => (float[2] t) { t = Relu(x) },
                    else_branch = b () => (float[2] e) { e = Frobnicate(x) }> }"""
    assert b"scf" not in perform("convert", Model(saved(tmp_path, text)))


def test_no_op_overwrites_an_input(build_model, tmp_path):
    text = """g (float[64] x, int64[1, 1] at, float[1] new) => (float[64] y, float[64] z) {
        y = ScatterND(x, at, new)  count = Constant<value_int = 2>()
        z = Loop (count, , x) <body = b (int64 i, bool go, float[64] s) => (bool on, float[64] t) {
            on = Identity(go)  t = ScatterND<reduction = "add">(s, at, new) }> }"""
    for kept in (
        text,
        text.replace("(float[64] y, float[64] z)", "(float[64] y)"),
        text.replace("(float[64] y, ", "("),
    ):
        function = DEVICE.load(build_model(saved(tmp_path, kept)).module, "main")
        arguments = function.arguments(
            [np.zeros(64, np.float32), np.array([[3]]), np.ones(1, np.float32)]
        )
        assert values_of(function.call(arguments))[0].any()
        assert not values_of(arguments)[0].any()


def test_random_ops_draw_anew_in_each_call_and_from_their_distributions(build_model, tmp_path):
    text = """g (float[20000] x, float[1, 3] logits)
        => (float[20000] a, float[20000] b, float[20000] c, int32[1, 20000] d, float[20000] e) {
        a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
            b = RandomUniform<shape = [20000], low = -1.0>()
        c = Bernoulli(x)  d = Multinomial<sample_size = 20000>(logits)
        ratio = Constant<value_float = 0.75>()  yes = Constant<value = bool {1}>()
            e = Dropout(x, ratio, yes) }"""
    path, inputs = (
        saved(tmp_path, text),
        [np.full(20000, 0.25, np.float32), np.log(np.float32([[1, 2, 5]]))],
    )
    function = DEVICE.load(build_model(path).module, "main")
    first, second = (values_of(function.call(function.arguments(inputs))) for _ in range(2))
    a, b, c, d, e = first
    found = [
        a.mean(),
        a.std(),
        (a > 7).mean(),
        b.mean(),
        b.min(),
        b.max(),
        c.mean(),
        (e == 1).mean(),
        (e == 0).mean(),
    ]
    np.testing.assert_allclose(
        found, [3, 2, 0.023, 0, -1, 1, 0.25, 0.25, 0.75], rtol=0.02, atol=0.015
    )
    np.testing.assert_allclose(np.bincount(d[0]) / 20000, np.array([1, 2, 5]) / 8, atol=0.015)
    assert np.abs(np.corrcoef([a, b, second[0], np.roll(a, 1)]) - np.eye(4)).max() < 0.03
    [replayed] = pickle.loads(perform("outputs", Model(path), [(inputs, 0)])).outputs
    np.testing.assert_allclose(first[:3], replayed[:3], atol=1e-4)


def test_an_output_whose_rank_depends_on_data_is_refused(tmp_path):
    text = """g (float[n, 4] x, bool c) => (float y) {
        y = If (c) <then_branch = a () => (float t) { t = ReduceMax<keepdims = 0>(x) },
                    else_branch = b () => (float[n, 4] e) { e = Relu(x) }> }"""
    with pytest.raises(ModelError, match="If whose result has a rank that depends on data"):
        perform("convert", Model(saved(tmp_path, text), lambda _: [[(3, 4), ()]]))
