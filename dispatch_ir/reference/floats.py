"""Floating-point ops that IEEE 754 defines to the last bit."""

from collections.abc import Callable, Sequence

import numpy as np

from dispatch_ir.reference.formats import float_format
from dispatch_ir.reference.intervals import Interval, corners, loosened, rounded, widened
from dispatch_ir.sample import Array


def _round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


_EXACT: dict[str, Callable[..., Array]] = {
    "arith.negf": np.negative,
    "arith.extf": np.asarray,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "math.clampf": np.clip,
    "math.floor": np.floor,
    "math.ceil": np.ceil,
    "math.trunc": np.trunc,
    "math.round": _round_away,
    "math.roundeven": np.rint,
}
_ROUNDED: dict[str, Callable[..., Array]] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.truncf": np.asarray,
    "math.sqrt": np.sqrt,
}


def magnitude(x: Interval) -> Interval:
    """Gives the absolute value."""
    span = corners(np.abs, [x])
    if x.is_exact:
        return span
    return Interval(np.where((x.low < 0) & (x.high > 0), 0, span.low), span.high)


def _quotient(a: Interval, b: Interval, element: str) -> Interval:
    """Divides, or multiplies by a rounded reciprocal."""
    result = loosened(corners(np.divide, [a, b]), 2 * float_format(element).unit)
    return result.forget((b.low <= 0) & (b.high >= 0) & (b.low != b.high), element)


def _remainder(a: Interval, b: Interval, element: str) -> Interval:
    turns = corners(lambda x, y: np.trunc(x / y), [a, b])
    return corners(np.fmod, [a, b]).forget(turns.low < turns.high, element)


def _copy_sign(a: Interval, b: Interval, _: str) -> Interval:
    return corners(np.copysign, [magnitude(a), b])


def _multiply_add(a: Interval, b: Interval, c: Interval, element: str) -> Interval:
    return corners(np.add, [rounded(corners(np.multiply, [a, b]), element), c])


_COMPOSED: dict[str, Callable[..., Interval]] = {
    "arith.divf": _quotient,
    "arith.remf": _remainder,
    "math.absf": lambda x, _: magnitude(x),
    "math.copysign": _copy_sign,
    "math.fma": _multiply_add,
}

FLOAT_OPS = {*_EXACT, *_ROUNDED, *_COMPOSED}


def float_op(name: str, operands: Sequence[Interval], element: str) -> Interval:
    """Applies an op to operands that are not unknown."""
    if name in _EXACT:
        return corners(_EXACT[name], operands)
    wide = [widened(each) for each in operands]
    if name in _ROUNDED:
        return rounded(corners(_ROUNDED[name], wide), element)
    return rounded(_COMPOSED[name](*wide, element), element)
