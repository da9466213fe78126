"""Cases of the ops that move, index, sort and make tensors."""

import math

import numpy as np
from onnx import numpy_helper

from tests.support.onnx_cases import Case, cases, setting


def data(d, *shape):
    return d.wide(*shape, dtype=d.one(np.float32, np.float32, np.int64, np.uint8, np.float16))


@cases("Identity", "Size", "Shape", "Flatten", "Transpose", "Dropout")
def plain(d, op):
    x = d.normal(*d.shape())
    attributes = {
        "Shape": d.some(start=d.int(-5, 5), end=d.int(-5, 5)),
        "Flatten": d.some(axis=d.int(-x.ndim, x.ndim)),
        "Transpose": d.some(perm=d.random.permutation(x.ndim).tolist()),
    }
    return Case(op, [x], attributes.get(op, {}))


@cases("Constant")
def constant(d, op):
    tensor = numpy_helper.from_array(data(d, 2, 3))
    return Case(
        op,
        [],
        d.one(
            {"value": tensor},
            {"value_int": 3},
            {"value_floats": [1.5, 2.0]},
            {"value_ints": [1, 2]},
            {"value_float": 0.0},
        ),
    )


@cases("ConstantOfShape")
def filled(d, op):
    return Case(op, [setting(d.shape(0))], d.some(value=numpy_helper.from_array(data(d, 1))))


@cases("EyeLike")
def eye(d, op):
    return Case(op, [d.normal(*d.shape(2, 2))], d.some(k=d.int(-3, 3), dtype=d.one(1, 7)))


@cases("Range")
def counting(d, op):
    dtype = d.one(np.int64, np.int32, np.float32)
    step = d.one(1, 2, -1, -3) / (2 if dtype is np.float32 else 1)
    return Case(op, [setting(each, dtype) for each in (d.int(-9, 9), d.int(-9, 9), step)])


@cases("Reshape")
def reshape(d, op):
    x = data(d, *d.shape())
    shape = [*d.random.permutation(x.shape), *[1] * d.flag()]
    shape[:2] = [math.prod(shape[:2])] if d.flag() else shape[:2]
    shape = [0 if (n,) == x.shape[at : at + 1] and d.flag() else n for at, n in enumerate(shape)]
    if d.flag():
        shape[d.axis(len(shape))] = -1
    return Case(op, [x, setting(shape)])


@cases("Squeeze", "Unsqueeze")
def squeeze(d, op):
    shape = d.shape(2, 3)
    axes = d.axes(len(shape))
    kept = [() if at in axes or at - len(shape) in axes else (n,) for at, n in enumerate(shape)]
    x = data(d, *(n for each in kept for n in each or (1,) * (op == "Squeeze")))
    return d.one(
        Case(op, [x], {"axes": axes}, opset=11),
        Case(op, [x, setting(axes) if op[0] == "U" or d.flag() else None]),
    )


@cases("Expand")
def expand(d, op):
    shape = d.shape()
    return Case(op, [data(d, *d.broadcast(shape)), setting(d.one(shape, d.broadcast(shape)))])


@cases("Tile")
def tile(d, op):
    x = data(d, *d.shape(1, 3))
    return Case(op, [x, setting(d.ints(1, 3, x.ndim))])


@cases("Concat")
def concat(d, op):
    x = data(d, *d.shape())
    axis = d.axis(x.ndim)
    return Case(
        op,
        [
            np.take(x, d.ints(0, 0, d.int(not n, 4)), axis) + x.dtype.type(n)
            for n in range(d.int(1, 3))
        ],
        {"axis": axis},
    )


@cases("Split")
def split(d, op):
    x, axis, count = data(d, 7, 8), d.axis(2), d.int(2, 3)
    lengths = np.bincount(d.ints(0, count - 1, x.shape[axis]), minlength=count)
    return d.one(
        Case(op, [x], {"axis": axis, "num_outputs": count}, count),
        Case(op, [x, setting(lengths)], {"axis": axis}, count),
        Case(op, [x], {"axis": axis, "split": lengths.tolist()}, count, opset=11),
    )


@cases("Slice")
def slicing(d, op):
    x = data(d, *d.shape(1, 3, 7))
    axes = d.axes(x.ndim)
    starts = [d.one(0, 1, -1, -4, 9, -9) for _ in axes]
    ends = [d.one(0, 3, -1, 5, 2**31 - 2, 2**63 - 2, -(2**63) + 1) for _ in axes]
    if not d.int(0, 4):
        return Case(
            op, [x], {"starts": starts, "ends": ends, "axes": [a % x.ndim for a in axes]}, opset=9
        )
    steps = d.maybe(setting([d.one(1, 2, -1, -3) for _ in axes]))
    return Case(op, [x, setting(starts), setting(ends), d.maybe(setting(axes)), steps])


