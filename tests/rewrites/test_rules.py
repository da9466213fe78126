"""Each rule, on a few layers, through the real compiler and against onnxruntime."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from tests.support.decoders import grouped
from tests.support.networks import Network

pytestmark = pytest.mark.slow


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


@pytest.mark.parametrize(
    ("height", "width", "channels", "filters", "window", "strides", "pads", "is_depthwise"),
    [(9, 9, 8, 20, 3, [2, 2], [1, 1, 1, 1], True)],
)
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


def test_merged_patches_are_normalized(check):
    net = Network()
    x = net.Reshape(net.Relu(net.input(64, 24)), np.array([4, 2, 4, 2, 24]))
    x = net.Reshape(net.Transpose(x, perm=[0, 2, 3, 1, 4]), np.array([4, 4, 96]))
    check(net, net.MatMul(net.LayerNormalization(x, net.random(96)), net.random(96, 48)))


def test_only_the_gathered_rows_of_a_table_are_widened(build, tmp_path):
    net = Network()
    table = net.DequantizeLinear(net.random(70_000, 24, dtype=np.uint8), 0.1, np.uint8(9))
    ids = net.input(data=np.array([69_999, 0, -2]))
    expected = net.save(tmp_path / "net.onnx", net.Gather(table, ids))
    built = build(tmp_path / "net.onnx", [net.feed[ids]])
    np.testing.assert_allclose(built(net.feed[ids])[0], expected, rtol=1e-6)
    bindings = [x for each in built.tasks for x in each.task.problem.dispatch.bindings]
    assert [each.element for each in bindings if 70_000 in each.shape] == ["i8"]


def test_a_slice_is_scaled_by_rows(check):
    net = Network()
    x = net.Slice(net.input(8, 40), *(np.array([n]) for n in (3, 35, 1)))
    check(net, net.Mul(x, net.input(8, 1)))


def test_a_concat_of_many_copies_is_tuned(build, tmp_path):
    net = Network()
    expected = net.save(
        tmp_path / "net.onnx", net.Concat(*(net.input(5, 8) for _ in range(24)), axis=1)
    )
    built = build(tmp_path / "net.onnx", list(net.feed.values()))
    assert built.strategies == ["loops"]
    np.testing.assert_array_equal(built(*net.feed.values())[0], expected)


@pytest.mark.parametrize("rows", [1, 20])
def test_unsigned_weights_stay_bytes(build, tmp_path, rows):
    net = Network()
    a, b = net.input(rows, 64, dtype=np.uint8), net.random(64, 2100, dtype=np.uint8)
    expected = net.save(tmp_path / "net.onnx", net.MatMulInteger(a, b, np.uint8(7), np.uint8(99)))
    built = build(tmp_path / "net.onnx", [net.feed[a]])
    np.testing.assert_array_equal(built(net.feed[a])[0], expected)
    bindings = [x for each in built.tasks for x in each.task.problem.dispatch.bindings]
    assert max(bindings, key=lambda each: np.prod(each.shape)).element == "i8"


def _three_by_three(height, width, channels, pads):
    net = Network()
    x = net.Relu(net.Conv(net.input(1, 4, height, width), net.random(channels, 4, 1, 1)))
    return net, net.Conv(x, net.random(64, channels, 3, 3), net.random(64), pads=pads)


@pytest.mark.parametrize(("height", "width", "channels", "pads"), [(27, 30, 72, [1, 0, 2, 1])])
def test_winograd(check, height, width, channels, pads):
    assert "winograd" in check(*_three_by_three(height, width, channels, pads))


def test_winograd_keeps_outliers_inside_their_windows(build, tmp_path):
    net = Network()
    y = net.Conv(net.input(1, 32, 24, 24), net.random(32, 32, 3, 3) / 17, pads=[1] * 4)
    net.save(path := tmp_path / "net.onnx", y)
    [image] = net.feed.values()
    built = build(path, [image])
    assert "winograd" in built.applied
    for channels, outlier in itertools.product(np.s_[:, 3], (1e6, 3e37, np.nan, np.inf)):
        net.feed["input0"] = spoiled = image.copy()
        spoiled[0, channels, 9, 9] = spoiled[0, channels, 23, 0] = outlier
        np.testing.assert_allclose(built(spoiled)[0], net.save(path, y), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("size", "channels", "filters", "window", "stride", "pad"),
    [(7, 8, 16, 4, 2, 1), (18, 8, 16, 2, 3, 1)],
)
def test_transposed_convolutions_go_by_phase(check, size, channels, filters, window, stride, pad):
    net = Network()
    x, weights = net.input(1, channels, size, 6), net.random(channels, filters, window, window)
    y = net.ConvTranspose(x, weights, net.random(filters), strides=[stride] * 2, pads=[pad] * 4)
    assert "transposed_conv" in check(net, net.Relu(y))


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype", "zero", "is_per_column"),
    [(17, 64, 48, np.int8, 3, True), (1, 64, 200, np.uint8, 101, False)],
)
def test_integer_matmuls_stay_exact(check, rows, depth, columns, dtype, zero, is_per_column):
    net = Network()
    a, b = net.input(rows, depth, dtype=np.uint8), net.random(depth, columns, dtype=dtype)
    b_zero = net.random(columns, dtype=dtype) if is_per_column else dtype(zero)
    exact = (net.feed[a].astype(np.int32) - zero) @ (b.astype(np.int32) - b_zero)
    applied = check(net, net.MatMulInteger(a, b, np.uint8(zero), b_zero), expected=exact)
    assert "integer_products" in applied


@pytest.mark.parametrize(
    ("size", "channels", "window", "strides", "pads", "zero", "is_depthwise"),
    [(9, 16, 3, [2, 1], [1, 1, 0, 2], 131, True), (9, 16, 3, [1, 2], [1, 1, 0, 2], 131, False)],
)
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


@pytest.mark.parametrize(
    ("size", "channels", "strides", "pads", "dtype", "zero"),
    [(9, 16, [1, 1], [1, 1, 1, 1], np.uint8, 77)],
)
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


@pytest.mark.parametrize(("tokens", "heads", "width", "is_masked"), [(32, 2, 32, True)])
def test_attention_is_found_in_its_pieces(check, tokens, heads, width, is_masked):
    assert "attention" in check(*_attention(tokens, heads, width, is_masked))


def test_the_pixels_of_a_window_are_one_axis_of_queries(check):
    net = Network()
    x = net.Transpose(net.Reshape(net.input(10, 10, 16), [2, 5, 2, 5, 16]), perm=[0, 2, 1, 3, 4])
    x = net.Reshape(x, [4, 25, 16])
    query, key, value = (net.MatMul(x, net.random(16, 16) / 4) for _ in range(3))
    scores = net.Add(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])), net.random(25, 25))
    assert "attention" in check(net, net.Relu(net.MatMul(net.Softmax(scores, axis=-1), value)))


def test_attention_is_found_where_scaled_keys_are_also_its_values(check):
    net = Network()
    query, both = net.input(20, 16), net.Mul(net.Relu(net.input(24, 16)), 0.5)
    scores = net.MatMul(query, net.Transpose(both))
    assert "attention" in check(net, net.MatMul(net.Softmax(scores, axis=-1), both))


@pytest.mark.parametrize("is_guarded", [False, True])
def test_attention_keeps_the_meaning_of_scores_that_are_not_finite(build, tmp_path, is_guarded):
    net = Network()
    query, key, value = (net.input(2, 20, 16) for _ in range(3))
    seen = net.input(data=np.tri(20, 20, -1, bool))
    scores = net.MatMul(query, net.Transpose(key, perm=[0, 2, 1]))
    shares = net.Softmax(net.Where(seen, scores, -np.inf))
    y = net.MatMul(net.Where(net.IsNaN(shares), 0.0, shares) if is_guarded else shares, value)
    net.save(path := tmp_path / "net.onnx", y)
    built = build(path, list(net.feed.values()))
    assert "attention" in built.strategies
    for name, odd in itertools.product((query, key, value), (np.nan, np.inf)):
        net.feed[name][1, 12, 3] = odd
        np.testing.assert_allclose(built(*net.feed.values())[0], net.save(path, y), atol=1e-5)
        net.feed[name][1, 12, 3] = 1


@pytest.mark.parametrize(("size", "mode", "factor"), [(6, "linear", 2)])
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


@pytest.mark.parametrize(("least_shift", "zero", "rounding"), [(36, -3, "DOUBLE")])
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
    assert "requantize" in applied


@pytest.mark.parametrize(
    ("rows", "columns", "bits", "zeros"), [(1, 96, 4, False), (5, 72, 4, True), (1, 100, 8, True)]
)
def test_grouped_weights_stay_narrow(check, rows, columns, bits, zeros):
    net = Network()
    product = grouped(net, net.input(rows, 96), 96, columns, bits, zeros=zeros)
    assert "narrow_weights" in check(net, product)


@pytest.mark.parametrize(("rows", "bits", "zeros"), [(1, 4, False), (3, 4, True), (40, 8, False)])
def test_a_product_that_asks_for_it_rounds_its_input(build, tmp_path, rows, bits, zeros):
    def product(level):
        net = Network()
        y = grouped(net, net.input(rows, 96), 96, 96, bits, zeros=zeros, accuracy_level=level)
        return net.save(tmp_path / "net.onnx", y), *net.feed.values()

    (exact, _), (rounded, x) = product(0), product(4)
    [got] = build(tmp_path / "net.onnx", [x])(x)
    assert abs(got - rounded).max() < abs(exact - rounded).max() / 50


def test_half_precision_weights_stay_narrow(check):
    net = Network()
    weights = net.Cast(net.random(64, 160, dtype=np.float16), to=1)
    assert "narrow_weights" in check(net, net.MatMul(net.input(1, 64), weights))


def test_bfloat16_weights_are_packed(build, tmp_path):
    x, weights = np.random.default_rng(0).integers(-9, 9, (2, 96, 96)).astype(np.float32)
    data = weights.astype(ml_dtypes.bfloat16).tobytes().hex()
    (path := tmp_path / "dense.mlir").write_text(f"""
      func.func @main(%x: tensor<96x96xf32>) -> tensor<96x96xf32> {{
        %w = arith.constant dense<"0x{data}"> : tensor<96x96xbf16>
        %zeros = arith.constant dense<0.0> : tensor<96x96xf32>
        %y = linalg.matmul ins(%x, %w : tensor<96x96xf32>, tensor<96x96xbf16>)
                           outs(%zeros : tensor<96x96xf32>) -> tensor<96x96xf32>
        return %y : tensor<96x96xf32>
      }}""")
    built = build(path, [x])
    assert "pack_weights" in built.applied
    np.testing.assert_array_equal(built(x)[0], x @ weights)
