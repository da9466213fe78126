"""Ops that make tensors, ask for their shapes, or give them others."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from importers.onnx.definitions import (
    axes_of,
    axis_of,
    dtype_of,
    from_end,
    one_of,
    op,
    sizes_of,
)
from importers.tensors import functions as f
from importers.tensors.arithmetic import broadcast, broadcast_shape
from importers.tensors.emission import require
from importers.tensors.movement import (
    concatenate,
    narrow,
    pad,
    reshape,
    transpose,
    window,
    with_axis,
)
from importers.tensors.nests import full, generate
from importers.tensors.scalars import (
    F32,
    I64,
    Scalar,
    Size,
    clamp,
    is_float,
    is_from_data,
    maximum,
    minimum,
    scalar,
    size,
    where,
)
from importers.tensors.values import Constant, Point, Tensor, constant, listed, volume

_OPEN_END = 10**8
"""Exporters write some such number for a slice that goes to the end."""


def natural(value: Size) -> Size:
    """Has a size that comes from data be evidently no negative one."""
    return size(maximum(value, 0)) if is_from_data(value) else value


@op("Constant", widens=False)
def constant_op(
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    if value_float is not None or value_floats is not None:
        return constant(value_floats if value_float is None else value_float, F32)
    return value or constant(value_ints if value_int is None else value_int, I64)


@op("ConstantOfShape", widens=False)
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return full(list(map(natural, sizes_of(shape))), value.item() if value else scalar(0.0))


@op("EyeLike", widens=False)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    kind = x.dtype if dtype is None else dtype_of(dtype)
    return generate(x.shape, lambda at: scalar(at[1] - at[0]).equals(k).to(kind))


@op("Range")
def range_op(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = start.item(), limit.item(), delta.item()
    if is_float(first.dtype):
        count = scalar(size(f.ceil((last - first) / step).to(I64)))
        return generate(
            [maximum(count, 0)], lambda at: scalar(at[0]).to(first.dtype) * step + first
        )
    low, high, stride = (scalar(size(each.to(I64))) for each in (first, last, step))
    count = (high - low + stride - where(stride > 0, 1, -1)) // stride
    return generate([maximum(count, 0)], lambda at: (stride * at[0] + low).to(first.dtype))


@op("Identity", widens=False)
def identity(x: Any) -> tuple[Any]:
    return (x,)


@op("Shape", widens=False)
def shape_op(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return listed(x.shape[start:end])


@op("Size", widens=False)
def size_op(x: Tensor) -> Tensor:
    return listed([volume(x.shape)], shape=())


@op("Reshape", widens=False)
def reshape_op(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """An entry that is itself a size is neither of the two special numbers."""
    sizes = sizes_of(shape)
    for axis, entry in enumerate([] if allowzero else sizes[: x.rank]):
        if entry == 0 or is_from_data(entry):
            sizes[axis] = size(where(scalar(entry).equals(0), x.shape[axis], entry))
    stated = volume([abs(scalar(n)) if n == -1 or is_from_data(n) else n for n in sizes])
    if -1 in sizes or any(map(is_from_data, sizes)):
        rest = scalar(volume(x.shape)) // (
            maximum(stated, 1) if is_from_data(stated) or stated == 0 else stated
        )
        is_open = [scalar(n) < 0 if is_from_data(n) else n == -1 for n in sizes]
        sizes = [
            natural(size(where(test, rest, n))) for test, n in zip(is_open, sizes, strict=True)
        ]
    return reshape(x, sizes)


@op("Flatten", widens=False)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return reshape(x, (volume(x.shape[:axis]), volume(x.shape[axis:])))


@op("Squeeze", widens=False)
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    if axes is not None and volume(axes.shape) != 0:
        places = _others(axes, x.rank)
        return reshape(
            x, [_at(place, places, x.shape) for place in range(x.rank - len(axes.items()))]
        )
    for each in x.shape:
        require(isinstance(each, int) or each.differs(1), "a dynamic size of 1 would be squeezed")
    return reshape(x, [n for n in x.shape if n != 1])


@op("Unsqueeze", widens=False)
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    places = _others(axes, x.rank + len(axes.items()))
    return reshape(x, [_at(place, range(x.rank), x.shape) for place in places])


def _others(axes: Tensor, rank: int) -> list[Scalar]:
    """Numbers the axes that are not among some, which data may name, and gives -1 for those."""
    named = axes_of(axes, rank) if isinstance(axes, Constant) else axes.items()
    count, places = scalar(0), []
    for axis in range(rank):
        is_named = scalar(False)
        for each in named:
            is_named |= from_end(scalar(each), rank).equals(axis)
        places.append(where(is_named, -1, count))
        count += where(is_named, 0, 1)
    return places


def _at(wanted: Size, places: Iterable[Size], sizes: Sequence[Size]) -> Size:
    """Gives the size at a place, or 1 if none is there."""
    found = scalar(1)
    for place, each in zip(places, sizes, strict=True):
        found = where(scalar(place).equals(wanted), each, found)
    return natural(size(found))


@op("Transpose", widens=False)
def transpose_op(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return transpose(x, range(x.rank)[::-1] if perm is None else perm)


@op("Expand", widens=False)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    wanted = list(map(natural, sizes_of(shape)))
    for axis in range(-min(x.rank, len(wanted)), 0):
        own, new = x.shape[axis], wanted[axis]
        if isinstance(own, int) and own != 1 and isinstance(new, Scalar):
            require(new.equals(1) | new.equals(own), f"a size of {own} cannot be expanded")
    return broadcast(x, broadcast_shape(x.shape, tuple(wanted)))


@op("Tile", widens=False)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    pairs = list(zip(map(natural, sizes_of(repeats)), x.shape, strict=True))
    copies = generate([n for pair in pairs for n in pair], lambda at: x[at[1::2]])
    return reshape(copies, list(map(volume, pairs)))


@op("Concat", widens=False)
def concat(*parts: Tensor, axis: int) -> Tensor:
    """Exporters write an empty vector for a part that is left out."""
    present = [each for each in parts if each.shape != (0,)] or parts
    return concatenate(present, axis_of(axis, present[0].rank))


@op("Split", widens=False)
def split_op(
    x: Tensor,
    split: Tensor | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    scope: Any,
) -> tuple[Tensor, ...]:
    axis, count = axis_of(axis, x.rank), num_outputs or len(scope.node.outputs)
    usual = (x.shape[axis] + count - 1) // count
    lengths = [usual] * (count - 1) + [x.shape[axis] - usual * (count - 1)]
    return tuple(pieces(x, axis, lengths if split is None else list(map(natural, sizes_of(split)))))


def pieces(x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    *starts, total = itertools.accumulate(lengths, initial=0)
    require(scalar(total).equals(x.shape[axis]), "its pieces do not add up to its operand")
    return [narrow(x, axis, start, length) for start, length in zip(starts, lengths, strict=True)]


@op("Slice", widens=False)
def slice_op(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    firsts, lasts = sizes_of(starts), sizes_of(ends)
    chosen = range(len(firsts)) if axes is None else axes_of(axes, x.rank)
    strides = [1] * len(firsts) if steps is None else sizes_of(steps)
    box: list[tuple[Size, Size, Size]] = [(0, n, 1) for n in x.shape]
    for axis, first, last, step in zip(chosen, firsts, lasts, strides, strict=True):
        n, back = x.shape[axis], where(scalar(step) < 0, 1, 0)
        start, end = _bound(first, n, 0, n - back), _bound(last, n, -back, n - back)
        count = maximum((end - start + step - 1 + back * 2) // step, 0)
        box[axis] = start, count, step
    return window(x, *(list(each) for each in zip(*box, strict=True))) if box else x


def _bound(at: Size, extent: Size, low: Size, high: Size) -> Scalar:
    if isinstance(at, int) and abs(at) >= _OPEN_END and isinstance(extent, Scalar):
        return scalar(high if at > 0 else low)
    return minimum(maximum(from_end(scalar(at), extent), low), high)


@op("Pad", widens=False)
def pad_op(
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    one_of("the mode", mode, "constant", "edge", "reflect", "wrap")
    widths = sizes_of(pads)
    chosen = list(range(x.rank)) if axes is None else axes_of(axes, x.rank)
    low, high = (
        [side[chosen.index(axis)] if axis in chosen else 0 for axis in range(x.rank)]
        for side in (widths[: len(chosen)], widths[len(chosen) :])
    )
    cuts = [[size(maximum(0 - n, 0)) for n in side] for side in (low, high)]
    x = window(
        x, cuts[0], [n - a - b for n, a, b in zip(x.shape, *cuts, strict=True)], [1] * x.rank
    )
    low, high = ([size(maximum(n, 0)) for n in side] for side in (low, high))
    if mode == "constant":
        is_given = value is not None and volume(value.shape) != 0
        return pad(x, low, high, value.item().to(x.dtype) if value and is_given else 0)
    for axis in chosen:
        before, after = (
            _margin(x, axis, 0 - low[axis], low[axis], mode),
            _margin(x, axis, x.shape[axis], high[axis], mode),
        )
        x = concatenate([before, x, after], axis)
    return x


def _margin(x: Tensor, axis: int, start: Size, length: Size, mode: str) -> Tensor:
    n = x.shape[axis]

    def element(at: Point) -> Scalar:
        place = scalar(at[axis] + start)
        if mode == "reflect":
            period = maximum(n * 2 - 2, 1)
            place = minimum(place % period, period - place % period)
        return x[with_axis(at, axis, place % n if mode == "wrap" else clamp(place, 0, n - 1))]

    return generate(with_axis(x.shape, axis, length), element)


@op("Trilu", widens=False)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    shift = k.item() if k else scalar(0)

    def element(at: Point) -> Scalar:
        offset = scalar(at[-1] - at[-2])
        return where(offset >= shift if upper else offset <= shift, x[at], 0)

    return generate(x.shape, element)


@op("DepthToSpace", widens=False)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    depth = c // (b * b)
    cut, order = (
        ((b, b, depth), (0, 3, 4, 1, 5, 2))
        if mode == "DCR"
        else ((depth, b, b), (0, 1, 4, 2, 5, 3))
    )
    return reshape(transpose(reshape(x, (n, *cut, h, w)), order), (n, depth, h * b, w * b))


@op("SpaceToDepth", widens=False)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = reshape(x, (n, c, h // b, b, w // b, b))
    return reshape(transpose(blocks, order), (n, c * b * b, h // b, w // b))
