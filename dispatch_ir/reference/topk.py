"""Runs a top-k, as the start of a sort."""

import numpy as np

from dispatch_ir.graph import LinalgExt
from dispatch_ir.reference.formats import NoReferenceError, OutOfRangeError
from dispatch_ir.reference.frames import Intervals
from dispatch_ir.reference.intervals import Interval, exact, joined
from dispatch_ir.reference.sort import Rows, in_order, strictly
from dispatch_ir.sample import Array


def run(op: LinalgExt, values: Intervals) -> list[Interval]:
    """Of equal values the lower index wins. The op's first version starts from its outputs."""
    keys, *given = (values.tensor(each).moved(op.axis, -1) for each in op.inputs)
    starts = [values.tensor(each).moved(op.axis, -1) for each in op.outputs]
    rows = [keys, *(given or [exact(np.indices(keys.shape)[-1])])][: len(starts)]
    count, by_value = starts[0].shape[-1], strictly(op, values)
    if op.name == op.kind:
        rows = [joined(pair, -1) for pair in zip(starts, rows, strict=True)]
    elif "is_sorted" not in op.attributes and count > 1:
        raise NoReferenceError("a top-k may give its results in any order")
    if count > rows[0].shape[-1]:
        raise OutOfRangeError(f"a top-k takes {count} of {rows[0].shape[-1]} elements")

    def precedes(first: Rows, second: Rows) -> Array:
        is_better = by_value(first[:1], second[:1])
        if not first[1:] or (given and op.name != op.kind):
            return is_better
        is_tie = (first[0].low == second[0].high) & (first[0].high == second[0].low)
        is_tie &= first[0].low == first[0].high
        return np.asarray(is_better | (is_tie & (first[1].high < second[1].low)))

    return [each[..., :count].moved(-1, op.axis) for each in in_order(rows, precedes, op.outputs)]
