"""Each rule on many drawn layers, in every element, with no compiler."""

import functools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.loop_nest.expression import Literal, Op, arith, cast, compare, zero
from rewrites.ir.nodes import Compute, Part, Placed, axes, compute, reshaped
from rewrites.ir.whole_ops import Scattered, Sorted, Spectrum, update_and_old
from tests.support import layers
from tests.support.layers import assert_kept, constant, convolved, given_as, mapped, matmul
from tests.support.lowering import AVX2

TARGETS = st.sampled_from(layers.TARGETS)
SIZES, FEW, CHANNELS = st.integers(4, 8), st.integers(1, 4), st.sampled_from([2, 3, 8, 12])
PADS, STRIDES = st.tuples(*[st.integers(0, 2)] * 4), st.tuples(*[st.integers(1, 3)] * 2)
DYNAMIC = st.sets(st.sampled_from([0, 2, 3]))
PICKS = st.randoms(use_true_random=False).map(lambda random: random.choice)
ODD = st.sampled_from([np.nan, np.inf, -np.inf])


def drawn(count):
    return settings(derandomize=True, deadline=None, max_examples=count, database=None)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def octets(*shape):
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


def add(left, right):
    return arith("addf", left, right)


@drawn(100)
@given(SIZES, SIZES, CHANNELS, CHANNELS, FEW, STRIDES, PADS, st.booleans(), DYNAMIC, TARGETS, PICKS)
def test_convolutions_with_their_epilogues(
    height, width, channels, filters, window, strides, pads, is_depthwise, dynamic, target, pick
):
    x = given_as(normal(2, channels, height, width), dynamic)
    x = convolved(x, constant(normal(filters, channels, window, window)), strides, pads)
    x = mapped(add, x, constant(normal(1, filters, 1, 1)))
    x = mapped(lambda value: arith("maximumf", value, zero("f32")), x)
    second = constant(normal(filters, 1 if is_depthwise else filters, 3, 3))
    y = mapped(add, x, convolved(x, second, pads=(1,) * 4, is_depthwise=is_depthwise))
    assert "fuse" in assert_kept(y, target, pick=pick)


@drawn(100)
@given(FEW, FEW, CHANNELS, st.integers(2, 5), st.integers(2, 4), STRIDES, PADS, DYNAMIC)
def test_transposed_convolutions(height, width, channels, window, stride, strides, pads, dynamic):
    x = given_as(normal(2, 3, height + 2, width + 4), dynamic)
    x = layers.dilated(x, (stride, strides[0]))
    y = convolved(x, constant(normal(channels, 3, window, window)), pads=pads)
    assert "transposed_conv" in assert_kept(y)


def _three_by_three(image, pads):
    return convolved(given_as(image), constant(normal(32, 32, 3, 3) / 17), pads=pads)


