"""Runs a sort under any comparator. Elements that tie may come in any order."""

from collections.abc import Callable, Sequence

import numpy as np

from dispatch_ir.graph import LinalgExt, Tensor
from dispatch_ir.reference.frames import Intervals, run_region
from dispatch_ir.reference.intervals import MOST_CHOICES, Interval, either, exact
from dispatch_ir.sample import Array

Rows = Sequence[Interval]
"""The operands that move together, with the sorted axis last."""
Precedes = Callable[[Rows, Rows], Array]
"""Marks where the first elements must come before the second."""


def run(op: LinalgExt, values: Intervals) -> list[Interval]:
    rows = [values.tensor(each).moved(op.axis, -1) for each in op.inputs or op.outputs]
    ordered = in_order(rows, strictly(op, values), op.outputs)
    return [each.moved(-1, op.axis) for each in ordered]


def strictly(op: LinalgExt, values: Intervals) -> Precedes:
    """Makes a strict order of an op's comparator, which may hold for equal elements too."""

    def holds(first: Rows, second: Rows) -> Interval:
        return run_region(
            op, values, *(x for pair in zip(first, second, strict=True) for x in pair)
        )

    return lambda a, b: np.asarray((holds(a, b).high != 0) & (holds(b, a).low == 0))


def in_order(rows: Rows, precedes: Precedes, types: Sequence[Tensor]) -> list[Interval]:
    """Sorts rows. One is unknown if it has a NaN that the comparator does not place."""
    middles = [
        exact(each.low / 2 + each.high / 2 if each.low.dtype.kind == "f" else each.low)
        for each in rows
    ]
    order = _permutation(middles, precedes)
    ordered = _taken(rows, order)
    opens = np.ones(order.shape, bool)
    opens[..., 1:] = precedes(*([each[..., part] for each in ordered] for part in np.s_[:-1, 1:]))
    unplaced = _has_unplaced_nan(rows, precedes)
    return [
        _among_ties(each, opens.ravel()).forget(unplaced, tensor.element)
        for each, tensor in zip(ordered, types, strict=True)
    ]


def _taken(rows: Rows, places: Array) -> list[Interval]:
    return [each.map(lambda end: np.take_along_axis(end, places, -1)) for each in rows]


def _permutation(rows: Rows, precedes: Precedes) -> Array:
    """Runs a bitonic network whose pairs all point one way, so that any length will do."""
    length = rows[0].shape[-1]
    order, places = np.indices(rows[0].shape)[-1], np.arange(length)
    for level in range((length - 1).bit_length()):
        for flip in ((2 << level) - 1, *(1 << power for power in reversed(range(level)))):
            low = places[(places < places ^ flip) & (places ^ flip < length)]
            first, second = order[..., low], order[..., low ^ flip]
            swaps = precedes(_taken(rows, second), _taken(rows, first))
            order[..., low] = np.where(swaps, second, first)
            order[..., low ^ flip] = np.where(swaps, first, second)
    return np.asarray(order)


def _among_ties(value: Interval, opens: Array) -> Interval:
    """Lets each element be any of its run. ``opens`` marks where a run begins."""
    if opens.all():
        return value
    starts, run_of = np.flatnonzero(opens), np.cumsum(opens) - 1
    sizes, flat = np.diff(starts, append=opens.size), value.map(np.ravel)
    if sizes.max() <= MOST_CHOICES:
        runs = either([flat[starts + np.minimum(at, sizes - 1)] for at in range(sizes.max())])
    else:
        runs = Interval(
            np.minimum.reduceat(flat.low, starts), np.maximum.reduceat(flat.high, starts)
        )
    return runs[run_of.reshape(value.shape)]


def _has_unplaced_nan(rows: Rows, precedes: Precedes) -> Array:
    zeros = [exact(np.zeros(1, each.low.dtype)) for each in rows]
    found = np.asarray(False)
    for at, each in enumerate(rows):
        if each.low.dtype.kind == "f":
            nan = [*zeros[:at], exact(np.full(1, np.nan)), *zeros[at + 1 :]]
            is_placed = (precedes(nan, zeros) | precedes(zeros, nan)).all()
            doubtful = each.is_unknown() | (np.isnan(each.low) & ~is_placed)
            found = found | doubtful.any(axis=-1, keepdims=True)
    return found
