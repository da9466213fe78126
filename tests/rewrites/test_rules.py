"""Each rule, on drawn layers, through the real compiler and against onnxruntime."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from rewrites.recipes import USUAL, alternatives
from tests.support.decoders import grouped
from tests.support.networks import Network

drawn = settings(
    derandomize=True,
    max_examples=int(os.environ.get("TUNER_TEST_EXAMPLES", 2)),
    deadline=None,
    phases=(Phase.explicit, Phase.generate),
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
SIZES, CHANNELS = st.integers(5, 19), st.sampled_from([3, 8, 16, 20, 33])
PADS = st.lists(st.integers(0, 2), min_size=4, max_size=4)
STRIDES = st.lists(st.integers(1, 3), min_size=2, max_size=2)
BYTES = st.sampled_from([np.uint8, np.int8])


@pytest.fixture
def check(run_rewritten, tmp_path):
    """Compares with onnxruntime, and gives the rules applied."""

    def check(net, result, step=0.0, expected=None, **options):
        by_runtime = net.save(tmp_path / "net.onnx", result)
        expected = by_runtime if expected is None else expected
        got, applied = run_rewritten(tmp_path / "net.onnx", net.feed.values(), **options)
        rounding = 2e-4 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
        got = got.astype(expected.dtype).astype(float)
        np.testing.assert_allclose(got, expected, rtol=0, atol=rounding + step)
        return set(applied)

    return check


@drawn
@given(SIZES, SIZES, CHANNELS, CHANNELS, st.integers(1, 4), STRIDES, PADS, st.booleans())
@example(9, 9, 8, 20, 3, [2, 2], [1, 1, 1, 1], True)
def test_convolutions_go_channels_last_with_packed_weights(
    check, height, width, channels, filters, window, strides, pads, is_depthwise
):
    net = Network()
    x = net.input(1, channels, height, width)
    x = net.Conv(x, net.random(filters, channels, window, window), strides=strides, pads=pads)
    moments = (*(net.random(filters) for _ in range(3)), 1 + net.random(filters) ** 2)
    x = net.Relu(net.BatchNormalization(x, *moments))
    groups = filters if is_depthwise else 1
    y = net.Conv(x, net.random(filters, filters // groups, 3, 3), pads=[1] * 4, group=groups)
    pooled = net.MaxPool(net.Add(x, y), kernel_shape=[2, 2], pads=[1, 0, 0, 1])
    assert {"layouts", "fuse"} <= check(net, net.Concat(pooled, net.Neg(pooled), axis=1))


def _three_by_three(height, width, channels, pads):
    net = Network()
    x = net.Relu(net.Conv(net.input(1, 4, height, width), net.random(channels, 4, 1, 1)))
    return net, net.Conv(x, net.random(64, channels, 3, 3), net.random(64), pads=pads)


@drawn
@given(st.integers(26, 40), st.integers(26, 40), st.sampled_from([64, 72]), PADS)
def test_winograd(check, height, width, channels, pads):
    assert "winograd" in check(*_three_by_three(height, width, channels, pads))


def test_strict_fp_keeps_the_direct_convolution(check):
    assert "winograd" not in check(*_three_by_three(28, 28, 64, [1] * 4), strict_fp=True)


@drawn
@given(SIZES, CHANNELS, CHANNELS, st.integers(2, 5), st.integers(2, 3), st.integers(0, 1))
@example(7, 8, 16, 4, 2, 1)
@example(18, 8, 16, 2, 3, 1)
def test_transposed_convolutions_go_by_phase(check, size, channels, filters, window, stride, pad):
    net = Network()
    x, weights = net.input(1, channels, size, 6), net.random(channels, filters, window, window)
    y = net.ConvTranspose(x, weights, net.random(filters), strides=[stride] * 2, pads=[pad] * 4)
    assert "transposed_conv" in check(net, net.Relu(y))


@drawn
@given(SIZES, st.integers(1, 70), st.integers(1, 50), BYTES, st.integers(0, 127), st.booleans())
@example(17, 64, 48, np.int8, 3, True)
def test_integer_matmuls_stay_exact(check, rows, depth, columns, dtype, zero, is_per_column):
    net = Network()
    a, b = net.input(rows, depth, dtype=np.uint8), net.random(depth, columns, dtype=dtype)
    b_zero = net.random(columns, dtype=dtype) if is_per_column else dtype(zero)
    exact = (net.feed[a].astype(np.int32) - zero) @ (b.astype(np.int32) - b_zero)
    applied = check(net, net.MatMulInteger(a, b, np.uint8(zero), b_zero), expected=exact)
    assert "integer_products" in applied or depth == 1


@drawn
@given(SIZES, CHANNELS, st.integers(1, 3), STRIDES, PADS, st.integers(0, 255), st.booleans())
@example(9, 16, 3, [2, 1], [1, 1, 0, 2], 131, True)
@example(9, 16, 3, [1, 2], [1, 1, 0, 2], 131, False)
def test_integer_convolutions_pad_with_their_zero_point(
    check, size, channels, window, strides, pads, zero, is_depthwise
):
    net, groups = Network(), channels if is_depthwise else 1
    x = net.input(1, channels, size, size, dtype=np.uint8)
    weights = net.random(channels, channels // groups, window, window, dtype=np.uint8)
    y = net.ConvInteger(
        x, weights, np.uint8(zero), np.uint8(120), strides=strides, pads=pads, group=groups
    )
    assert "integer_products" in check(net, y)


@drawn
@given(SIZES, CHANNELS, STRIDES, PADS, BYTES, st.integers(0, 127))
@example(9, 16, [1, 1], [1, 1, 1, 1], np.uint8, 77)
def test_quantize_dequantize_pairs_become_integer_sums(
    check, size, channels, strides, pads, dtype, zero
):
    def paired(value, scale):
        quantization = scale, dtype(zero)
        return net.DequantizeLinear(net.QuantizeLinear(value, *quantization), *quantization)

    net = Network()
    scales = np.float32(0.001) * (1 + net.random(24) ** 2)
    weights = net.DequantizeLinear(
        net.random(24, channels, 3, 3, dtype=np.int8), scales, np.zeros(24, np.int8), axis=0
    )
    x = paired(net.input(1, channels, size, size), 0.03125)
    y = paired(net.Conv(x, weights, net.random(24), strides=strides, pads=pads), 0.1)
    assert "integer_products" in check(net, y, step=0.1)


def _attention(tokens, heads, width, is_masked):
    net = Network()
    x, hidden = net.input(1, tokens, heads * width), heads * width

    def projected(order):
        product = net.MatMul(x, net.random(hidden, hidden) / np.float32(hidden**0.5))
        split = net.Reshape(net.Add(product, net.random(hidden)), [1, tokens, heads, width])
        return net.Transpose(split, perm=order)

    scores = net.Div(net.MatMul(projected([0, 2, 1, 3]), projected([0, 2, 3, 1])), width**0.5)
    if is_masked:
        mask = np.float32(-1e4) * (net.random(1, 1, 1, tokens) > 0.5)
        scores = net.Add(scores, net.input(data=mask.astype(np.float32)))
    mixed = net.MatMul(net.Softmax(scores, axis=-1), projected([0, 2, 1, 3]))
    joined = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [1, tokens, hidden])
    return net, net.LayerNormalization(net.Add(joined, x), net.random(hidden), net.random(hidden))


@drawn
@given(st.integers(16, 70), st.integers(2, 4), st.sampled_from([32, 40, 64]), st.booleans())
@example(32, 2, 32, True)
def test_attention_is_found_in_its_pieces(check, tokens, heads, width, is_masked):
    assert {"attention", "pack_weights"} <= check(*_attention(tokens, heads, width, is_masked))


@pytest.mark.parametrize("name", ["narrow panels", "attention in pieces", "the model's layouts"])
def test_each_alternative_recipe_is_right(check, name):
    assert check(*_attention(20, 2, 16, True), recipe=alternatives(USUAL)[name])


@drawn
@given(SIZES, st.sampled_from(["nearest", "linear"]), st.integers(2, 3))
@example(6, "linear", 2)
def test_resizes_keep_their_meaning(check, size, mode, factor):
    net = Network()
    x = net.Conv(net.input(1, 8, size, 7), net.random(16, 8, 1, 1))
    larger = net.Resize(x, "", np.float32([1, 1, factor, factor]), mode=mode)
    assert "layouts" in check(net, net.Conv(larger, net.random(8, 16, 1, 1)))


RESCALE = """
func.func @main(%x: tensor<40x16xi32>) -> tensor<40x16xi8> {{
  %m = "tosa.const"() <{{values = dense<{multipliers}> : tensor<16xi32>}}> : () -> tensor<16xi32>
  %s = "tosa.const"() <{{values = dense<{shifts}> : tensor<16xi8>}}> : () -> tensor<16xi8>
  %in = "tosa.const"() <{{values = dense<0> : tensor<1xi32>}}> : () -> tensor<1xi32>
  %out = "tosa.const"() <{{values = dense<{zero}> : tensor<1xi8>}}> : () -> tensor<1xi8>
  %y = "tosa.rescale"(%x, %m, %s, %in, %out) <{{
      input_unsigned = false, output_unsigned = false, per_channel = true, scale32 = true,
      rounding_mode = #tosa.rounding_mode<{rounding}_ROUND>}}>
      : (tensor<40x16xi32>, tensor<16xi32>, tensor<16xi8>, tensor<1xi32>, tensor<1xi8>)
      -> tensor<40x16xi8>
  return %y : tensor<40x16xi8>
}}
"""


@drawn
@given(st.integers(28, 40), st.integers(-128, 127), st.sampled_from(["DOUBLE", "SINGLE"]))
@example(36, -3, "DOUBLE")
def test_requantization_stays_exact(run_rewritten, tmp_path, least_shift, zero, rounding):
    random = np.random.default_rng(0)
    multipliers, shifts = random.integers(2**30, 2**31, 16), least_shift + random.integers(0, 5, 16)
    reach = 2 ** (least_shift - 22)
    x = random.integers(-reach, reach, (40, 16))
    (path := tmp_path / "rescale.mlir").write_text(
        RESCALE.format(
            multipliers=multipliers.tolist(), shifts=shifts.tolist(), zero=zero, rounding=rounding
        )
    )
    nudge = np.where(x >= 0, 2**30, -(2**30)) * (shifts > 31) * (rounding == "DOUBLE")
    scaled = (x * multipliers + (1 << (shifts - 1)) + nudge) >> shifts
    got, applied = run_rewritten(path, [x.astype(np.int32)])
    np.testing.assert_array_equal(got, np.clip(scaled + zero, -128, 127))
    assert "requantize" in applied or least_shift < 33


@drawn
@given(st.sampled_from([1, 5]), st.sampled_from([72, 100]), st.sampled_from([4, 8]), st.booleans())
@example(1, 96, 4, False)
@example(5, 72, 4, True)
@example(1, 100, 8, True)
def test_grouped_weights_stay_narrow(check, rows, columns, bits, zeros):
    net = Network()
    product = grouped(net, net.input(rows, 96), 96, columns, bits, zeros=zeros)
    assert "narrow_weights" in check(net, product)


def test_half_precision_weights_stay_narrow(check):
    net = Network()
    weights = net.Cast(net.random(64, 160, dtype=np.float16), to=1)
    assert "narrow_weights" in check(net, net.MatMul(net.input(1, 64), weights))