@cases("Pad")
def pad(d, op):
    x, mode = (
        data(d, *(n + 3 for n in d.shape(1, 3, 3))),
        d.one("constant", "edge", "reflect", "wrap"),
    )
    axes = d.maybe(d.axes(x.ndim))
    pads = d.ints(-1 if mode == "constant" else 0, 3, 2 * len(axes or x.shape))
    if not d.int(0, 4):
        return Case(
            op, [d.normal(4, 5)], {"pads": d.ints(0, 3, 4).tolist(), "value": 1.5}, opset=10
        )
    return Case(
        op, [x, setting(pads), d.maybe(setting(7, x.dtype)), axes and setting(axes)], {"mode": mode}
    )


@cases("CenterCropPad")
def centre(d, op):
    return Case(op, [d.normal(*d.shape(2, 2, 7)), setting(d.shape(2, 2, 7))])


@cases("Trilu")
def triangle(d, op):
    return Case(op, [d.normal(*d.shape(2)), d.maybe(setting(d.int(-4, 4)))], d.some(upper=d.flag()))


@cases("DepthToSpace", "SpaceToDepth")
def blocks(d, op):
    mode = d.some(mode=d.one("DCR", "CRD")) if op[0] == "D" else {}
    return Case(op, [d.normal(2, 8, 2, 4)], {"blocksize": 2, **mode})


@cases("Gather")
def gather(d, op):
    x = data(d, *d.shape(1, 3))
    axis = d.axis(x.ndim)
    indices = d.ints(
        -x.shape[axis], x.shape[axis] - 1, *d.shape(0, 2), dtype=d.one(np.int32, np.int64)
    )
    return Case(op, [x, setting(indices, indices.dtype)], {"axis": axis})


@cases("GatherElements", "ScatterElements", "Scatter")
def by_elements(d, op):
    x = d.normal(*d.shape(1, 3))
    axis = d.axis(x.ndim)
    indices = d.ints(-x.shape[axis], x.shape[axis] - 1, *(d.int(1, n) for n in x.shape))
    if op == "GatherElements":
        return Case(op, [x, indices], {"axis": axis})
    reduction = (
        d.some(reduction=d.one("none", "add", "mul", "max", "min")) if op != "Scatter" else {}
    )
    return Case(
        op,
        [x, indices, d.normal(*indices.shape)],
        {"axis": axis, **reduction},
        opset=10 if op == "Scatter" else 18,
    )


@cases("GatherND", "ScatterND")
def by_points(d, op):
    x = d.normal(*d.shape(2))
    batch = d.flag() if op == "GatherND" else 0
    sizes, outer = x.shape[batch : d.int(batch + 1, x.ndim)], (*x.shape[:batch], *d.shape(1, 2))
    indices = np.stack([d.ints(-n, n - 1, *outer) for n in sizes], -1)
    if op == "GatherND":
        return Case(op, [x, indices], {"batch_dims": batch})
    updates = d.normal(*outer, *x.shape[len(sizes) :])
    return Case(
        op, [x, indices, updates], d.some(reduction=d.one("none", "add", "mul", "max", "min"))
    )


@cases("TensorScatter")
def cache_update(d, op):
    mode = d.one("linear", "circular")
    starts = d.maybe(d.ints(0, 3 if mode == "linear" else 9, 2))
    return Case(op, [d.normal(2, 2, 5, 3), d.normal(2, 2, 2, 3), starts], {"mode": mode}, opset=24)


@cases("OneHot")
def one_hot(d, op):
    indices = d.ints(-7, 7, *d.shape(1, 2))
    return Case(op, [indices, setting(5), d.normal(2)], d.some(axis=d.axis(indices.ndim + 1)))


@cases("ReverseSequence")
def reverse(d, op):
    time = d.flag()
    return Case(
        op, [d.normal(4, 4, 2), d.ints(1, 4, 4)], {"time_axis": time, "batch_axis": 1 - time}
    )


@cases("NonZero")
def non_zero(d, op):
    return Case(op, [d.ints(0, d.int(0, 2), *d.shape(), dtype=d.one(bool, np.float32, np.int64))])


@cases("Compress")
def compress(d, op):
    return Case(op, [data(d, 4, 5), d.mask(d.int(1, 4))], d.some(axis=d.axis(2)))


@cases("TopK")
def top_k(d, op):
    x = d.ints(-9, 9, *d.shape(1, 3, 9), dtype=d.one(np.float32, np.int64))
    axis = d.axis(x.ndim)
    k = d.int(1, x.shape[axis])
    return d.one(
        Case(op, [x, setting([k])], {"axis": axis, "largest": d.flag()}, 2),
        Case(op, [x], {"axis": axis, "k": k}, 2, opset=9),
    )


@cases("Unique")
def unique(d, op):
    x = d.ints(0, 2, *d.shape(1, 2, 3), dtype=d.one(np.float32, np.int64))
    return Case(op, [x], d.some(axis=d.axis(x.ndim), sorted=d.flag()), 4)
