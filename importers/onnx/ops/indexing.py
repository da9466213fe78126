"""Gathers and scatters. An index that is out of range is the caller's fault, and is not checked."""

import operator

import numpy as np

from importers.onnx.definitions import axis_of, from_end, one_of, op
from importers.onnx.ops.shapes import natural
from importers.tensors.arithmetic import elementwise
from importers.tensors.emission import require
from importers.tensors.movement import flattened, narrow, pick, reshape, with_axis
from importers.tensors.nests import generate
from importers.tensors.ordering import Update, scatter, scatter_points, take, true_places
from importers.tensors.scalars import I64, Scalar, clamp, maximum, minimum, scalar, size, where
from importers.tensors.values import Constant, Known, Point, Tensor, known, volume

_UPDATES: dict[str, Update | None] = {
    "none": None,
    "add": operator.add,
    "mul": operator.mul,
    "max": maximum,
    "min": minimum,
}


@op("Gather", widens=False)
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, data.rank)
    extent = data.shape[axis]
    if isinstance(indices, Constant) and indices.array.size:
        least, most = int(indices.array.min()), int(indices.array.max())
        require(scalar(extent) > max(most, -least - 1), "an index lies outside its tensor")
        if isinstance(data, Known):
            return known(
                np.asarray(np.take(data.array, indices.array, axis), data.array.dtype), data.dtype
            )
    if isinstance(indices, Known) and volume(indices.shape) == 1:
        one = pick(data, axis, from_end(scalar(size(indices.item())), extent))
        return reshape(one, with_axis(data.shape, axis, *indices.shape))
    return take(data, elementwise(lambda at: from_end(at, extent), indices), axis)


@op("GatherElements", widens=False)
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, data.rank)
    return generate(
        indices.shape, lambda at: data[with_axis(at, axis, from_end(indices[at], data.shape[axis]))]
    )


@op("GatherND", widens=False)
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    outer, depth = indices.rank - 1, _depth(indices)

    def element(at: Point) -> Scalar:
        place = [
            from_end(indices[(*at[:outer], n)], data.shape[batch_dims + n]) for n in range(depth)
        ]
        return data[(*at[:batch_dims], *place, *at[outer:])]

    return generate((*indices.shape[:-1], *data.shape[batch_dims + depth :]), element)


def _depth(indices: Tensor) -> int:
    return len(Tensor(indices.shape[-1:], I64).items())


@op("ScatterElements", "Scatter")
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = axis_of(axis, data.rank)
    one_of("the reduction", reduction, *_UPDATES)
    return scatter_points(
        data,
        updates,
        lambda at: with_axis(at, axis, from_end(indices[at], data.shape[axis])),
        _UPDATES[reduction],
    )


@op("ScatterND")
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    one_of("the reduction", reduction, *_UPDATES)
    depth, count = _depth(indices), volume(indices.shape[:-1])
    rows = reshape(indices, (count, depth))

    def place(at: Point) -> Scalar:
        return scalar(
            flattened(
                [from_end(rows[at[0], n], data.shape[n]) for n in range(depth)], data.shape[:depth]
            )
        )

    slices = reshape(data, (volume(data.shape[:depth]), *data.shape[depth:]))
    new = reshape(updates, (count, *data.shape[depth:]))
    return reshape(
        scatter(slices, generate((count, 1), place), new, _UPDATES[reduction]), data.shape
    )


@op("TensorScatter", widens=False)
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = axis_of(axis, cache.rank)
    one_of("the mode", mode, "linear", "circular")

    def element(at: Point) -> Scalar:
        offset = scalar(at[axis]) - (starts[at[0]] if starts else 0)
        offset = offset % cache.shape[axis] if mode == "circular" else offset
        new = update[with_axis(at, axis, clamp(offset, 0, update.shape[axis] - 1))]
        return where((offset >= 0) & (offset < update.shape[axis]), new, cache[at])

    return generate(cache.shape, element)


@op("OneHot", widens=False)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, count = axis_of(axis, indices.rank + 1), natural(size(depth.item().to(I64)))
    off, on = values.items()
    shape = (*indices.shape[:axis], count, *indices.shape[axis:])
    return generate(
        shape,
        lambda at: where(from_end(indices[with_axis(at, axis)], count).equals(at[axis]), on, off),
    )


@op("ReverseSequence", widens=False)
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    def element(at: Point) -> Scalar:
        time, length = at[time_axis], minimum(lengths[at[batch_axis]], x.shape[time_axis])
        return x[with_axis(at, time_axis, where(length > time, length - 1 - time, time))]

    return generate(x.shape, element)


@op("NonZero", widens=False)
def non_zero(x: Tensor) -> Tensor:
    places, shape = true_places(x), x.shape or (1,)

    def coordinate(at: Point) -> Scalar:
        found = scalar(0)
        for axis in (axis for axis, extent in enumerate(shape) if extent != 1):
            own = places[at[1]] / volume(shape[axis + 1 :])
            found = where(scalar(at[0]).equals(axis), own - own / shape[axis] * shape[axis], found)
        return found

    return generate((len(shape), *places.shape), coordinate)


@op("Compress", widens=False)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    data, along = (reshape(x, [volume(x.shape)]), 0) if axis is None else (x, axis_of(axis, x.rank))
    kept = narrow(condition, 0, 0, minimum(condition.shape[0], data.shape[along]))
    return take(data, true_places(kept), along)
