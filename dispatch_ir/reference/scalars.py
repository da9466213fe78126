"""Applies one ``arith`` or ``math`` op to whole arrays."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from dispatch_ir.elements import bits, is_float
from dispatch_ir.graph import Apply
from dispatch_ir.reference.floats import FLOAT_OPS, float_op, magnitude
from dispatch_ir.reference.formats import (
    NoReferenceError,
    carrier,
    float_format,
    limits,
    nearest,
    unsigned,
    wrap,
)
from dispatch_ir.reference.functions import FUNCTIONS, function_op
from dispatch_ir.reference.integers import INTEGER_OPS, integer_op
from dispatch_ir.reference.intervals import (
    Interval,
    between,
    combine,
    either,
    exact,
    flushed,
    one_of,
    rounded,
    widened,
)
from dispatch_ir.sample import Array

# Each class of floats as a comparison of the magnitude with infinity.
_CLASSES = {"math.isnan": "uno", "math.isinf": "oeq", "math.isfinite": "olt"}

# The orders under which a predicate holds; "?" is unordered.
_RELATIONS = {"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SPECIAL = {"false": "", "true": "<=>?", "ord": "<=>", "uno": "?"}


def given(values: Array, element: str) -> Interval:
    """Takes in operands or constants."""
    if is_float(element):
        return flushed(exact(nearest(values, element)), element)
    return exact(wrap(values, element))


def apply(op: Apply, operands: Sequence[Interval]) -> Interval:
    """Gives the values that an op may return for operands that broadcast together."""
    name, element, source = op.name, op.element, op.operands[0].element
    if name in INTEGER_OPS:
        return integer_op(name, operands, source, element)
    if name in FLOAT_OPS or name in FUNCTIONS:
        result = (float_op if name in FLOAT_OPS else function_op)(name, operands, element)
        for operand in operands:
            result = result.forget(operand.is_unknown(), element)
        return result
    first = operands[0]
    match name:
        case "arith.cmpf" | "arith.cmpi" if op.predicate:
            return compare(op.predicate, first, operands[1], source)
        case "arith.select":
            return select(*operands)
        case "arith.sitofp":
            return _to_float(first, element)
        case "arith.uitofp":
            return _to_float(as_unsigned(first, source), element)
        case "arith.fptosi":
            return _to_integer(first, element, *limits(element))
        case "arith.fptoui":
            return _to_integer(first, element, 0, (1 << bits(element)) - 1)
        case "arith.bitcast":
            return _bitcast(first, source, element)
        case _ if name in _CLASSES:
            size = magnitude(first).forget(first.is_unknown(), source)
            return compare(_CLASSES[name], size, exact(np.asarray(np.inf)), source)
    raise NoReferenceError(f"the reference does not know the op {name}")


def _to_float(value: Interval, element: str) -> Interval:
    wide = widened(Interval(value.low, value.high))
    largest = max(-wide.low.min(initial=0), wide.high.max(initial=0))
    return wide if largest * float_format(element).unit <= 1 else rounded(wide, element)


def _to_integer(value: Interval, element: str, least: int, greatest: int) -> Interval:
    """Rounds toward zero. The result is undefined if it does not fit."""
    whole = widened(value).map(np.trunc)
    fits = (whole.low >= float(least)) & (whole.high < float(greatest + 1))
    through = np.int64 if least else np.uint64
    ends = whole.map(lambda end: wrap(np.where(fits, end, 0).astype(through), element))
    return between(ends.low, ends.high).forget(~fits | (ends.low > ends.high), element)


def _bitcast(value: Interval, source: str, element: str) -> Interval:
    """Reinterprets the elements whose bits are certain, which those of a NaN are not."""
    if is_float(source):
        value = value.map(lambda end: nearest(end, source))
    old, new = (float_format(e).dtype if is_float(e) else carrier(e) for e in (source, element))
    cast = np.asarray(value.low).astype(old).view(new)
    return given(cast, element).forget(value.low != value.high, element)


def compare(predicate: str, a: Interval, b: Interval, source: str) -> Interval:
    """Applies ``arith.cmpf`` or ``arith.cmpi`` to operands of type ``source``."""
    holds = _SPECIAL[predicate] if predicate in _SPECIAL else _RELATIONS[predicate[-2:]]
    same = a is b
    unordered = np.asarray(False)
    if is_float(source):
        unordered = np.isnan(a.low) | np.isnan(b.low) | a.is_unknown() | b.is_unknown()
        holds += "?" if predicate.startswith("u") else ""
    elif predicate.startswith("u"):
        a, b = as_unsigned(a, source), as_unsigned(b, source)
    possible = {
        "<": (a.low < b.high) & (not same),
        ">": (a.high > b.low) & (not same),
        "=": (a.low <= b.high) & (a.high >= b.low),
        "?": unordered,
    }
    never = np.zeros_like(possible["="])
    may_hold = reduce(np.logical_or, (possible[order] for order in holds), never)
    may_fail = reduce(np.logical_or, (v for k, v in possible.items() if k not in holds), never)
    return _truth(may_hold, may_fail)


def _truth(may_hold: Array, may_fail: Array) -> Interval:
    """Gives an ``i1`` from the places where it can be true and those where it can be false."""
    return one_of([-may_hold.astype(np.int8), may_fail.astype(np.int8) - np.int8(1)])


def select(condition: Interval, yes: Interval, no: Interval) -> Interval:
    """Applies ``arith.select``."""

    def pick(chosen: Array) -> Interval:
        return combine(np.where, [exact(chosen), yes, no])

    if condition.is_exact:
        return pick(condition.low)
    return either([pick(end) for end in condition.ends])


def as_unsigned(value: Interval, element: str) -> Interval:
    """Reads the bits of integers as unsigned ones."""
    ends = value.map(lambda end: unsigned(end, element))
    wraps = ends.low > ends.high
    if not wraps.any():
        return ends
    greatest = unsigned(np.asarray(-1), element)
    return Interval(np.where(wraps, np.uint64(0), ends.low), np.where(wraps, greatest, ends.high))
