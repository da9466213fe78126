"""Ops that move elements without computing."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from iree.compiler import ir

from importers.errors import ShapeError
from importers.tensors.emission import builder, create, integer, require, static_sizes, tensor_type
from importers.tensors.nests import full, generate
from importers.tensors.scalars import Scalar, Size, is_float, scalar, size
from importers.tensors.values import (
    Computed,
    Constant,
    Known,
    Shape,
    Tensor,
    constant,
    is_listable,
    known,
    listed,
    shape_of,
    spelled,
    static,
    volume,
)

T = TypeVar("T")


def with_axis(values: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """Puts any number of sizes or indices in the place of one."""
    return (*values[:axis], *new, *values[axis + 1 :])


def flattened(at: Sequence[Size], shape: Sequence[Size]) -> Size:
    """Gives a point's place in row-major order."""
    place: Size = 0
    for position, extent in zip(at, shape, strict=True):
        place = place * extent + position
    return place


def resolved(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    """Gives a tensor sizes that it must have anyway. Where that is not evident, it is checked."""
    shape = shape_of(sizes)
    if x.shape == shape:
        return x
    fault = f"an operand has the shape {spelled(x.shape)} in place of {spelled(shape)}"
    require(x.rank == len(shape), fault)
    for own, wanted in zip(x.shape, shape, strict=True):
        require(scalar(own).equals(wanted), fault)
    return _result(builder().cast(builder().tensor(x), tensor_type(shape, x.dtype)), shape, x)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(x.rank)):
        raise ShapeError(f"{list(order)} is no order of {x.rank} axes")
    if isinstance(x, Known):
        return known(x.array.transpose(order), x.dtype)
    if list(order) == sorted(order):
        return x
    back = np.argsort(order).tolist()
    return generate([x.shape[axis] for axis in order], lambda at: x[[at[axis] for axis in back]])


