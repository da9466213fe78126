"""Cases of the quantized ops. onnxruntime's own kernels may differ by a level."""

import ml_dtypes
import numpy as np

from tests.importers.drawn_images import window
from tests.support.onnx_cases import MS, Case, Fixed, cases


def grid(d, dtype, *shape, scale=0.05):
    return [
        np.asarray(d.positive(*shape) * np.float32(scale)),
        d.ints(*((100, 150) if dtype is np.uint8 else (-20, 20)), *shape, dtype=dtype),
    ]


def levels(d, dtype, *shape):
    return d.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def weights(d, dtype, *shape):
    """Seven bits keep onnxruntime's products from saturating."""
    return d.ints(0 if dtype is np.uint8 else -63, 63, *shape, dtype=dtype)


@cases("QuantizeLinear", "DequantizeLinear")
@cases("QuantizeLinear", "DequantizeLinear", domain=MS)
def quantize(d, op):
    dtype, axis, block = d.one(np.uint8, np.int8, np.int16, np.uint16), d.axis(2), d.one(2, 4)
    shape, blocked = (6, 9), [6, 9]
    blocked[axis] = -(-shape[axis] // block)
    sizes, attributes = d.one(
        ((), {}), ((shape[axis],), {"axis": axis}), (blocked, {"axis": axis, "block_size": block})
    )
    scale, zero = d.positive(*sizes), d.ints(0, 7, *sizes, dtype=dtype)
    if op == "QuantizeLinear":
        return Case(op, [d.wide(*shape, most=6), scale, d.maybe(zero)], attributes)
    if d.int(0, 2):
        return Case(op, [levels(d, dtype, *shape), scale, d.maybe(zero)], attributes)
    narrow = d.one(ml_dtypes.int4, ml_dtypes.uint4)
    data, zero = (Fixed(x.astype(narrow), may_vary=False) for x in (d.ints(0, 15, *shape), zero))
    return Case(op, [data, scale, d.maybe(zero)], attributes)


@cases("DynamicQuantizeLinear")
def dynamic(d, op):
    return Case(op, [d.one(d.offset(4, 9), np.zeros(3, np.float32))], results=3)


@cases("MatMulInteger", "QLinearMatMul")
@cases("MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QGemm", domain=MS)
def product(d, op):
    first, second = d.one((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))
    a, b = levels(d, first, *d.shape(0, op != "QGemm"), 5, 12), weights(d, second, 12, 7)
    (a_scale, a_zero), (b_scale, b_zero) = grid(d, first), grid(d, second, *d.one((), (7,)))
    result, bias = grid(d, first, scale=3), d.maybe(d.normal(7))
    inputs = {
        "MatMulInteger": [a, b, d.maybe(a_zero), d.maybe(b_zero)],
        "QLinearMatMul": [a, a_scale, a_zero, b, b_scale, b_zero, *result],
        "MatMulIntegerToFloat": [a, b, a_scale, b_scale, a_zero, d.maybe(b_zero), bias],
        "DynamicQuantizeMatMul": [d.normal(5, 12), b, b_scale, d.maybe(b_zero), bias],
        "QGemm": [
            a,
            a_scale,
            a_zero,
            b,
            b_scale,
            b_zero,
            d.maybe(d.ints(-999, 999, 7, dtype=np.int32)),
            *result * d.flag(),
        ],
    }[op]
    domain = MS * (op not in ("MatMulInteger", "QLinearMatMul"))
    return Case(
        op,
        inputs,
        d.some(alpha=0.5) if op == "QGemm" else {},
        domain=domain,
        slack=int(op[0] == "Q"),
    )


@cases("ConvInteger", "QLinearConv")
def convolution(d, op):
    (sizes, attributes), groups, dtype = (
        window(d, rank=d.int(1, 2)),
        d.one(1, 2, 4),
        d.one(np.uint8, np.int8),
    )
    x, w = (
        levels(d, dtype, 2, 4, *sizes),
        weights(d, dtype, 4, 4 // groups, *attributes["kernel_shape"]),
    )
    (x_scale, x_zero), (w_scale, w_zero) = grid(d, dtype), grid(d, dtype)
    attributes["group"] = groups
    if op == "ConvInteger":
        return Case(op, [x, w, d.maybe(x_zero), d.maybe(w_zero)], attributes)
    w_scale, bias = (
        d.one(w_scale, w_scale * d.positive(4)),
        d.maybe(d.ints(-999, 999, 4, dtype=np.int32)),
    )
    return Case(
        op,
        [x, x_scale, x_zero, w, w_scale, w_zero, *grid(d, dtype, scale=3), bias],
        attributes,
        slack=1,
    )


@cases(
    *(
        f"QLinear{name}"
        for name in ["Add", "Mul", "Sigmoid", "LeakyRelu", "Where", "Concat", "Softmax"]
    ),
    domain=MS,
)
@cases("QLinearAveragePool", "QLinearGlobalAveragePool", domain=MS)
def between_grids(d, op):
    name, dtype = op.removeprefix("QLinear"), d.one(np.uint8, np.int8)
    count = 2 if name in ("Add", "Mul", "Where", "Concat") else 1
    operands = [
        each for _ in range(count) for each in (levels(d, dtype, 2, 6, 6, 6), *grid(d, dtype))
    ]
    result = (
        [np.array(1 / 256, np.float32), np.array(np.iinfo(dtype).min, dtype)]
        if name == "Softmax"
        else grid(d, dtype)
    )
    attributes = {
        "LeakyRelu": {"alpha": 0.2},
        "Concat": {"axis": d.axis(4)},
        "Softmax": {"axis": d.axis(4), "opset": d.one(11, 13)},
        "AveragePool": {
            "kernel_shape": [3, 2],
            "pads": [1] * 4,
            "count_include_pad": d.flag(),
            "channels_last": d.flag(),
        },
        "GlobalAveragePool": {"channels_last": d.flag()},
    }.get(name, {})
    inputs = (
        result + operands
        if name == "Concat"
        else [d.mask(6, 6)] * (name == "Where") + operands + result
    )
    fixed = [x if x.ndim else Fixed(x, may_vary=False) for x in inputs]
    return Case(op, fixed, attributes, domain=MS, slack=1)


@cases("MatMulNBits", domain=MS)
def grouped(d, op):
    bits, block, depth = d.one(2, 4, 8), d.one(16, 32), d.one(32, 40, 96)
    groups = -(-depth // block)
    zeros = d.one(None, levels(d, np.uint8, 5 * -(-groups * bits // 8)), d.positive(5 * groups))
    stored = [
        levels(d, np.uint8, 5, groups, block * bits // 8),
        d.positive(5 * groups),
        zeros,
        None,
        d.maybe(d.normal(5)),
    ]
    attributes = {"K": depth, "N": 5, "bits": bits, "block_size": block}
    attributes["accuracy_level"] = d.one(0, 1, 4, 4)
    return Case(
        op,
        [d.normal(*d.shape(1, 2), depth), *(x if x is None else Fixed(x, False) for x in stored)],
        attributes,
        domain=MS,
    )


@cases("GatherBlockQuantized", domain=MS)
def rows(d, op):
    bits = d.one(4, 8)
    stored = d.one(
        (levels(d, np.uint8, 6, 4 * bits), levels(d, np.uint8, 6, bits // 4)),
        tuple(d.ints(-8, 7, 6, n).astype(ml_dtypes.int4) for n in (32, 2)),
    )
    data, zeros = (Fixed(x, may_vary=False) for x in stored)
    attributes = {"block_size": 16, "bits": bits if stored[0].dtype == np.uint8 else 4}
    return Case(
        op, [data, d.ints(-6, 5, 2, 3), d.positive(6, 2), d.maybe(zeros)], attributes, domain=MS
    )


@cases("DynamicQuantizeLSTM", domain=MS)
def quantized_lstm(d, op):
    direction, units, batch = d.one("forward", "reverse", "bidirectional"), 8, d.int(1, 3)
    sides, steps, columns = 1 + (direction == "bidirectional"), d.int(1, 5), d.one((), (4 * units,))
    tables = [Fixed(weights(d, np.int8, sides, n, 4 * units), False) for n in (5, units)]
    optional = [
        d.normal(sides, 8 * units),
        d.ints(1, steps, batch, dtype=np.int32),
        *(d.normal(sides, batch, units) for _ in "hc"),
        d.normal(sides, 3 * units),
    ]
    grids = [
        Fixed(each, False)
        for _ in tables
        for each in (d.positive(sides, *columns) / 200, np.zeros((sides, *columns), np.int8))
    ]
    inputs = [d.normal(steps, batch, 5), *tables, *map(d.maybe, optional), *grids]
    attributes = {"hidden_size": units, "direction": direction, "input_forget": d.flag()}
    return Case(op, inputs, attributes, 3, domain=MS, tolerance=1e-4)


@cases("QAttention", domain=MS)
def quantized_attention(d, op):
    (scale, zero), columns = grid(d, np.uint8, scale=0.005), d.one((), (24,))
    mask = d.maybe((np.arange(3) < d.ints(1, 3, 2, 1)).astype(np.int32))
    inputs = [levels(d, np.uint8, 2, 3, 6), weights(d, np.int8, 6, 24), d.normal(24), scale]
    inputs += [grid(d, np.int8, *columns, scale=0.005)[0], mask, zero, np.zeros(columns, np.int8)]
    attributes = {"num_heads": 2, "unidirectional": d.flag()}
    return Case(op, inputs, attributes, domain=MS, tolerance=1e-4)


@cases("QEmbedLayerNormalization", domain=MS)
def quantized_embedding(d, op):
    tables = [levels(d, np.uint8, *shape) for shape in ((10, 8), (7, 8), (2, 8), (8,), (8,))]
    scales, zeros = zip(*(grid(d, np.uint8) for _ in tables), strict=True)
    ids, kinds = (d.ints(0, most, 2, 5, dtype=np.int32) for most in (9, 1))
    mask = d.maybe((np.arange(5) < d.ints(1, 5, 2, 1)).astype(np.int32))
    return Case(op, [ids, kinds, *tables, mask, *scales, *zeros], {}, 2, domain=MS, tolerance=1e-4)
