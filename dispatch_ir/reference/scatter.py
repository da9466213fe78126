"""Runs a scatter. Updates of one place apply in the order of the batch."""

import math

import numpy as np

from dispatch_ir.elements import is_float
from dispatch_ir.graph import LinalgExt
from dispatch_ir.reference.formats import NoReferenceError, OutOfRangeError
from dispatch_ir.reference.frames import Intervals, run_region
from dispatch_ir.reference.intervals import Interval, widened
from dispatch_ir.reference.layouts import window_view
from dispatch_ir.sample import Array

_MOST_REPEATS = 1 << 15


def run(op: LinalgExt, values: Intervals) -> list[Interval]:
    """A place that is updated twice is unknown if the op declares its indices unique."""
    updates, indices, *mask = map(values.tensor, op.inputs)
    original, axes = values.tensor(op.outputs[0]), op.attributes["dimension_map"]
    places, whole = original.shape[: len(axes)], original.shape[len(axes) :]
    slices = updates.shape[len(updates.shape) - len(whole) :]
    updates = updates.map(lambda end: end.reshape(-1, *slices))
    if not all(np.array_equal(each.low, each.high) for each in (indices, *mask)):
        raise NoReferenceError("a scatter's index is undefined, or depends on rounding")
    if indices.low.size != updates.shape[0] * len(axes):
        raise OutOfRangeError("a scatter has not as many indices as updates")
    live = np.flatnonzero(mask[0].low) if mask else np.arange(updates.shape[0])
    rows = _rows(indices.low.reshape(-1, len(axes))[live][:, np.argsort(axes)], places)
    wide = widened(original) if is_float(op.data.element) else original
    low, high = (np.array(end).reshape(-1, *whole) for end in (wide.low, wide.high))
    result = Interval(low, high)
    window = window_view(
        [0] * (1 + len(whole)), [math.prod(places), *slices], [1, *[1] * len(whole)]
    )
    inside = result.map(window)
    for number, turn in enumerate(_turns(rows)):
        new = run_region(op, values, updates[live[turn]], inside[rows[turn]])
        if number and op.attributes.get("unique_indices", True):
            new = new.forget(np.asarray(True), op.data.element)
        inside.low[rows[turn]], inside.high[rows[turn]] = new.low, new.high
    return [result]


def _rows(indices: Array, sizes: tuple[int, ...]) -> Array:
    """Numbers the places in row-major order."""
    if (strays := np.argwhere((indices < 0) | (indices >= sizes))).size:
        update, axis = strays[0]
        raise OutOfRangeError(
            f"a scatter writes index {indices[update, axis]} of {sizes[axis]} on axis {axis}"
        )
    return np.asarray(np.ravel_multi_index(tuple(indices.T), sizes))


def _turns(rows: Array) -> list[Array]:
    """Groups the updates: the first of each place, then the second of each, and so on."""
    order = np.argsort(rows, kind="stable")
    repeats = np.arange(rows.size) - np.searchsorted(rows[order], rows[order])
    if repeats.max(initial=0) > _MOST_REPEATS:
        raise NoReferenceError(f"a scatter updates one place over {_MOST_REPEATS} times")
    return np.split(order[np.argsort(repeats, kind="stable")], np.cumsum(np.bincount(repeats))[:-1])
