"""Integer ops, which wrap around at the width of their type."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

import numpy as np

from dispatch_ir.elements import bits
from dispatch_ir.reference.formats import limits, unsigned, wrap
from dispatch_ir.reference.intervals import Interval, corners, one_of
from dispatch_ir.sample import Array


def _quotient(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b)


def _ceiling(a: Array, b: Array) -> Array:
    return np.asarray(a // b + (a % b != 0))


def _power(base: Array, exponent: Array) -> Array:
    magnitude = np.power(base, np.abs(exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, magnitude)


def _leading_zeros(a: Array, width: int) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | (a >> shift)
    return np.asarray(width - np.bitwise_count(a))


_SIGNED: dict[str, Callable[..., Array]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": _quotient,
    "arith.ceildivsi": _ceiling,
    "arith.floordivsi": np.floor_divide,
    "arith.remsi": np.fmod,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.extsi": np.asarray,
    "arith.trunci": np.asarray,
    "arith.index_cast": np.asarray,
    "math.absi": np.abs,
    "math.ipowi": _power,
}
_UNSIGNED: dict[str, Callable[..., Array]] = {
    "arith.divui": np.floor_divide,
    "arith.ceildivui": _ceiling,
    "arith.remui": np.remainder,
    "arith.shrui": np.right_shift,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "arith.extui": np.asarray,
    "arith.index_castui": np.asarray,
    "math.ctpop": np.bitwise_count,
}
# These are unsigned too, and also take the width.
_SIZED: dict[str, Callable[..., Array]] = {
    "math.ctlz": _leading_zeros,
    "math.cttz": lambda a, width: np.minimum(np.bitwise_count(~a & (a - 1)), width),
}
_DIVISIONS = {f"arith.{stem}{sign}i" for stem in ("div", "ceildiv", "rem") for sign in "su"}
_DIVISIONS.add("arith.floordivsi")
_SHIFTS = {"arith.shli", "arith.shrsi", "arith.shrui"}
_ERRATIC = {
    *("arith.andi", "arith.ori", "arith.xori", "arith.remsi", "arith.remui"),
    *("math.absi", "math.ipowi", "math.ctpop", *_SIZED),
}
# The ops that can wrap around in 64 bits, in floating point, where they cannot.
_ESTIMATES: dict[str, Callable[..., Array]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.shli": np.ldexp,
}

INTEGER_OPS = {*_SIGNED, *_UNSIGNED, *_SIZED}


def integer_op(name: str, operands: Sequence[Interval], source: str, element: str) -> Interval:
    """Applies an op to operands of type ``source``. What MLIR leaves undefined is unknown."""
    if all(each.options for each in operands):
        cases = product(*(each.options for each in operands))
        result = one_of([wrap(_compute(name, case, source), element) for case in cases])
    else:
        result = _bound(name, operands, source, element)
    last = operands[-1]
    if name in _DIVISIONS:
        return result.forget((last.low <= 0) & (last.high >= 0), element)
    if name in _SHIFTS:
        return result.forget((last.low < 0) | (last.high >= bits(source)), element)
    return result


def _is_unsigned(name: str) -> bool:
    return name in _UNSIGNED or name in _SIZED


def _compute(name: str, operands: Sequence[Array], source: str) -> Array:
    """Computes in 64 bits, without wrapping to the result's width."""
    if _is_unsigned(name):
        wide = [unsigned(each, source) for each in operands]
    else:
        wide = [each.astype(np.int64, copy=False) for each in operands]
    if name in _SIZED:
        return _SIZED[name](*wide, bits(source))
    return (_SIGNED.get(name) or _UNSIGNED[name])(*wide)


def _bound(name: str, operands: Sequence[Interval], source: str, element: str) -> Interval:
    """Bounds an op by its operands' ends, wherever it is monotonic and does not wrap."""
    span = corners(lambda *ends: _compute(name, ends, source).astype(np.int64), operands)
    least, greatest = limits(element)
    doubtful = (span.low < least) | (span.high > greatest) | (name in _ERRATIC)
    if _is_unsigned(name):
        for each in operands:
            doubtful = doubtful | ((each.low < 0) & (each.high >= 0))
    if estimate := _ESTIMATES.get(name):
        reach = corners(lambda a, b: estimate(a.astype(np.float64), b), operands)
        doubtful = doubtful | (np.maximum(-reach.low, reach.high) >= 2.0**63)
    varies = reduce(np.logical_or, (each.low != each.high for each in operands))
    return span.map(lambda end: wrap(end, element)).forget(doubtful & varies, element)
