"""Pools, and their inverse."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from importers.onnx.definitions import op, sizes_of
from importers.onnx.ops.reductions import mean
from importers.onnx.ops.shapes import natural
from importers.onnx.ops.windows import Axis, Sliding, padded, places
from importers.tensors import functions as f
from importers.tensors.arithmetic import elementwise, reduce_axes
from importers.tensors.movement import flattened, reshape
from importers.tensors.nests import MAX, MIN, SUM, Fold, full, generate, reduce
from importers.tensors.ordering import scatter_points
from importers.tensors.scalars import I64, Scalar, Size, limits, scalar, where
from importers.tensors.values import Point, Tensor, volume


def _pooled(
    fold: Fold, x: Tensor, axes: Sequence[Axis], term: Callable[[Scalar], Scalar] = lambda x: x
) -> Tensor:
    image, shape = (
        padded(x, axes, fold.start(x.dtype)),
        (*x.shape[:2], *(axis.steps for axis in axes)),
    )
    return reduce(
        fold,
        shape,
        [a.taps for a in axes],
        lambda at, k: term(image[(*at[:2], *places(axes, at[2:], k))]),
    )


@op("MaxPool")
def max_pool(
    x: Tensor, *, storage_order: int = 0, sliding: Sliding, results: int
) -> tuple[Tensor, ...]:
    axes = sliding.over(x, sliding.kernel_shape)
    peaks = _pooled(MAX, x, axes)
    if results == 1:
        return (peaks,)
    image, sizes = padded(x, axes, MAX.start(x.dtype)), x.shape[2:]

    def candidate(at: Point, k: Point) -> Scalar:
        point = places(axes, at[2:], k)
        own = [scalar(place - axis.low) for axis, place in zip(axes, point, strict=True)]
        is_peak = image[(*at[:2], *point)].equals(peaks[at])
        for place, extent in zip(own, sizes, strict=True):
            is_peak &= (place >= 0) & (place < extent)
        return where(is_peak, scalar(flattened(tuple(own), sizes)).stored, limits(I64)[1])

    first = reduce(MIN, peaks.shape, [axis.taps for axis in axes], candidate)

    def numbered(at: Point) -> Scalar:
        place = first[at]
        if storage_order:
            point = [place // volume(sizes[n + 1 :]) % extent for n, extent in enumerate(sizes)]
            place = scalar(flattened(tuple(point[::-1]), sizes[::-1]))
        return place + flattened(at[:2], x.shape[:2]) * volume(sizes)

    return peaks, generate(peaks.shape, numbered)


@op("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int = 0, sliding: Sliding) -> Tensor:
    axes = sliding.over(x, sliding.kernel_shape)

    def counts(axis: Axis) -> Tensor:
        low, high = (
            (0, axis.low + axis.size + axis.high)
            if count_include_pad
            else (axis.low, axis.low + axis.size)
        )
        if axis.overhang == 0 and (count_include_pad or axis.low == axis.high == 0):
            return full([1], scalar(axis.taps))

        def is_counted(at: Point, k: Point) -> Scalar:
            place = scalar(axis.place(at[0], k[0]))
            return ((place >= low) & (place < high)).to(I64)

        return reduce(SUM, [axis.steps], [axis.taps], is_counted)

    vectors = [
        reshape(c, (*c.shape, *[1] * later)) for later, c in enumerate(map(counts, axes[::-1]))
    ]
    divisors = elementwise(lambda *each: math.prod(each[1:], start=each[0]).to(x.dtype), *vectors)
    return elementwise(Scalar.__truediv__, _pooled(SUM, x, axes), divisors)


@op("LpPool")
def lp_pool(x: Tensor, *, p: int = 2, sliding: Sliding) -> Tensor:
    sums = _pooled(SUM, x, sliding.over(x, sliding.kernel_shape), lambda v: f.power(abs(v), p))
    return elementwise(partial(f.power, exponent=1 / p), sums)


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, range(2, x.rank))


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce_axes(MAX, x, range(2, x.rank), keep=True)


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    sums = reduce_axes(SUM, x, range(2, x.rank), lambda v: f.power(abs(v), p), keep=True)
    return elementwise(partial(f.power, exponent=1 / p), sums)


@op("MaxUnpool")
def max_unpool(
    x: Tensor, indices: Tensor, output_shape: Tensor | None = None, *, sliding: Sliding
) -> Tensor:
    axes = sliding.axes(x.shape[2:], sliding.kernel_shape)
    sizes: list[Size] = [
        *x.shape[:2],
        *((a.size - 1) * a.stride + a.taps - a.low - a.high for a in axes),
    ]
    shape = sizes if output_shape is None else list(map(natural, sizes_of(output_shape)))
    zeros = full([volume(shape)], scalar(0, x.dtype))
    return reshape(scatter_points(zeros, x, lambda at: (indices[at],)), shape)
