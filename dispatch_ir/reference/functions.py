"""Elementary functions, which IREE approximates by polynomials or expands into other functions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dispatch_ir.reference.floats import magnitude
from dispatch_ir.reference.formats import carrier, float_format
from dispatch_ir.reference.intervals import (
    Interval,
    corners,
    either,
    exact,
    loosened,
    rounded,
    widened,
)
from dispatch_ir.sample import Array


@dataclass(frozen=True)
class _Function:
    """A function and the error allowed to it, in rounding units.

    Attributes:
        absolute: Error that does not shrink with the result.
        expanded: Whether the units are the element type's. Polynomials are evaluated in ``f32``.
    """

    compute: Callable[..., Array]
    relative: float
    absolute: float = 0
    expanded: bool = False


def _elementwise(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), np.float64).reshape(x.shape)


_FUNCTIONS = {
    "math.exp": _Function(np.exp, 16),
    "math.expm1": _Function(np.expm1, 32),
    "math.log": _Function(np.log, 16),
    "math.log2": _Function(np.log2, 16),
    "math.log10": _Function(np.log10, 16),
    "math.log1p": _Function(np.log1p, 32),
    "math.tanh": _Function(np.tanh, 32),
    "math.erf": _Function(_elementwise(math.erf), 32),
    "math.erfc": _Function(_elementwise(math.erfc), 32, 32),
    "math.cbrt": _Function(np.cbrt, 32),
    "math.asin": _Function(np.arcsin, 32, 32, expanded=True),
    "math.acos": _Function(np.arccos, 32, 32, expanded=True),
    "math.atan": _Function(np.arctan, 128),
    "math.atan2": _Function(np.arctan2, 128),
    "math.sin": _Function(np.sin, 0, 32),
    "math.cos": _Function(np.cos, 0, 32),
    "math.tan": _Function(np.tan, 4, expanded=True),
    "math.rsqrt": _Function(lambda x: 1 / np.sqrt(x), 4, expanded=True),
    "math.sinh": _Function(np.sinh, 16, 16, expanded=True),
    "math.cosh": _Function(np.cosh, 16, expanded=True),
    "math.asinh": _Function(np.arcsinh, 16, 16, expanded=True),
    "math.acosh": _Function(np.arccosh, 16, 64, expanded=True),
    "math.atanh": _Function(np.arctanh, 16, 16, expanded=True),
    "math.exp2": _Function(np.exp2, 8, expanded=True),
    "math.powf": _Function(np.power, 8, expanded=True),
    "math.fpowi": _Function(np.power, 8, expanded=True),
}
_POWERS = {"math.exp2", "math.powf", "math.fpowi"}

FUNCTIONS = set(_FUNCTIONS)


def function_op(name: str, operands: Sequence[Interval], element: str) -> Interval:
    """Bounds a function of operands that are not unknown."""
    function = _FUNCTIONS[name]
    unit = (
        float_format(element).unit
        if function.expanded
        else float(np.finfo(carrier(element)).eps) / 2
    )
    span = _span(name, [widened(each) for each in operands], element)
    relative: float | Array = function.relative * unit
    absolute: float | Array = function.absolute * unit + 2 * float_format(element).underflow
    x = widened(operands[0])
    if name in _POWERS:
        # A power is the exponential of a rounded product, whose error it magnifies.
        exponent = np.abs(np.log(magnitude(span).high))
        relative = relative * (1 + np.where(np.isfinite(exponent), exponent, 0))
    if name == "math.asinh":
        # IREE takes log(x + sqrt(x * x + 1)), which cancels for a negative x.
        absolute = absolute + 16 * unit * np.minimum(x.low, 0) ** 2
    result = rounded(loosened(span, relative, absolute), element)
    return result.forget(_breaks_down(name, x, element), element)


def _breaks_down(name: str, x: Interval, element: str) -> Array:
    """Marks where IREE's formula for a hyperbolic function overflows or loses every digit."""
    number = float_format(element)
    if name in ("math.sinh", "math.cosh"):
        return np.asarray(magnitude(x).high > 0.99 * math.log(number.largest))
    if name in ("math.asinh", "math.acosh"):
        return np.asarray((x.high**2 > number.largest) | (x.low < -0.25 / math.sqrt(number.unit)))
    return np.asarray(False)


def _span(name: str, operands: Sequence[Interval], element: str) -> Interval:
    """Bounds the true function, minding its turning points, poles and jumps."""
    compute, x = _FUNCTIONS[name].compute, operands[0]
    if name in ("math.sin", "math.cos", "math.tan"):
        return _periodic(name, x, element)
    if name == "math.cosh":
        return corners(compute, [magnitude(x)])
    span = corners(compute, operands)
    if len(operands) == 1 or x.is_exact:
        return span
    crosses_zero = (x.low < 0) & (x.high >= 0)
    if name == "math.atan2":
        return span.forget(crosses_zero & (operands[1].low <= 0), element)
    at_zero = corners(compute, [exact(np.where(crosses_zero, 0.0, x.low)), operands[1]])
    return either([span, at_zero]).forget(crosses_zero & (operands[1].low < 0), element)


def _periodic(name: str, x: Interval, element: str) -> Interval:
    """Bounds a trigonometric function, whose argument loses bits as it is reduced to one turn."""
    unit = float_format("f64" if element == "f64" else "f32").unit
    reach = (x.high - x.low) + 4 * unit * np.abs(x.low)
    if name != "math.tan":
        return loosened(exact(_FUNCTIONS[name].compute(x.low)), 0, reach)
    reach = reach + _FUNCTIONS["math.sin"].absolute * unit
    sine, cosine = (loosened(exact(part(x.low)), 0, reach) for part in (np.sin, np.cos))
    return corners(np.divide, [sine, cosine]).forget(cosine.low * cosine.high <= 0, element)
