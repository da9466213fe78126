"""The rules for the work around sums of bytes, on drawn layers and with no compiler."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatch_ir.loop_nest.expression import Literal, Op, arith, cast, compare, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import accumulator, fold
from rewrites.ir.nodes import axes, compute, new_loop, padded
from rewrites.ir.products import times
from tests.rewrites.test_rules_on_evaluator import drawn, octets
from tests.support.layers import (
    AVX512,
    assert_kept,
    constant,
    given_as,
    mapped,
    matmul,
    rewritten,
    summed,
    values_of,
)

WIDE = "i64"


def widened(node, name="extsi"):
    return mapped(lambda x: cast(name, x, "i32"), node)


def requantized(sums, least_shift, point, low, rounds_twice):
    """Follows TOSA, with a bias, a multiplier and a shift for each channel."""

    def rescaled(total, bias, multiplier, shift):
        value = arith("addi", total, bias)
        half = arith("shrui", arith("shli", Literal(WIDE, 1), shift), Literal(WIDE, 1))
        wide = arith("addi", arith("muli", cast("extsi", value, WIDE), multiplier), half)
        nudges = Literal(WIDE, 1 << 30), Literal(WIDE, -1 << 30)
        nudge = arith("select", compare("sge", value, zero("i32")), *nudges)
        wide = arith("addi", nudge, wide) if rounds_twice else wide
        moved = arith(
            "addi", cast("trunci", arith("shrsi", wide, shift), "i32"), Literal("i32", point)
        )
        return arith("minsi", arith("maxsi", moved, Literal("i32", low)), Literal("i32", 127))

    random, shape = np.random.default_rng(least_shift), (1, sums.shape[1])
    bias = random.integers(-9000, 9000, shape, np.int32)
    tables = bias, random.integers(2**30, 2**31, shape), least_shift + random.integers(0, 3, shape)
    return mapped(rescaled, sums, *map(constant, tables))


@drawn(12)
@given(st.integers(32, 38), st.integers(-128, 60), st.booleans(), st.booleans())
def test_floats_give_the_same_byte_for_every_sum(least_shift, point, rounds_twice, is_depthwise):
    pairs = np.indices((256, 256), np.int16).astype(np.int8).reshape(2, -1).T  # All there are.
    taps = widened(constant(np.int8([[1, -127, 1, 3], [127, 1, 90, -64]])))
    x = widened(given_as(np.repeat(pairs[:, :, None], 4, axis=2)))
    row, channel = axes(shape := (len(pairs), 4))
    own = channel if is_depthwise else 0
    sums = compute(shape, summed([2], lambda k: times(x.at([row, k, own]), taps.at([k, channel]))))
    y = requantized(sums, least_shift, point, point if rounds_twice else -128, rounds_twice)
    assert "requantize_in_floats" in assert_kept(y, AVX512)


def test_two_roundings_with_no_relu_stay_in_integers():
    sums = matmul(widened(given_as(octets(9, 8))), widened(constant(octets(8, 8))))
    applied = assert_kept(requantized(sums, 38, 5, -128, rounds_twice=True), AVX512)
    assert applied & {"requantize", "requantize_in_floats"} == {"requantize"}


def dequantized(node, name, point, scale):
    centred = mapped(lambda x: arith("subi", x, Literal("i32", point)), widened(node, name))
    return mapped(lambda x: arith("mulf", cast("sitofp", x, "f32"), Literal("f32", scale)), centred)


@drawn(40)
@given(
    st.sampled_from(["extsi", "extui"]),
    st.sampled_from([0.1, -0.1]),
    st.sampled_from([-np.inf, 0.0]),
    st.integers(0, 3),
)
def test_a_maximum_goes_among_bytes_only_where_that_is_the_same(name, scale, background, pad):
    x = dequantized(given_as(octets(6, 8)), name, 7, scale)
    x = padded(x, (6 + 2 * pad, 8), (pad, 0), Literal("f32", background))
    shape, window = (4 + 2 * pad, 8), new_loop(3)
    (row, column), so_far = axes(shape), accumulator("f32", window.name)
    step = arith("maximumf", so_far, x.at([row + index(window.var), column]))
    y = compute(shape, fold([window], so_far, Literal("f32", -np.inf), step))
    is_same = scale > 0 and (pad == 0 or (background < 0 and pad < 3))
    assert ("pool_bytes" in assert_kept(y, tolerance=0)) == is_same


@pytest.mark.parametrize("strict_fp", [False, True])
def test_the_divisor_after_a_sum_joins_its_scales(strict_fp):
    sums = matmul(widened(given_as(octets(9, 8))), widened(constant(octets(8, 8))))
    scales = constant(np.linspace(0.01, 0.02, 8, dtype=np.float32).reshape(1, 8))
    y = mapped(lambda x, scale: arith("mulf", cast("sitofp", x, "f32"), scale), sums, scales)
    y = mapped(lambda x: Op("f32", "math.roundeven", (arith("divf", x, Literal("f32", 3.0)),)), y)
    new, report = rewritten(y, strict_fp=strict_fp)
    assert ("fold_divisors" in report.applied) != strict_fp
    np.testing.assert_allclose(values_of(new), values_of(y), atol=0 if strict_fp else 1)