@drawn(5)
@given(
    PADS.filter(any),
    ODD | st.sampled_from([1e6, 3e37]),
    st.integers(0, 10),
    st.booleans(),
)
def test_winograd_keeps_an_outlier_inside_its_window(pads, outlier, place, is_in_all):
    image = normal(1, 32, 26 - pads[0] - pads[2], 26 - pads[1] - pads[3])
    image[0, slice(None if is_in_all else 1), place, 10 - place] = outlier
    y = _three_by_three(image, pads)
    new, report = layers.rewritten(y)
    assert "winograd" in report.applied
    wanted, got = layers.values_of(y), layers.values_of(new)
    np.testing.assert_allclose(got, wanted, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("tile", ["2x2", "3x3", "4x4"])
@pytest.mark.parametrize("kept", [np.s_[1, 1], np.s_[:, :]], ids=["one tap", "pruned"])
def test_winograd_keeps_an_outlier_from_weights_of_zero(tile, kept):
    image, filters = normal(1, 64, 6, 12), np.zeros((3, 3, 64, 64), np.float32)
    filters[kept] = (normal(3, 3, 64, 64) * (normal(3, 3, 64, 64) > 0))[kept]
    image[0, 5, 1, 1] = image[0, 9, 4, 9] = 1e7
    y = convolved(given_as(image), constant(filters.transpose(2, 3, 0, 1).copy()), pads=(1,) * 4)
    new, report = layers.rewritten(y, pick=lambda options: tile if tile in options else options[0])
    assert "winograd" in report.applied
    np.testing.assert_allclose(layers.values_of(new), layers.values_of(y), rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("tile", ["2x2", "3x3", "4x4", "direct"])
def test_each_of_winograds_tiles_is_offered_and_right(tile):
    image, offered = given_as(normal(1, 64, 6, 12)), set()
    y = convolved(image, constant(normal(64, 64, 3, 3)), pads=(1,) * 4)

    def pick(options):
        offered.update(options)
        return tile if tile in options else options[0]

    applied = assert_kept(y, pick=pick, tolerance=1e-4)
    assert tile in offered and ("winograd" in applied) == (tile != "direct")


def test_strict_fp_is_given_as_the_reason_for_a_direct_convolution():
    _, report = layers.rewritten(_three_by_three(normal(1, 32, 24, 24), (1,) * 4), strict_fp=True)
    [reason] = (each.reason for each in report.declined if each.rule == "winograd")
    assert "--strict-fp" in reason and "winograd" not in report.applied


@drawn(100)
@given(st.integers(1, 9), st.integers(2, 40), st.integers(2, 100), st.booleans(), TARGETS, PICKS)
def test_packed_weights(rows, depth, columns, is_dynamic, target, pick):
    x = given_as(normal(rows, depth), [0] * is_dynamic)
    y = matmul(x, layers.transposed(constant(normal(columns, depth)), [1, 0]))
    applied = assert_kept(y, target, pick=pick)
    assert "pack_weights" in applied or columns <= 64


def test_weights_that_fill_one_panel_are_not_packed():
    y = matmul(given_as(normal(32, 64)), constant(normal(64, 64)))
    assert "pack_weights" in layers.rewritten(y, AVX2)[1].applied
    [decline] = layers.rewritten(y, layers.AVX512, recipe=["pack_weights"])[1].declined
    assert (decline.rule, decline.reason) == ("pack_weights", "one panel holds all its columns")


@drawn(30)
@given(st.integers(1, 9), st.integers(2, 40), st.sampled_from([np.float16, ml_dtypes.bfloat16]))
def test_narrow_floats(rows, depth, dtype):
    narrow = constant(normal(depth, 70, dtype=dtype))
    widened = mapped(lambda weight: cast("extf", weight, "f32"), narrow)
    assert "narrow_weights" in assert_kept(matmul(given_as(normal(rows, depth)), widened))
    assert "pack_weights" in assert_kept(matmul(given_as(normal(rows, depth, dtype=dtype)), narrow))


@drawn(60)
@given(FEW, FEW, st.sampled_from([8, 12, 32]), st.sampled_from([4, 8]), st.booleans(), TARGETS)
def test_grouped_weights(rows, groups, block, bits, has_zeros, target):
    numbers, points = (octets(40, groups + 1, n) >> 8 - bits for n in (block, 1))
    parts = constant(numbers), constant(points * has_zeros), constant(normal(40, groups + 1, 1))

    def dequantized(number, point, scale):
        return arith(
            "mulf", arith("subf", *(cast("sitofp", x, "f32") for x in (number, point))), scale
        )

    matrix, x = mapped(dequantized, *parts), given_as(normal(rows, groups + 1, block))
    row, column = axes((rows, 40))
    summed = layers.summed(
        matrix.shape[1:], lambda *k: arith("mulf", x.at([row, *k]), matrix.at([column, *k]))
    )
    assert "narrow_weights" in assert_kept(compute((rows, 40), summed), target)


@drawn(100)
@given(
    SIZES,
    CHANNELS,
    st.integers(2, 3),
    STRIDES,
    PADS,
    st.integers(0, 127),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    TARGETS,
)
def test_integer_convolutions(
    size, channels, window, strides, pads, point, is_unsigned, is_depthwise, is_float, target
):
    def centred(node, name, offset):
        whole = mapped(lambda x: arith("subi", cast(name, x, "i32"), Literal("i32", offset)), node)
        scaled = mapped(
            lambda x: arith("mulf", cast("sitofp", x, "f32"), Literal("f32", 0.1)), whole
        )
        return scaled if is_float else whole

    x = centred(given_as(octets(1, channels, size, 5)), "extui" if is_unsigned else "extsi", point)
    filters = constant(octets(channels, 1 if is_depthwise else channels, window, window))
    y = convolved(x, centred(filters, "extsi", point % 3), strides, pads, is_depthwise)
    assert "integer_products" in assert_kept(y, target)


@drawn(30)
@given(st.sampled_from([16, 50]), st.sampled_from([48, 70]), st.booleans(), st.booleans())
def test_only_weights_that_link_all_inputs_to_all_outputs_are_balanced(
    rows, depth, is_dynamic, has_blocks
):
    table = normal(depth, 160) * np.exp(4 * normal(depth, 1) + 2 * normal(1, 160))
    table[3], table[:, 5] = 0, 0
    table[:8, :40] *= not has_blocks
    y = matmul(given_as(normal(rows, depth), {0} if is_dynamic else ()), constant(table))
    assert ("balance_weights" in assert_kept(y, layers.AVX512)) != has_blocks
    assert "balance_weights" not in assert_kept(y, layers.AVX512, strict_fp=True) | assert_kept(y)


@drawn(100)
@given(st.integers(28, 50), st.integers(-128, 127), st.booleans(), st.booleans())
def test_requantization(least_shift, point, rounds_twice, has_relu):
    random, wide = np.random.default_rng(least_shift), "i64"
    reach = 2 ** (least_shift - 22)

    def rescaled(value, multiplier, shift):
        half = arith("shrui", arith("shli", Literal(wide, 1), shift), Literal(wide, 1))
        total = arith("addi", arith("muli", cast("extsi", value, wide), multiplier), half)
        nudges = Literal(wide, 1 << 30), Literal(wide, -1 << 30)
        nudged = arith("addi", arith("select", compare("sge", value, zero("i32")), *nudges), total)
        twice = arith("select", compare("sgt", shift, Literal(wide, 31)), nudged, total)
        result = cast("trunci", arith("shrsi", twice if rounds_twice else total, shift), "i32")
        moved = arith("addi", result, Literal("i32", point))
        return arith("maxsi", moved, Literal("i32", point if has_relu else -128))

    x = given_as(random.integers(-reach, reach, (40, 8), np.int32))
    tables = random.integers(2**30, 2**31, (1, 8)), least_shift + random.integers(0, 5, (1, 8))
    applied = assert_kept(mapped(rescaled, x, *map(constant, tables)))
    assert "requantize" in applied or least_shift < 32


@drawn(20)
@given(st.lists(st.floats(0.5, 2, width=32), min_size=2, max_size=4, unique=True))
def test_layers_that_differ_in_their_numbers(scales):
    x = given_as(normal(3, 8))
    for scale in scales:
        x = matmul(x, constant(normal(8, 8)))
        x = mapped(lambda value, scale=scale: add(value, Literal("f32", scale)), x)
    assert "share_kernels" in assert_kept(x)


@drawn(150)
@given(
    SIZES,
    SIZES,
    st.sampled_from(["none", "adds", "selects"]),
    st.sampled_from([-np.inf, -3e38]),
    st.booleans(),
    st.sampled_from([None, 0, 1, 2]),
    ODD,
    st.booleans(),
)
def test_attention_with_scores_that_are_not_finite(
    queries, keys, masking, low, is_guarded, spoiled, odd, is_dynamic
):
    arrays = [normal(2, queries, 6), normal(2, keys, 6) / 2, normal(2, keys, 5)]
    if spoiled is not None:
        arrays[spoiled][0, 1, 2] = odd
    query, key, value = (given_as(each, [1] * is_dynamic) for each in arrays)
    scores = matmul(query, layers.transposed(key, [0, 2, 1]))
    scores = mapped(lambda dot: arith("mulf", dot, Literal("f32", 0.25)), scores)
    seen = given_as(np.tri(queries, keys, -1, bool)[None], [1, 2] * is_dynamic)
    if masking == "selects":
        scores = mapped(lambda *x: arith("select", *x, Literal("f32", low)), seen, scores)
    elif masking == "adds":
        mask = mapped(lambda x: arith("select", x, zero("f32"), Literal("f32", low)), seen)
        scores = mapped(add, scores, mask)
    shares = layers.softmax(scores)
    if is_guarded:
        shares = mapped(
            lambda x: arith("select", Op("i1", "arith.cmpf", (x, x), "uno"), zero("f32"), x), shares
        )
    assert "attention" in assert_kept(matmul(shares, value))


@drawn(30)
@given(st.integers(2, 4), st.integers(2, 4), st.booleans())
def test_attention_over_the_pixels_of_an_image(height, width, is_masked):
    query, key, value = (
        given_as(normal(5, 6)),
        *(given_as(normal(height, width, n)) for n in (6, 3)),
    )
    row, y, x = axes(shape := (5, height, width))
    dots = layers.summed([6], lambda k: arith("mulf", query.at([row, k]), key.at([y, x, k])))
    scores = compute(shape, dots)
    if is_masked:
        scores = mapped(add, scores, given_as(normal(1, 1, width)))
    shares, (row, column) = layers.softmax(scores, 2), axes((5, 3))
    mixed = layers.summed(
        shape[1:], lambda *k: arith("mulf", shares.at([row, *k]), value.at([*k, column]))
    )
    assert "attention" in assert_kept(compute((5, 3), mixed))


@drawn(40)
@given(st.lists(st.integers(1, 3), min_size=2, max_size=3, unique=True), DYNAMIC)
def test_windows_of_several_sizes_over_one_image(margins, dynamic):
    x = mapped(lambda value: add(value, value), given_as(normal(2, 3, 5, 4), dynamic))
    sums = (
        convolved(x, constant(normal(4, 3, 2 * n + 1, 2 * n + 1)), pads=(n,) * 4) for n in margins
    )
    assert "share_pads" in assert_kept(mapped(lambda *terms: functools.reduce(add, terms), *sums))


@drawn(60)
@given(st.integers(4, 60), st.integers(1, 15), st.integers(0, 1), st.booleans(), st.booleans())
def test_top_k(length, count, axis, descends, is_place):
    rows = np.random.default_rng(length).choice([-2, -0.0, 0, 1, np.inf, np.nan], (length, length))
    x, count = given_as(rows.astype(np.float32)), min(count, length - 1)
    whole = Sorted(x.shape, "i64" if is_place else "f32", (x,), "op", axis, descends, is_place)
    shape = (length, count) if axis else (count, length)
    assert ("top_k" in assert_kept(compute(shape, whole.at(axes(shape))))) == (4 * count <= length)


@drawn(60)
@given(st.tuples(FEW, FEW, FEW), st.integers(0, 2), st.sets(st.integers(0, 2)))
def test_scatters(box, axis, broadcast):
    original, shape = given_as(normal(4, 3, 4)[:, :3]), (box[0], min(box[1], 3), box[2], 1)
    sizes = [1 if at in broadcast else size for at, size in enumerate(shape)]
    chosen = given_as(np.random.default_rng(0).integers(0, 3, sizes))
    point = axes(shape)
    columns = [
        chosen.at(point) if at == axis else cast("index_cast", point[at], "i64") for at in range(3)
    ]
    parts = (
        Part(Compute(shape, "i64", x), (0, 0, 0, at), (1,) * 4) for at, x in enumerate(columns)
    )
    inputs = given_as(normal(*shape[:3])), Placed((*shape[:3], 3), "i64", tuple(parts)), original
    y = Scattered(original.shape, "f32", inputs, "op", add(*update_and_old("f32")), None)
    assert "scatter_slices" in assert_kept(y)


@pytest.mark.parametrize("bits", [2, 3, 5, 6, 7])
def test_fourier_transforms(bits):
    x, shape = given_as(normal(3, 1 << bits)), (3, (1 << bits - 1) + 1)
    parts = (Spectrum(x.shape, "f32", (x,), "op", each).at(axes(shape)) for each in (False, True))
    assert "fft" in assert_kept(reshaped(compute(shape, add(*parts)), (3 * shape[1],)))
