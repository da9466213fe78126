"""``Resize``, one axis at a time, with onnxruntime's arithmetic in ``f32``."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce as fold_left

from importers.onnx.definitions import axis_of, one_of, op, sizes_of
from importers.onnx.ops.sampling import cubic
from importers.onnx.ops.shapes import natural
from importers.tensors import functions as f
from importers.tensors.arithmetic import along, astype, elementwise, reduce_axes
from importers.tensors.movement import with_axis
from importers.tensors.nests import SUM, generate, reduce
from importers.tensors.scalars import (
    F32,
    I64,
    Scalar,
    Size,
    clamp,
    is_float,
    maximum,
    minimum,
    scalar,
    size,
    where,
)
from importers.tensors.values import Point, Tensor, volume

_CROP = "tf_crop_and_resize"
_MOST_UNROLLED = 4
_ROUNDINGS: dict[str, Callable[[Scalar], Scalar]] = {
    "round_prefer_floor": lambda x: f.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: f.floor(x + 0.5),
    "floor": f.floor,
    "ceil": f.ceil,
}


@dataclass(frozen=True)
class _Axis:
    """An axis that is resized. ``start`` and ``end`` are the shares of it that are cropped."""

    number: int
    old: Size
    new: Size
    scale: Scalar
    start: Scalar
    end: Scalar

    def source(self, at: Size, transformation: str) -> Scalar:
        """Gives the coordinate that an index of the result has in the operand."""
        x, old, new = (scalar(each).to(F32) for each in (at, self.old, self.new))
        centred = (x + 0.5) / self.scale - 0.5
        cropped = self.start * (old - 1) + x * (self.end - self.start) * (old - 1) / (new - 1)
        formulas = {
            "half_pixel": centred,
            "half_pixel_symmetric": old / 2 * (1 - new / (self.scale * old)) + centred,
            "pytorch_half_pixel": where(new > 1, centred, 0),
            "tf_half_pixel_for_nn": (x + 0.5) / self.scale,
            "asymmetric": x / self.scale,
            "align_corners": where(new > 1, x * (old - 1) / (new - 1), 0),
            _CROP: where(new > 1, cropped, (self.start + self.end) * 0.5 * (old - 1)),
        }
        one_of("the transformation", transformation, *formulas)
        return formulas[transformation]


@op("Upsample")
def upsample(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    return resize(x, scales, mode=mode, version=10)


@op("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    version: int,
) -> Tensor:
    one_of("the mode", mode, "nearest", "linear", "cubic")
    one_of("the rounding", nearest_mode, *_ROUNDINGS)
    transformation = coordinate_transformation_mode
    if version < 11:
        roi, scales, transformation = None, roi, "asymmetric"
    numbers = [axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    every = _axes(
        x,
        numbers,
        roi if transformation == _CROP else None,
        scales,
        sizes,
        keep_aspect_ratio_policy,
    )
    changed = [a for a in every if a.scale.number != 1 or (a.start.number, a.end.number) != (0, 1)]
    if all(axis.new == axis.old for axis in every) and transformation != _CROP:
        return x
    sources = {a: generate([a.new], lambda at: a.source(at[0], transformation)) for a in changed}  # noqa: B023
    if mode == "nearest":
        result = _nearest(x, sources, None if version < 11 else _ROUNDINGS[nearest_mode])
    else:
        result = x if is_float(x.dtype) else astype(x, F32)
        reach, weight = (
            (1, _triangle) if mode == "linear" else (2, lambda d: cubic(d, cubic_coeff_a))
        )
        for axis in changed[::-1]:
            shrink = minimum(axis.scale, 1) if antialias else scalar(1.0)
            result = _filtered(
                result, axis, sources[axis], reach, shrink, weight, bool(exclude_outside)
            )
        result = (
            result
            if is_float(x.dtype)
            else elementwise(lambda v: (f.rint(v) if antialias else v).to(x.dtype), result)
        )
    for axis in changed if transformation == _CROP else ():
        last = scalar(axis.old - 1).to(F32)
        is_outside = elementwise(lambda at: (at < 0) | (at > last), sources[axis])  # noqa: B023
        marks = along(is_outside, axis.number, x.rank)
        result = elementwise(lambda out, v: where(out, extrapolation_value, v), marks, result)
    return result


def _axes(
    x: Tensor,
    numbers: Sequence[int],
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    policy: str,
) -> list[_Axis]:
    old, count = [x.shape[number] for number in numbers], len(numbers)
    ends = (
        [each.to(F32) for each in roi.items()]
        if roi
        else [scalar(0.0)] * count + [scalar(1.0)] * count
    )
    if sizes is None or volume(sizes.shape) == 0:
        factors = (scales or x).items()
        new = [_scaled(n, factor, f.floor) for n, factor in zip(old, factors, strict=True)]
    else:
        new = list(map(natural, sizes_of(sizes)))
        factors = [
            scalar(1.0) if a == b else scalar(a).to(F32) / scalar(b).to(F32)
            for a, b in zip(new, old, strict=True)
        ]
        if policy != "stretch":
            factors = [fold_left(minimum if policy == "not_larger" else maximum, factors)] * count
            new = [_scaled(n, factors[0], _ROUNDINGS["round_prefer_ceil"]) for n in old]
    return list(map(_Axis, numbers, old, new, factors, ends[:count], ends[count:]))


def _scaled(extent: Size, factor: Scalar, rounding: Callable[[Scalar], Scalar]) -> Size:
    if factor.number is not None and factor.number >= 1 and factor.number % 1 == 0:
        return size(extent * int(factor.number))
    if factor.number and math.frexp(factor.number)[0] == 0.5 and rounding is f.floor:
        return size(extent // round(1 / factor.number))
    return natural(size(rounding(scalar(extent).to(F32) * factor).to(I64)))


def _nearest(
    x: Tensor, sources: dict[_Axis, Tensor], rounding: Callable[[Scalar], Scalar] | None
) -> Tensor:
    """Early opsets round down where they enlarge, and up where they shrink."""

    def table(axis: _Axis) -> Tensor:
        def nearest(at: Scalar) -> Scalar:
            whole = rounding(at) if rounding else where(axis.scale < 1, f.ceil(at), f.floor(at))
            return clamp(whole.to(I64), 0, axis.old - 1)

        return elementwise(nearest, sources[axis])

    tables = {axis.number: table(axis) for axis in sources}
    shape = [tables[n].shape[0] if n in tables else extent for n, extent in enumerate(x.shape)]
    return generate(
        shape, lambda at: x[[tables[n][i] if n in tables else i for n, i in enumerate(at)]]
    )


def _triangle(distance: Scalar) -> Scalar:
    return maximum(1 - abs(distance), 0)


def _filtered(
    x: Tensor,
    axis: _Axis,
    sources: Tensor,
    reach: int,
    shrink: Scalar,
    weight: Callable[[Scalar], Scalar],
    excludes: bool,
) -> Tensor:
    """Applies a filter that is widened by the inverse of ``shrink``. The border repeats."""
    half = natural(size(f.ceil(reach / shrink).to(I64)))
    shape = (half * 2, axis.new)
    taps = generate(shape, lambda at: f.floor(sources[at[1]]).to(I64) + (at[0] + 1 - half))

    def share(at: Point) -> Scalar:
        found = weight((taps[at].to(F32) - sources[at[1]]) * shrink)
        return where((taps[at] >= 0) & (taps[at] < axis.old), found, 0) if excludes else found

    shares = generate(shape, share)
    if excludes or shrink.number != 1:
        shares = elementwise(
            lambda s, t: s / where(t.equals(0), 1, t), shares, reduce_axes(SUM, shares, [0])
        )
    places, n = elementwise(lambda at: clamp(at, 0, axis.old - 1), taps), axis.number

    def term(at: Point, k: Point) -> Scalar:
        return x[with_axis(at, n, places[k[0], at[n]])] * shares[k[0], at[n]].to(x.dtype)

    sizes = with_axis(x.shape, n, axis.new)
    if not isinstance(count := size(shape[0]), int) or count > _MOST_UNROLLED:
        return reduce(SUM, sizes, [count], term)
    return generate(sizes, lambda at: sum(term(at, (k,)) for k in range(count)))
