"""Cases of the elementwise ops, the reductions, the normalizations and the products."""

import numpy as np
from onnx import helper

from tests.support.onnx_cases import MS, Case, cases, setting

FLOATS = (np.float32, np.float32, np.float16, np.float64)
INTEGERS = (np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64)


@cases(
    *[
        "Abs",
        "Neg",
        "Sign",
        "Ceil",
        "Floor",
        "Round",
        "Reciprocal",
        "Sqrt",
        "Exp",
        "Log",
        "Erf",
        "Sin",
        "Cos",
        "Tan",
        "Sinh",
        "Cosh",
        "Tanh",
    ]
)
@cases(
    *[
        "Asin",
        "Acos",
        "Atan",
        "Asinh",
        "Acosh",
        "Atanh",
        "Sigmoid",
        "Softplus",
        "Softsign",
        "Relu",
        "HardSwish",
        "Mish",
        "IsNaN",
    ]
)
def unary(d, op):
    dtype = d.one(*FLOATS, *([np.int32, np.int8] if op in ("Abs", "Neg", "Sign", "Relu") else []))
    is_special = dtype in FLOATS and op not in ("HardSwish", "Mish", "Softsign")
    is_special &= (op, dtype) != ("Sign", np.float16)  # Only there is NaN's sign 0 to onnxruntime.
    x = (d.special if is_special else d.wide)(d.int(1, 3), 37, dtype=dtype)
    return Case(op, [x], opset=22, tolerance=1e-3 if op == "Tan" else 2e-5)


@cases(
    "LeakyRelu", "ThresholdedRelu", "Elu", "Celu", "Selu", "HardSigmoid", "Gelu", "Shrink", "IsInf"
)
def with_attributes(d, op):
    every = {
        "Selu": {"alpha": 0.7, "gamma": 1.3},
        "HardSigmoid": {"alpha": 0.3, "beta": 0.6},
        "Gelu": {"approximate": d.one("none", "tanh")},
        "Shrink": {"bias": 0.3, "lambd": 1.5},
        "IsInf": {"detect_negative": d.flag(), "detect_positive": d.flag()},
    }.get(op, {"alpha": d.one(0.3, 2.0)})
    return Case(op, [(d.special if op == "IsInf" else d.wide)(2, 21)], d.some(**every))


@cases("Affine", "ScaledTanh")
def withdrawn(d, op):
    return Case(op, [d.wide(2, 21)], {"alpha": 0.3, "beta": 2.0}, opset=8)


@cases("Gelu", "QuickGelu", "BiasGelu", "FastGelu", domain=MS)
def fused_activation(d, op):
    bias = {"BiasGelu": [d.normal(21)], "FastGelu": [d.maybe(d.normal(21))]}.get(op, [])
    return Case(
        op, [d.wide(2, 21), *bias], d.some(alpha=1.1) if op == "QuickGelu" else {}, domain=MS
    )


@cases(
    *[
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Min",
        "Max",
        "Sum",
        "Mean",
        "Equal",
        "Less",
        "LessOrEqual",
        "Greater",
        "GreaterOrEqual",
        "PRelu",
        "Mod",
    ]
)
def binary(d, op):
    shape, dtype = d.shape(0), d.one(*FLOATS, *INTEGERS)
    count = d.int(1, 3) if op in ("Min", "Max", "Sum", "Mean") else 2
    make = d.special if dtype in FLOATS and op not in ("PRelu", "Mod") else d.wide
    operands = [make(*(d.broadcast(shape) if n else shape), dtype=dtype) for n in range(count)]
    if op in ("Div", "Mod") and dtype in INTEGERS:
        operands[1] = np.where(
            (operands[1] == 0) | (operands[1] + dtype(1) == 0), dtype(3), operands[1]
        )
    fmod = (
        {"fmod": int(dtype in FLOATS or (dtype().itemsize < 8 and d.flag()))} if op == "Mod" else {}
    )
    return Case(op, operands, fmod)


@cases("Pow")
def power(d, op):
    exponent = d.one(
        d.normal(5, scale=3),
        d.ints(-3, 5, 5, dtype=np.float32),
        d.ints(0, 6, 5),
        np.float32([d.one(2, 3, 0.5, -0.5, -1, 1.5)]),
    )
    base = d.one(
        d.wide(3, 5, most=2),
        d.wide(3, 5, most=2, dtype=np.float64),
        d.ints(1, 9, 3, 5, dtype=np.int32),
    )
    return Case(
        op,
        [base, setting(np.abs(exponent) if base.dtype == np.int32 else exponent, exponent.dtype)],
    )


