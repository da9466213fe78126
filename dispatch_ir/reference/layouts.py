"""Ops that only move elements: windows, padding, packing and unpacking."""

from collections.abc import Sequence

import numpy as np

from dispatch_ir.graph import Tiling
from dispatch_ir.reference.formats import OutOfRangeError
from dispatch_ir.reference.intervals import Interval, View, paste
from dispatch_ir.sample import Array


def window_view(offsets: Sequence[int], sizes: Sequence[int], strides: Sequence[int]) -> View:
    """Gives the view of a strided box, which refuses an array that is too small for it."""
    spans = [
        range(o, o + n * step, step) for o, n, step in zip(offsets, sizes, strides, strict=True)
    ]

    def view(array: Array) -> Array:
        for axis, (span, size) in enumerate(zip(spans, array.shape, strict=True)):
            if span and not (0 <= span[0] < size and 0 <= span[-1] < size):
                raise OutOfRangeError(
                    f"a window covers indices {span[0]} to {span[-1]} of {size} on axis {axis}"
                )
        slices = (slice(s.start, s.stop if s.stop >= 0 else None, s.step) for s in spans)
        return np.asarray(array)[(*slices, ...)]

    return view


def reshaped(value: Interval, shape: tuple[int, ...]) -> Interval:
    """Gives the same elements under another shape."""
    if value.low.size != np.prod(shape):
        raise OutOfRangeError(f"a tensor of shape {value.shape} is used as one of shape {shape}")
    return value.map(lambda end: end.reshape(shape))


def padded(
    source: Interval, low: Sequence[int], shape: tuple[int, ...], fill: Interval
) -> Interval:
    """Places ``source`` at ``low`` in a tensor that is otherwise ``fill``."""
    if source.shape == shape:
        return source
    inside = window_view(low, source.shape, [1] * len(shape))
    return paste(shape, [(np.asarray, fill), (inside, source)])


def packed(source: Interval, tiling: Tiling, shape: tuple[int, ...], fill: Interval) -> Interval:
    """Cuts a tensor into tiles, to give one of ``shape``."""
    order, whole = _untiling(tiling, shape)
    split = [shape[axis] for axis in order]
    filled = padded(source, [0] * len(whole), whole, fill)
    return filled.map(lambda end: end.reshape(split).transpose(np.argsort(order)))


def unpacked(source: Interval, tiling: Tiling, shape: tuple[int, ...]) -> Interval:
    """Joins tiles, and drops what lies beyond ``shape``."""
    order, whole = _untiling(tiling, source.shape)
    crop = window_view([0] * len(shape), shape, [1] * len(shape))
    return source.map(lambda end: crop(end.transpose(order).reshape(whole)))


def _untiling(tiling: Tiling, shape: tuple[int, ...]) -> tuple[list[int], tuple[int, ...]]:
    """Orders a packed tensor's axes so that each tile follows its own outer axis.

    Also gives the shape that those pairs merge into.
    """
    rank = len(tiling.outer_order)
    groups = [[tiling.outer_order.index(axis)] for axis in range(rank)]
    for position, axis in enumerate(tiling.axes):
        groups[axis].append(rank + position)
    whole = tuple(int(np.prod([shape[axis] for axis in group])) for group in groups)
    return [axis for group in groups for axis in group], whole
