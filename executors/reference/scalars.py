"""Applies one ``arith`` or ``math`` op to whole arrays."""

from collections.abc import Sequence

import numpy as np

from executors.reference.decisions import as_unsigned, compare, select
from executors.reference.errors import NoReferenceError
from executors.reference.floats import FLOAT_OPS, float_op, magnitude
from executors.reference.formats import carrier, format_of, limits, nearest, wrap
from executors.reference.functions import FUNCTIONS, function_op
from executors.reference.integers import INTEGER_OPS, integer_op
from executors.reference.intervals import Interval, between, exact
from executors.reference.rounding import flushed, rounded, widened
from executors.sample import Array
from search_spaces.dispatch import Apply
from search_spaces.elements import bits, is_float

# Each class of floats as a comparison of the magnitude with infinity.
_CLASSES = {"math.isnan": "uno", "math.isinf": "oeq", "math.isfinite": "olt"}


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
    return wide if largest * format_of(element).unit <= 1 else rounded(wide, element)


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
    old, new = (format_of(e).dtype if is_float(e) else carrier(e) for e in (source, element))
    cast = np.asarray(value.low).astype(old).view(new)
    return given(cast, element).forget(value.low != value.high, element)
