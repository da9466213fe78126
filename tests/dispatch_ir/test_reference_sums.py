"""The bound on a sum admits every order, and still catches the smallest real faults."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir import graph
from tests.support.graphs import (
    accepts,
    element_of,
    expect_matmul,
    expect_of,
    fill,
    generic,
    multiply_add,
    op,
)

DRAWS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "centred": lambda rng, shape: rng.uniform(-1, 1, shape),
    "positive": lambda rng, shape: rng.uniform(0, 1, shape),
    "heavy": lambda rng, shape: rng.lognormal(0, 1, shape),
    "constant": lambda rng, shape: np.full(shape, rng.uniform(0.1, 1)),
}


def operands(dtype, depth, draw="normal", seed=0, size=32):
    rng = np.random.default_rng(seed)
    return [DRAWS[draw](rng, shape).astype(dtype) for shape in ((size, depth), (depth, size))]


def schedule(a, b, order, lanes=1, accumulator=None, fused=False):
    """Multiplies matrices step by step, rounding as a compiled loop does."""
    accumulator = accumulator or a.dtype
    partial = np.zeros((lanes, len(a), b.shape[1]), accumulator)
    for step, k in enumerate(order):
        product = np.outer(a[:, k].astype(float), b[k].astype(float))
        product = product if fused else product.astype(a.dtype).astype(float)
        partial[step % lanes] = partial[step % lanes].astype(float) + product
    return sum(partial[1:], partial[0]).astype(a.dtype)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    dtype=st.sampled_from([np.float64, np.float32, np.float16, ml_dtypes.bfloat16]),
    depth=st.integers(1, 300),
    draw=st.sampled_from(list(DRAWS)),
    lanes=st.sampled_from([1, 2, 16]),
    widen=st.booleans(),
    fused=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_order_of_summation_passes(dtype, depth, draw, lanes, widen, fused, seed):
    depth = min(depth, 64) if dtype == ml_dtypes.bfloat16 else depth
    a, b = operands(dtype, depth, draw, seed)
    order = np.random.default_rng(seed).permutation(depth)
    accumulator = np.promote_types(dtype, np.float32) if widen else dtype
    assert accepts(expect_matmul(a, b), schedule(a, b, order, lanes, accumulator, fused))


@pytest.mark.parametrize(
    ("dtype", "depth", "draw"),
    [(np.float32, 8192, draw) for draw in ("normal", "centred", "positive")]
    + [(np.float16, 300, "normal"), (np.float16, 300, "centred"), (np.float16, 128, "positive")],
)
def test_one_dropped_step_is_caught(dtype, depth, draw):
    a, b = operands(dtype, depth, draw)
    expected = expect_matmul(a, b)
    assert accepts(expected, schedule(a, b, range(depth)))
    for dropped in (0, depth // 2, depth - 1):
        assert not accepts(expected, schedule(a, b, np.delete(np.arange(depth), dropped)))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("filler", [0, np.nan, np.inf])
def test_a_dropped_tail_and_a_nan_are_caught(dtype, filler):
    a, b = operands(dtype, 128, size=33)
    output = schedule(a, b, range(128))
    output[:, 32] = filler
    assert not accepts(expect_matmul(a, b), output)


def test_nan_and_infinity_must_be_where_the_reference_has_them():
    a, b = np.array([[np.nan, 1], [np.inf, 1], [1, 1]], "f4"), np.ones((2, 1), "f4")
    expected = expect_matmul(a, b)
    assert accepts(expected, [[np.nan], [np.inf], [2]])
    for wrong in ([0, np.inf, 2], [np.nan, -np.inf, 2], [np.nan, np.nan, 2], [np.nan, 3e38, 2]):
        assert not accepts(expected, np.array(wrong)[:, None])


def test_a_narrow_accumulator_may_overflow_on_the_way():
    expected = expect_matmul(np.array([[6e4, 6e4, -6e4]], "f2"), np.ones((3, 1), "f2"))
    assert accepts(expected, [[np.inf]]) and accepts(expected, [[6e4]])
    assert not accepts(expected, [[0.0]])


def test_a_strided_convolution_with_a_zero_point_is_exact():
    rng = np.random.default_rng(0)
    image, taps = rng.integers(-128, 128, (21, 5), "i1"), rng.integers(-128, 128, (3, 5, 4), "i1")

    def body(pixel, tap, zero_point, total):
        centred = op("subi", op("extui", pixel, to="i32"), zero_point)
        return op("addi", op("muli", centred, op("extsi", tap, to="i32")), total)

    def build(*loads):
        extents, inputs = {"x": 10, "f": 4, "k": 3, "c": 5}, [*loads, fill((), "i32", 7)]
        return generic("x+x+k c, k c f, , x f", extents, inputs, [fill((10, 4), "i32", 1)], body)

    want = 1 + sum((image.view("u1").astype(int) - 7)[k : k + 19 : 2] @ taps[k] for k in range(3))
    expected = expect_of(build, image, taps)
    assert accepts(expected, want) and not accepts(expected, want + 1)


def test_wide_integer_sums_wrap_around():
    a = np.random.default_rng(0).integers(-(2**62), 2**62, 50)

    def build(x):
        def body(term, total):
            return op("addi", total, op("muli", term, term))

        return generic("k, ", {"k": 50}, [x], [fill((), "i64")], body)

    assert expect_of(build, a)[0].low == (a * a).sum()


def test_a_large_dequantized_operand_is_computed_in_boxes():
    rng = np.random.default_rng(0)
    codes = rng.integers(-8, 8, (2100, 2048), "i1")
    scales, x = rng.random(2048, "f4"), rng.standard_normal(2100, "f4")

    def build(codes, scales, x):
        def dequantize(code, scale, _):
            return op("mulf", op("sitofp", code, to="f32"), scale)

        extents, empty = {"n": 2048, "k": 2100}, fill((2048, 2100), "f32")
        weights = generic("k n, n, n k", extents, [codes, scales], [empty], dequantize)
        return generic("n k, k, n", extents, [*weights, x], [fill((2048,), "f32")], multiply_add)

    expected = expect_of(build, codes, scales, x)
    assert accepts(expected, x @ (codes * scales))
    assert not accepts(expected, x[1:] @ (codes * scales)[1:])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("boolean", [True, False])
def test_masked_attention_passes_but_not_without_its_last_key(dtype, boolean):
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((rows, 64)).astype(dtype) for rows in (48, 256, 256))
    keep = rng.random((48, 256)) < 0.8
    bias = np.where(keep, 0, -np.inf).astype(dtype)

    def build(*loads):
        def subscripts(loops):
            return tuple(graph.Subscript(tuple(map(loop.count, "mdkn"))) for loop in loops)

        accesses = map(graph.Access, loads, map(subscripts, ("md", "kd", "kn", "mk")))
        scale = graph.Number(element_of(q), 0.125)
        nest = graph.Attention((48, 64, 256, 64), *accesses, scale, subscripts("mn"))
        return [graph.Result((48, 64), element_of(q), nest)]

    def attend(keys):
        weights = np.exp((q.astype("f4") @ k.T / 8 + bias)[:, :keys])
        return (weights @ v[:keys] / weights.sum(axis=1, keepdims=True)).astype(dtype)

    expected = expect_of(build, q, k, v, keep if boolean else bias)
    assert accepts(expected, attend(256)) and not accepts(expected, attend(255))


@pytest.mark.parametrize(
    ("name", "dtype", "reduce"),
    [
        ("mulf", "f4", np.prod),
        ("subf", "f4", lambda x, axis: 1 - x.sum(axis)),
        ("minimumf", "f4", np.min),
        ("xori", "i1", lambda x, axis: 1 ^ np.bitwise_xor.reduce(x, axis)),
        ("maxui", "i1", lambda x, axis: x.view("u1").max(axis).view("i1")),
        ("divf", "f4", lambda x, axis: np.divide.reduce(x, axis, initial=1)),
    ],
)
def test_other_reductions(name, dtype, reduce):
    x = (np.random.default_rng(0).standard_normal((20, 30)) * 9).astype(dtype)

    def build(load):
        start, extents = fill((30,), load.element, 1), {"k": 20, "n": 30}
        return generic("k n, n", extents, [load], [start], lambda t, run: op(name, run, t))

    expected = expect_of(build, x)
    assert accepts(expected, reduce(x, axis=0)) and not accepts(expected, reduce(x[:10], axis=0))
