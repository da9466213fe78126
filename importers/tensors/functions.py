"""Elementary functions that hold over the whole range of their arguments.

IREE's own expansions of several overflow or cancel, and it has none for ``f64``.
"""

import math
from collections.abc import Sequence

from importers.tensors.scalars import (
    F32,
    F64,
    I64,
    Operand,
    Scalar,
    apply,
    clamp,
    is_float,
    maximum,
    minimum,
    scalar,
    where,
)

_TWO_PI = (6.28125, 0.0019352436065673828, 6.357301884918343e-08, 1.0253376606378076e-11)
"""Parts of few digits, whose products with a count of turns are exact."""
_LN2 = (0.6931471803691238, 1.9082149292705877e-10)
_MOST_FACTORS = 64


def floor(x: Scalar) -> Scalar:
    return apply("math.floor", x) if is_float(x.dtype) else x


def ceil(x: Scalar) -> Scalar:
    return apply("math.ceil", x) if is_float(x.dtype) else x


def rint(x: Scalar) -> Scalar:
    """Ties go to the even number."""
    return apply("math.roundeven", x) if is_float(x.dtype) else x


def sqrt(x: Scalar) -> Scalar:
    return apply("math.sqrt", x)


def with_sign(magnitude: Scalar, sign: Scalar) -> Scalar:
    return apply("math.copysign", magnitude, sign)


def is_finite(x: Scalar) -> Scalar:
    return abs(x) < math.inf


def bits_as(x: Scalar, like: Scalar) -> Scalar:
    return apply("arith.bitcast", x, dtype=like.dtype)


def exp(x: Scalar) -> Scalar:
    if x.dtype != F64:
        return apply("math.exp", x)
    bounded = clamp(x, -750, 750)
    turns = rint(bounded * math.log2(math.e))
    rest = bounded - turns * _LN2[0] - turns * _LN2[1]
    count = where(x.equals(x), turns, 0).to(I64)
    first, second = (bits_as(half + 1023 << 52, x) for half in (count >> 1, count - (count >> 1)))
    return _series(rest, [1 / math.factorial(n) for n in range(14)]) * first * second


def log(x: Scalar) -> Scalar:
    if x.dtype != F64:
        return apply("math.log", x)
    is_tiny = x < 2.0**-1000
    word = bits_as(where(is_tiny, x * 2.0**100, x), scalar(0))
    power = word - 0x3FE6A09E667F3BCD >> 52  # The rest lies within a factor of sqrt(2) of 1.
    rest = bits_as(word - (power << 52), x)
    ratio = (rest - 1) / (rest + 1)
    series = ratio * _series(ratio * ratio, [2 / (2 * n + 1) for n in range(12)])
    found = series + (power.to(F64) - where(is_tiny, scalar(100, F64), 0)) * math.log(2)
    unusual = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & is_finite(x), found, unusual)


def log1p(x: Scalar) -> Scalar:
    """Makes up for the rounding of ``1 + x``."""
    whole = x + 1
    return where(whole.equals(1) | x.equals(math.inf), x, log(whole) * (x / (whole - 1)))


def expm1(x: Scalar) -> Scalar:
    terms = 14 if x.dtype == F64 else 6
    near = x * _series(x, [1 / math.factorial(n + 1) for n in range(terms)])
    return where(abs(x) < 0.25, near, exp(x) - 1)


def tanh(x: Scalar) -> Scalar:
    if x.dtype != F64:
        return apply("math.tanh", x)
    decay = expm1(abs(x) * -2)
    return with_sign(decay / (decay + 2), x)


def sigmoid(x: Scalar) -> Scalar:
    return 1 / (exp(-x) + 1)


def softplus(x: Scalar) -> Scalar:
    return where(x < 0, 0, x) + log1p(exp(-abs(x)))


def erf(x: Scalar) -> Scalar:
    """An ``f64`` gets the digits of an ``f32``."""
    return apply("math.erf", x.to(F32)).to(x.dtype)