def move_axis(x: Tensor, source: int, goal: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(goal % x.rank, source % x.rank)
    return transpose(x, order)


def flip(x: Tensor, *axes: int) -> Tensor:
    if isinstance(x, Known):
        return known(np.flip(x.array, axes), x.dtype)
    return generate(
        x.shape, lambda at: x[[x.shape[n] - 1 - i if n in axes else i for n, i in enumerate(at)]]
    )


def reshape(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    shape = shape_of(sizes)
    if shape == x.shape:
        return x
    fault = f"{spelled(x.shape)} elements do not fit the shape {spelled(shape)}"
    require(scalar(volume(x.shape)).equals(volume(shape)), fault)
    if isinstance(x, Known) and (fixed := static(shape)) is not None:
        return known(x.array.reshape(fixed), x.dtype)
    if 0 in shape or 0 in x.shape:
        return full(shape, scalar(0, x.dtype))
    old, new = _groups(x.shape, shape)
    value, b = builder().tensor(x), builder()
    merged, wanted = (
        [volume([s[a] for a in g]) for g in gs] for s, gs in ((x.shape, old), (shape, new))
    )
    if len(old) < x.rank:
        kind = tensor_type(tuple(merged), x.dtype)
        value = create("tensor.collapse_shape", [kind], value, reassociation=_listing(old)).result
    value = b.cast(value, tensor_type(tuple(wanted), x.dtype))
    if len(new) < len(shape):
        value = create(
            "tensor.expand_shape",
            [tensor_type(shape, x.dtype)],
            value,
            b.dynamic(shape),
            reassociation=_listing(new),
            static_output_shape=ir.DenseI64ArrayAttr.get(static_sizes(shape)),
        ).result
    return _result(value, shape, x)


def _groups(old: Shape, new: Shape) -> tuple[list[range], list[range]]:
    """Cuts two shapes into as many runs of axes as can be, each of equally many elements."""
    if not old or not new:
        return [], []
    cuts = [(0, 0)]
    for a, b in itertools.product(range(1, len(old)), range(1, len(new))):
        if a > cuts[-1][0] and b > cuts[-1][1] and volume(old[:a]) == volume(new[:b]):
            cuts.append((a, b))
    runs = list(itertools.pairwise([*cuts, (len(old), len(new))]))
    return [range(a[0], b[0]) for a, b in runs], [range(a[1], b[1]) for a, b in runs]


def _listing(groups: Sequence[range]) -> ir.Attribute:
    return ir.ArrayAttr.get([ir.ArrayAttr.get(list(map(integer, group))) for group in groups])


def window(
    x: Tensor, starts: Sequence[Size], sizes: Sequence[Size], steps: Sequence[Size]
) -> Tensor:
    """Gives the elements at ``start + step * i`` along each axis."""
    shape, first, strides = shape_of(sizes), tuple(map(size, starts)), static(steps)
    if shape == x.shape and set(first) <= {0} and set(steps) <= {1}:
        return x
    if 0 in shape or 0 in x.shape:
        return full(shape, scalar(0, x.dtype))
    if isinstance(x, Known) and (box := static((*first, *shape, *steps))):
        cuts = (box[axis :: x.rank] for axis in range(x.rank))
        at = [slice(a, a + n * s if a + n * s >= 0 else None, s) for a, n, s in cuts]
        return known(x.array[tuple(at)], x.dtype)
    # IREE cannot vectorize a strided row of a dynamic length.
    if strides is None or min(strides) < 1 or (strides[-1] > 1 and not static(shape)):
        return generate(
            shape, lambda at: x[[a + i * s for a, i, s in zip(first, at, steps, strict=True)]]
        )
    kind, value = tensor_type(shape, x.dtype), builder().tensor(x)
    return _result(_sliced("tensor.extract_slice", kind, [value], first, shape, strides), shape, x)


def narrow(x: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    """Gives a range of one axis."""
    starts = with_axis([0] * x.rank, axis, start)
    return window(x, starts, with_axis(x.shape, axis, length), [1] * x.rank)


def pick(x: Tensor, axis: int, at: Size) -> Tensor:
    """Gives what lies at one index of an axis, without that axis."""
    return reshape(narrow(x, axis, at, 1), with_axis(x.shape, axis))


def insert(whole: Tensor, part: Tensor, starts: Sequence[Size], steps: Sequence[int]) -> Tensor:
    """Gives a tensor in which a window is replaced. IREE does that in place if it can."""
    values, first = [builder().tensor(each) for each in (part, whole)], tuple(map(size, starts))
    value = _sliced("tensor.insert_slice", values[1].type, values, first, part.shape, steps)
    return _result(value, whole.shape, whole)


def _sliced(
    name: str, kind: ir.Type, tensors: Sequence[ir.Value], *box: Sequence[Size]
) -> ir.Value:
    names = ("static_offsets", "static_sizes", "static_strides")
    fixed = (ir.DenseI64ArrayAttr.get(static_sizes(each)) for each in box)
    attributes: dict[str, Any] = dict(zip(names, fixed, strict=True))
    dynamic = map(builder().dynamic, box)
    return create(name, [kind], *tensors, *dynamic, operandSegmentSizes=None, **attributes).result


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    first, *_ = parts = [each for each in parts if 0 not in each.shape[axis : axis + 1]] or parts[
        :1
    ]
    require(all(each.rank == first.rank for each in parts), "its operands differ in rank")
    sizes = [
        next((n for n in ns if isinstance(n, int)), ns[0])
        for ns in zip(*(each.shape for each in parts), strict=True)
    ]
    parts = [resolved(each, with_axis(sizes, axis, each.shape[axis])) for each in parts]
    shape = shape_of(with_axis(sizes, axis, sum(each.shape[axis] for each in parts)))
    arrays = [each.array for each in parts if isinstance(each, Constant)]
    if len(parts) == 1 or len(arrays) == len(parts):
        return constant(np.concatenate(arrays, axis)) if parts[1:] else parts[0]
    if 0 in shape:
        return full(shape, scalar(0, first.dtype))
    are_known = [isinstance(each, Known) for each in parts]
    if len(shape) == 1 and is_listable(shape) and (all(are_known) or not is_float(first.dtype)):
        return listed([item for each in parts for item in each.items()], first.dtype)
    values, kind = [builder().tensor(each) for each in parts], tensor_type(shape, first.dtype)
    return _result(create("tensor.concat", [kind], values, dim=integer(axis)).result, shape, first)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    shapes = [(*each.shape[:axis], 1, *each.shape[axis:]) for each in parts]
    return concatenate(list(map(reshape, parts, shapes)), axis)


def pad(x: Tensor, low: Sequence[Size], high: Sequence[Size], fill: Scalar | float = 0) -> Tensor:
    """Surrounds a tensor. A pad that is a negative number cuts it."""
    low, high = (tuple(map(size, each)) for each in (low, high))
    cuts = [[max(-n, 0) if isinstance(n, int) else 0 for n in each] for each in (low, high)]
    low, high = (
        [n + cut for n, cut in zip(*each, strict=True)]
        for each in zip((low, high), cuts, strict=True)
    )
    x = window(
        x, cuts[0], [n - a - b for n, a, b in zip(x.shape, *cuts, strict=True)], [1] * x.rank
    )
    shape = shape_of([n + a + b for n, a, b in zip(x.shape, low, high, strict=True)])
    value, widths = scalar(fill, x.dtype), static((*low, *high))
    if shape == x.shape or 0 in x.shape:
        return x if shape == x.shape else full(shape, value)
    if isinstance(x, Constant) and widths and value.number is not None:
        array = np.full(static(shape) or (), value.number, x.dtype)
        array[tuple(slice(a, a + n) for a, n in zip(widths, x.array.shape, strict=False))] = x.array
        return constant(array)
    b = builder()
    number, pads = b.value(value.plain), [static_sizes(each) for each in (low, high)]
    is_open = [
        not static((n, before, after)) for n, before, after in zip(x.shape, low, high, strict=True)
    ]
    declared = tuple(scalar(n) if each else n for n, each in zip(shape, is_open, strict=True))
    op = create(
        "tensor.pad",
        [tensor_type(declared, x.dtype)],
        b.tensor(x),
        b.dynamic(low),
        b.dynamic(high),
        regions=1,
        operandSegmentSizes=None,
        static_low=ir.DenseI64ArrayAttr.get(pads[0]),
        static_high=ir.DenseI64ArrayAttr.get(pads[1]),
    )
    with ir.InsertionPoint(op.regions[0].blocks.append(*[ir.IndexType.get()] * x.rank)):
        create("tensor.yield", [], number)
    return _result(b.cast(op.result, tensor_type(shape, x.dtype)), shape, x)


def pad_axis(x: Tensor, axis: int, low: Size, high: Size, fill: Scalar | float = 0) -> Tensor:
    none: list[Size] = [0] * x.rank
    return pad(x, with_axis(none, axis, low), with_axis(none, axis, high), fill)


def _result(value: ir.Value, shape: Shape, like: Tensor) -> Computed:
    return Computed(shape, like.dtype, value, builder().depth)
