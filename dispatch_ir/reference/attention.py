"""Runs attention, with a bound that also holds for an online softmax."""

import numpy as np

from dispatch_ir.elements import is_float
from dispatch_ir.graph import Access, Attention, Result
from dispatch_ir.reference.boxes import check_access, loops_in, tiles
from dispatch_ir.reference.floats import float_op
from dispatch_ir.reference.formats import float_format
from dispatch_ir.reference.frames import Frame, Intervals
from dispatch_ir.reference.functions import function_op
from dispatch_ir.reference.intervals import (
    Interval,
    corners,
    exact,
    flushed,
    loosened,
    paste,
    unknown,
    widened,
)
from dispatch_ir.reference.sums import float_sum


def run_attention(op: Attention, result: Result, values: Intervals) -> Interval:
    """Gives the op's result. A row whose keys are all masked is zero."""
    extents, shape = values.sizes(op.extents), values.sizes(result.shape)
    for access in (op.query, op.key, op.value, op.mask, Access(result, op.output)):
        if access:
            check_access(access, values.sizes(access.tensor.shape), extents)
    if not all(extents):
        return unknown(shape, result.element)
    query, key, value = (loops_in(each.subscripts) for each in (op.query, op.key, op.value))
    parallel = loops_in(op.output)
    features = {loop: extents[loop] for loop in sorted(query - parallel)}
    keys = {loop: extents[loop] for loop in sorted((key | value) - query - parallel)}
    pieces = []
    for box in tiles(extents, parallel, [parallel, (query | key) - set(features)]):
        frame = Frame(values, box)
        scores = _scores(op, frame, features)
        pieces.append((box.view(op.output), _average(op, frame, scores, keys, result.element)))
    return paste(shape, pieces)


def _working_type(op: Attention) -> str:
    return "f64" if op.query.tensor.element == "f64" else "f32"


def _zero(frame: Frame) -> Interval:
    return exact(np.zeros((1,) * len(frame.box.shape)))


def _scores(op: Attention, frame: Frame, features: dict[int, int]) -> Interval:
    """Bounds the scores. IREE scales the query by ``scale * log2(e)`` in the query's own type."""
    number, working = float_format(op.query.tensor.element), _working_type(op)
    scaled = corners(np.multiply, [widened(frame.read(op.query)), frame.scalar(op.scale)])
    factors = loosened(scaled, number.unit, number.underflow), frame.read(op.key)
    scores = loosened(float_sum(factors, _zero(frame), features, working, working), 2 * number.unit)
    if op.mask is None:
        return scores
    mask = frame.read(op.mask)
    if is_float(op.mask.tensor.element):
        bias = loosened(widened(mask), 4 * float_format(working).unit)
    else:
        bias = corners(lambda keep: np.where(keep, 0.0, -np.inf), [mask])
    return corners(np.add, [scores, bias])


def _average(
    op: Attention, frame: Frame, scores: Interval, keys: dict[int, int], element: str
) -> Interval:
    """Bounds the mean of the values, weighted by the exponentials of the scores."""
    working, number = _working_type(op), float_format(op.value.tensor.element)
    peak = scores.high.max(axis=tuple(keys), keepdims=True)
    lowered = loosened(scores.map(lambda end: end - peak), 4 * float_format(working).unit)
    weights = loosened(function_op("math.exp", [lowered], working), number.unit, number.underflow)
    weights = flushed(weights, op.value.tensor.element)
    one = _zero(frame).map(np.ones_like)
    total = float_sum((weights, one), _zero(frame), keys, working, working)
    mixed = float_sum((weights, frame.read(op.value)), _zero(frame), keys, element, element)
    mean = float_op("arith.divf", [mixed, total], element)
    if op.edges:  # IREE's own lowering knows nothing of them.
        return mean.forget(~np.isfinite(peak) | mixed.is_unknown(), element)
    is_masked = peak == -np.inf
    mean = mean.forget((np.isinf(peak) | mixed.is_unknown()) & ~is_masked, element)
    return mean.map(lambda end: np.where(is_masked, 0.0, end))