def sin(x: Scalar) -> Scalar:
    rest = _within_a_turn(x)
    if x.dtype != F64:
        return apply("math.sin", rest)
    return rest * _series(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(15)])


def cos(x: Scalar) -> Scalar:
    rest = _within_a_turn(x)
    if x.dtype != F64:
        return apply("math.cos", rest)
    return _series(rest * rest, [(-1) ** n / math.factorial(2 * n) for n in range(15)])


def atan(x: Scalar) -> Scalar:
    """An ``f64`` gets the digits of an ``f32``."""
    return apply("math.atan", x.to(F32)).to(x.dtype)


def asin(x: Scalar) -> Scalar:
    return 2 * atan(x / (1 + sqrt((1 - x) * (1 + x))))


def acos(x: Scalar) -> Scalar:
    return 2 * atan(sqrt((1 - x) / (1 + x)))


def sinh(x: Scalar) -> Scalar:
    near, root = expm1(abs(x)), exp(abs(x) * 0.5)
    return with_sign(where(abs(x) < 20, (near + near / (near + 1)) * 0.5, root * 0.5 * root), x)


def cosh(x: Scalar) -> Scalar:
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / (root * root)


def asinh(x: Scalar) -> Scalar:
    near = log1p(abs(x) + x * x / (1 + sqrt(1 + x * x)))
    return with_sign(where(abs(x) < 1e9, near, log(abs(x)) + math.log(2)), x)


def acosh(x: Scalar) -> Scalar:
    near = log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))
    return where(x < 1e9, near, log(x) + math.log(2))


def atanh(x: Scalar) -> Scalar:
    return (log1p(x) - log1p(-x)) * 0.5


def power(base: Scalar, exponent: Operand) -> Scalar:
    """Has the type of the base."""
    y = scalar(exponent)
    if y.number is not None and y.number in range(_MOST_FACTORS):
        return _multiplied(base, int(y.number))
    if not is_float(base.dtype):
        real = power(base.to(F64), y)
        is_whole = y.equals(floor(y)) & (y >= 0)
        return where(is_whole, rint(real), real).to(base.dtype)
    if y.number in (0.5, -0.5, -1, -2):
        positive = sqrt(base) if abs(y.number) == 0.5 else _multiplied(base, int(-y.number))
        return positive if y.number > 0 else 1 / positive
    y = y.to(base.dtype)
    magnitude = where(y.equals(0) | abs(base).equals(1), 1, exp(y * log(abs(base))))
    is_whole, is_odd = y.equals(floor(y)), (y - floor(y * 0.5) * 2).equals(1)
    is_defined = is_whole | ~((base < 0) & is_finite(base))
    return where(is_defined, where(is_odd, with_sign(magnitude, base), magnitude), math.nan)


def remainder(x: Scalar, y: Scalar) -> Scalar:
    """Has the sign of ``x``."""
    if not is_float(x.dtype):
        return x - x / y * y
    if x.dtype != F64:
        return apply("arith.remf", x, y)
    rest = abs(x)
    for _ in range(3):  # Each round takes 53 bits off the quotient.
        rest = apply("math.fma", -rint(rest / abs(y)), abs(y), rest)
    rest = where(rest < 0, rest + abs(y), rest)
    return with_sign(where(abs(x) < abs(y), x, rest), x)


def saturated(x: Scalar, low: float, high: float) -> Scalar:
    """Clamps a number that is about to become an integer, so NaN too."""
    if not is_float(x.dtype):
        return minimum(maximum(x, low), high)
    above = apply("arith.maxnumf", x, scalar(low, x.dtype))
    return apply("arith.minnumf", above, scalar(high, x.dtype))


def _multiplied(base: Scalar, count: int) -> Scalar:
    if count < 2:
        return base if count else scalar(1, base.dtype)
    root = _multiplied(base, count // 2)
    return base * (root * root) if count % 2 else root * root


def _within_a_turn(x: Scalar) -> Scalar:
    turns = rint(x * (0.5 / math.pi))
    for part in _TWO_PI:
        x = x - turns * part
    return x


def _series(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = scalar(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