@cases("And", "Or", "Xor", "Not", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot")
def logic(d, op):
    shape, dtype = d.shape(), d.one(*INTEGERS) if "Bit" in op else bool
    return Case(
        op,
        [d.wide(*shape, dtype=dtype), d.wide(*d.broadcast(shape), dtype=dtype)][
            : 2 - ("Not" in op)
        ],
    )


@cases("BitShift")
def shift(d, op):
    dtype = d.one(np.uint8, np.uint32, np.uint64)
    counts = d.ints(0, 8 * dtype().itemsize - 1, 9, dtype=dtype)
    return Case(op, [d.wide(2, 9, dtype=dtype), counts], {"direction": d.one("LEFT", "RIGHT")})


@cases("Where")
def where(d, op):
    shape, dtype = d.shape(), d.one(np.float32, np.int64, np.uint8)
    return Case(
        op,
        [
            d.mask(*d.broadcast(shape)),
            d.wide(*shape, dtype=dtype),
            d.wide(*d.broadcast(shape), dtype=dtype),
        ],
    )


@cases("Clip")
def clip(d, op):
    if d.flag():
        return Case(op, [d.wide(3, 9)], d.some(min=-1.5, max=2.0), opset=10)
    dtype = d.one(np.float32, np.int8, np.uint8, np.int64)
    x = d.special(3, 9) if dtype is np.float32 else d.wide(3, 9, dtype=dtype)
    return Case(op, [x, *(d.maybe(setting(d.wide(dtype=dtype), dtype)) for _ in range(2))])


@cases("Cast", "CastLike")
def cast(d, op):
    source, goal = (d.one(*FLOATS, *INTEGERS, bool) for _ in range(2))
    x = d.wide(3, 9, dtype=source, most=2)
    if source in FLOATS and goal in INTEGERS:
        x = np.abs(x) if np.iinfo(goal).min == 0 else x
    if op == "CastLike":
        return Case(op, [x, np.zeros(1, goal)])
    return Case(op, [x], {"to": helper.np_dtype_to_tensor_dtype(np.dtype(goal))})


@cases("BitCast")
def bit_cast(d, op):
    source, goal = d.one((np.float32, np.int32), (np.int8, np.uint8), (np.float64, np.uint64))
    return Case(
        op,
        [d.wide(7, dtype=source)],
        {"to": helper.np_dtype_to_tensor_dtype(np.dtype(goal))},
        opset=26,
    )


@cases(
    *(
        f"Reduce{name}"
        for name in [
            "L1",
            "L2",
            "LogSum",
            "LogSumExp",
            "Max",
            "Mean",
            "Min",
            "Prod",
            "Sum",
            "SumSquare",
        ]
    )
)
def reduction(d, op):
    shape = d.shape(1, 3)
    x = d.one(
        d.offset(*shape), d.offset(*shape, dtype=np.float16), d.ints(-4, 9, *shape, dtype=np.int32)
    )
    x = {"ReduceLogSum": d.positive(*shape), "ReduceProd": d.normal(*shape)}.get(op, x)
    axes, keep = d.maybe(d.axes(len(shape))), d.some(keepdims=d.flag())
    if d.flag():
        return Case(op, [x], keep | ({"axes": axes} if axes else {}), opset=11)
    return Case(op, [x, axes and setting(axes)], keep | d.some(noop_with_empty_axes=d.flag()))


@cases("ArgMax", "ArgMin")
def extreme(d, op):
    x = d.ints(-2, 2, *d.shape(), dtype=d.one(np.float32, np.int32, np.uint8))
    return Case(op, [x], d.some(axis=d.axis(x.ndim), keepdims=d.flag(), select_last_index=d.flag()))


@cases("CumSum", "CumProd")
def running(d, op):
    x = d.one(d.normal(*d.shape(1, 3)), d.ints(-2, 3, *d.shape(1, 3)))
    return Case(
        op, [x, setting(d.axis(x.ndim))], d.some(exclusive=d.flag(), reverse=d.flag()), opset=26
    )


@cases("Softmax", "LogSoftmax", "Hardmax")
def softmax(d, op):
    x = d.offset(*d.shape(2), dtype=d.one(np.float32, np.float16, np.float64))
    return Case(op, [x], d.some(axis=d.axis(x.ndim)), opset=d.one(11, 13), slack=1e-6)


def _apart(d, *shape, dtype=np.float32):
    return d.normal(*shape, scale=3, dtype=dtype) + dtype(d.one(0, 10))


@cases("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(d, op):
    shape, dtype = (*d.shape(1, 2), 9), d.one(np.float32, np.float16)
    axis, is_centred = d.axis(len(shape)), op == "LayerNormalization"
    inputs = [_apart(d, *shape, dtype=dtype), d.normal(*shape[axis:], dtype=dtype)]
    inputs += [d.maybe(d.normal(*shape[axis:], dtype=dtype))] * is_centred
    opset = 23 if op == "RMSNormalization" else d.one(14, 17)
    return Case(
        op,
        inputs,
        {"axis": axis, "epsilon": 0.01},
        d.one(1, 3) if is_centred else 1,
        opset,
        tolerance=2e-4,
    )


@cases("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MS)
def skip_norm(d, op):
    vectors = [
        d.normal(12),
        *(d.maybe(d.normal(12)) for _ in range(1 if "Simple" in op or "Simpli" in op else 2)),
    ]
    skip = d.normal(*d.one((2, 3, 12), (1, 3, 12), (3, 12)))
    return Case(
        op, [_apart(d, 2, 3, 12), skip, *vectors], d.some(epsilon=0.01), domain=MS, tolerance=2e-4
    )


@cases("InstanceNormalization", "GroupNormalization", "BatchNormalization")
def channel_norm(d, op):
    x, vectors = _apart(d, 2, 6, *d.shape(0, 2), 4), [d.normal(6), d.normal(6)]
    if op != "BatchNormalization":
        groups = {"num_groups": d.one(1, 2, 6)} if op[0] == "G" else {}
        return Case(op, [x, *vectors], d.some(epsilon=0.01) | groups, tolerance=2e-4)
    trains = d.flag()
    attributes = d.some(epsilon=0.01, momentum=0.7) | {"training_mode": trains}
    return Case(
        op, [x, *vectors, d.normal(6), d.positive(6)], attributes, 1 + 2 * trains, tolerance=2e-4
    )


@cases("MeanVarianceNormalization", "LpNormalization", "LRN")
def other_norm(d, op):
    attributes = {
        "MeanVarianceNormalization": d.some(axes=d.one([2, 3], [1, 2, 3])),
        "LpNormalization": d.some(axis=d.axis(4), p=d.int(1, 2)),
        "LRN": {"size": d.one(1, 3, 5), **d.some(alpha=0.1, beta=0.6, bias=2.0)},
    }[op]
    return Case(op, [_apart(d, 2, 5, 3, 4)], attributes, tolerance=2e-4)


@cases("MatMul")
def matmul(d, op):
    batch, (m, k, n) = d.shape(0, 2, 3), d.shape(3, 3, 9)
    shapes = d.one((k,), (*d.broadcast(batch), m, k)), d.one((k,), (*batch, k, n))
    dtype = d.one(np.float32, np.float16, np.int32)
    return Case(op, [d.normal(*shape, scale=5, dtype=dtype) for shape in shapes])


@cases("Gemm")
@cases("FusedGemm", domain=MS)
def gemm(d, op):
    (m, k, n), flips = d.shape(3, 3, 9), {"transA": d.flag(), "transB": d.flag()}
    a, b = (
        d.normal(*(m, k)[:: 1 - 2 * flips["transA"]]),
        d.normal(*(k, n)[:: 1 - 2 * flips["transB"]]),
    )
    attributes = flips | d.some(alpha=0.3, beta=d.one(0.0, 2.0))
    fused = d.one({"activation": "Relu"}, {"activation": "LeakyRelu", "activation_alpha": 0.1})
    is_fused = op == "FusedGemm"
    return Case(
        op,
        [a, b, d.maybe(d.normal(*d.broadcast((m, n))))],
        attributes | (fused if is_fused else {}),
        domain=MS * is_fused,
    )


@cases("FusedMatMul", "TransposeMatMul", domain=MS)
def fused_matmul(d, op):
    names = ["transA", "transB", *["transBatchA", "transBatchB"] * (op == "FusedMatMul")]
    return Case(
        op,
        [d.normal(3, 3, 3), d.normal(3, 3, 3)],
        {name: d.flag() for name in names} | d.some(alpha=0.3),
        domain=MS,
    )


@cases("Einsum")
def einsum(d, op):
    equation = d.one(
        "ij,jk",
        "bij,bkj->bik",
        "...ij,...j->...i",
        "ii->i",
        "ij,jk,kl->li",
        "ijk->j",
        "i,j->ji",
        "bhid, bhjd -> bhij",
    )
    sizes = {letter: d.int(1, 4) for letter in "bhijkld."}
    terms = equation.replace(" ", "").replace("...", ".").partition("->")[0].split(",")
    return Case(op, [d.normal(*map(sizes.get, term)) for term in terms], {"equation": equation})


@cases("Det")
def determinant(d, op):
    n = d.int(1, 4)
    return Case(op, [d.normal(*d.shape(0, 1), n, n)], tolerance=2e-4)


@cases("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(d, op):
    rest = d.shape(0, 1)
    attributes = d.some(reduction=d.one("none", "sum", "mean"), ignore_index=2)
    return Case(
        op,
        [d.offset(6, 4, *rest), d.ints(0, 3, 6, *rest), d.maybe(d.positive(4))],
        attributes,
        slack=1e-5,
    )
