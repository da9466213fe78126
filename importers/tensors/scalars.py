"""Numbers with a NumPy type, and their arithmetic.

Integers that follow from sizes and loop indices are polynomials, so equal sizes are evidently so.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from dispatch_ir import storage
from dispatch_ir.elements import bits
from dispatch_ir.loop_nest.expression import (
    UNBOUNDED,
    Expr,
    Literal,
    Op,
    ValueRange,
    arith,
    cast,
)
from dispatch_ir.loop_nest.index import Index, index
from importers.errors import UnsupportedError
from importers.tensors.symbols import as_symbol, extreme, floor_quotient
from rewrites.ir.evaluation import Evaluator, is_known

DType: TypeAlias = np.dtype[Any]
BOOL, I8, U8, I32, U32, I64, U64, F32, F64 = map(
    np.dtype, ("bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64")
)


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def is_unsigned(dtype: DType) -> bool:
    return dtype.name.startswith(("uint", "bool"))


def element_of(dtype: DType) -> str:
    """Integers of fewer bits take a byte each."""
    if is_float(dtype) or dtype == BOOL:
        return storage.element_of(dtype)
    if "int" not in dtype.name:
        raise UnsupportedError(f"on {'strings' if dtype.kind in 'OSU' else dtype.name}")
    return f"i{8 * dtype.itemsize}"


def limits(dtype: DType) -> tuple[Any, Any]:
    """Gives the least and the greatest finite value."""
    if dtype == BOOL:
        return False, True
    describe: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    number = float if is_float(dtype) else int
    return number(describe(dtype).min), number(describe(dtype).max)


@dataclass(frozen=True)
class Scalar:
    """One element. ``==`` tells whether two are evidently equal, and ``equals`` computes it."""

    expr: Expr
    dtype: DType

    @property
    def number(self) -> Any:
        """Its value, or ``None`` if that is not known yet."""
        if not isinstance(self.expr, Literal):
            return None
        if self.dtype == BOOL:
            return bool(self.expr.value)
        is_wrapped = is_unsigned(self.dtype) and self.expr.value < 0
        return self.expr.value + (1 << bits(self.expr.element)) if is_wrapped else self.expr.value

    @property
    def is_index(self) -> bool:
        return self.expr.element == "index"

    @property
    def plain(self) -> Expr:
        """Its expression in the type of a tensor's element."""
        return cast("index_cast", self.expr, element_of(self.dtype))

    @property
    def stored(self) -> Scalar:
        """The same number as data, on which arithmetic is not that of indices."""
        return Scalar(self.plain, self.dtype)

    def __bool__(self) -> bool:
        if self.number is None:
            raise UnsupportedError("with a setting that is not known before the model runs")
        return bool(self.number)

    def __str__(self) -> str:
        return "?" if self.number is None else str(self.number)

    def to(self, dtype: DType) -> Scalar:
        """Converts as C does."""
        if dtype == self.dtype or (self.is_index and dtype in (I32, I64)):
            return Scalar(self.expr, dtype)
        if self.number is not None:
            with np.errstate(all="ignore"):
                return scalar(np.array(self.number, self.dtype).astype(dtype).item(), dtype)
        if dtype == BOOL:
            return self.differs(0)
        value, element = self.plain, element_of(dtype)
        is_wider, sign = bits(element) > bits(value.element), "su"[is_unsigned(self.dtype)]
        if not is_float(self.dtype):
            name = f"{sign}itofp" if is_float(dtype) else f"ext{sign}i" if is_wider else "trunci"
        elif not is_float(dtype):
            name = "fptoui" if is_unsigned(dtype) else "fptosi"
        elif bits(element) == bits(value.element):
            return self.to(F32).to(dtype)
        else:
            name = "extf" if is_wider else "truncf"
        return Scalar(cast(name, value, element), dtype)

    def __add__(self, other: Operand) -> Scalar:
        return _binary(self, other, "addf addi addi", operator.add)

    def __radd__(self, other: float) -> Scalar:
        return self + other

    def __sub__(self, other: Operand) -> Scalar:
        return _binary(self, other, "subf subi subi", operator.sub)

    def __rsub__(self, other: float) -> Scalar:
        return scalar(other, self.dtype) - self

    def __mul__(self, other: Operand) -> Scalar:
        return _binary(self, other, "mulf muli muli", operator.mul)

    def __rmul__(self, other: float) -> Scalar:
        return self * other

    def __neg__(self) -> Scalar:
        return apply("arith.negf", self) if is_float(self.dtype) else 0 - self

    def __truediv__(self, other: Operand) -> Scalar:
        """Integers are rounded toward zero."""
        is_natural = self.is_index and span(self)[0] >= 0 and span(other)[0] >= 0
        return self // other if is_natural else _binary(self, other, "divf divsi divui")

    def __rtruediv__(self, other: float) -> Scalar:
        return scalar(other, self.dtype) / self

    def __floordiv__(self, other: Operand) -> Scalar:
        return _binary(self, other, "- floordivsi divui", floor_quotient)

    def __rfloordiv__(self, other: int) -> Scalar:
        return scalar(other, self.dtype) // self

    def __mod__(self, other: Operand) -> Scalar:
        return self - self // other * other

    def __rmod__(self, other: int) -> Scalar:
        return scalar(other, self.dtype) % self

    def __and__(self, other: Operand) -> Scalar:
        return _logical(self, other, "andi", neutral=True)

    def __or__(self, other: Operand) -> Scalar:
        return _logical(self, other, "ori", neutral=False)

    def __xor__(self, other: Operand) -> Scalar:
        return _binary(self, other, "- xori xori")

    def __invert__(self) -> Scalar:
        return self ^ (True if self.dtype == BOOL else -1)

    def __lshift__(self, other: Operand) -> Scalar:
        return _binary(self, other, "- shli shli")

    def __rshift__(self, other: Operand) -> Scalar:
        return _binary(self, other, "- shrsi shrui")

    def __abs__(self) -> Scalar:
        if is_float(self.dtype):
            return apply("math.absf", self)
        return self if is_unsigned(self.dtype) else maximum(self, -self)

    def __lt__(self, other: Operand) -> Scalar:
        return _compared(self, other, "lt")

    def __le__(self, other: Operand) -> Scalar:
        return _compared(self, other, "le")

    def __gt__(self, other: Operand) -> Scalar:
        return _compared(self, other, "gt")

    def __ge__(self, other: Operand) -> Scalar:
        return _compared(self, other, "ge")

    def equals(self, other: Operand) -> Scalar:
        return _compared(self, other, "eq")

    def differs(self, other: Operand) -> Scalar:
        return _compared(self, other, "ne")


Operand: TypeAlias = Scalar | float
Size: TypeAlias = Scalar | int


def scalar(value: Operand, dtype: DType | None = None) -> Scalar:
    """Gives a Python number a type, by default ``bool``, ``int64`` or ``float32``."""
    if isinstance(value, Scalar):
        return value
    if dtype is None:
        dtype = BOOL if isinstance(value, bool) else F32 if isinstance(value, float) else I64
    element = element_of(dtype)
    if is_float(dtype):
        with np.errstate(all="ignore"):
            return Scalar(Literal(element, float(np.array(float(value)).astype(dtype))), dtype)
    half = 1 << bits(element) - 1
    signed = int(bool(value)) if dtype == BOOL else (int(value) + half) % (2 * half) - half
    return Scalar(Literal(element, signed), dtype)


def subscript(value: Operand) -> Index:
    """Gives an integer as a polynomial."""
    given = scalar(value)
    if given.number is not None:
        return index(int(given.number))
    return index(cast("index_cast", given.to(I64).expr, "index"))


def size(value: Operand) -> Size:
    """Gives an integer in the form that a shape holds. One from data is fetched by the host."""
    given = scalar(value)
    if given.number is not None:
        return int(given.number)
    return (
        given.to(I64) if given.is_index else _indexed(as_symbol(subscript(given), UNBOUNDED), I64)
    )


def span(value: Operand) -> ValueRange:
    """Bounds an integer."""
    return subscript(value).span


def apply(name: str, *operands: Scalar, dtype: DType | None = None) -> Scalar:
    """Applies an MLIR op whose result has, by default, the type of its last operand."""
    dtype = operands[-1].dtype if dtype is None else dtype
    return _folded(Op(element_of(dtype), name, tuple(each.plain for each in operands)), dtype)


def where(test: Scalar | bool, first: Operand, second: Operand) -> Scalar:
    a, b = _alike(first, second)
    holds = scalar(test)
    if holds.number is not None or a == b:
        return a if holds.number else b
    if not _are_indices(a, b):
        return apply("arith.select", holds, a, b)
    (low, high), (least, most) = span(a), span(b)
    chosen = arith("select", holds.expr, subscript(a), subscript(b))
    return _indexed(as_symbol(chosen, (min(low, least), max(high, most))), a.dtype)


def maximum(first: Operand, second: Operand) -> Scalar:
    """NaN wins."""
    return _binary(first, second, "maximumf maxsi maxui", lambda a, b: extreme(max, a, b))


def minimum(first: Operand, second: Operand) -> Scalar:
    """NaN wins."""
    return _binary(first, second, "minimumf minsi minui", lambda a, b: extreme(min, a, b))


def clamp(value: Operand, low: Operand, high: Operand) -> Scalar:
    """``high`` wins over ``low``. A float is compared, which keeps NaN and is one instruction."""
    x = scalar(value)
    if not is_float(x.dtype):
        return minimum(maximum(x, low), high)
    x = where(x < low, low, x)
    return where(x > high, high, x)


def _alike(first: Operand, second: Operand) -> tuple[Scalar, Scalar]:
    dtype = (first if isinstance(first, Scalar) else scalar(second)).dtype
    a, b = scalar(first, dtype), scalar(second, dtype)
    if a.dtype != b.dtype and not (a.dtype in (I32, I64) and b.dtype in (I32, I64)):
        raise UnsupportedError(f"on both {a.dtype} and {b.dtype}")
    return (a, b) if a.dtype == b.dtype else (a.to(I64), b.to(I64))


def _are_indices(a: Scalar, b: Scalar) -> bool:
    return (a.is_index or b.is_index) and all(x.is_index or x.number is not None for x in (a, b))


def _binary(
    first: Operand,
    second: Operand,
    names: str,
    on_indices: Callable[[Index, Index], Index] | None = None,
) -> Scalar:
    """``names`` has the op for floats, for signed integers and for unsigned ones."""
    a, b = _alike(first, second)
    if on_indices and _are_indices(a, b):
        return _indexed(on_indices(subscript(a), subscript(b)), a.dtype)
    name = names.split()[0 if is_float(a.dtype) else 1 + is_unsigned(a.dtype)]
    if name == "-":
        raise UnsupportedError(f"on {a.dtype}")
    is_neutral = b.number == 1 and name[:3] in ("mul", "div")
    is_neutral |= b.number == 0 and name[:3] in ("add", "sub")
    return a if is_neutral else apply(f"arith.{name}", a, b)


def _logical(first: Operand, second: Operand, name: str, *, neutral: bool) -> Scalar:
    a, b = _alike(first, second)
    for known, other in ((a, b), (b, a)) if a.dtype == BOOL else ():
        if known.number is not None:
            return other if known.number == neutral else known
    return _binary(a, b, f"- {name} {name}")


def _compared(first: Operand, second: Operand, relation: str) -> Scalar:
    a, b = _alike(first, second)
    if is_float(a.dtype):
        predicate = "une" if relation == "ne" else f"o{relation}"
        return _folded(Op("i1", "arith.cmpf", (a.expr, b.expr), predicate), BOOL)
    operands = a.plain, b.plain
    if _are_indices(a, b):
        operands = subscript(a), subscript(b)
        low, high = (subscript(a) - subscript(b)).span
        outcomes = {getattr(operator, relation)(x, 0) for x in (low, min(max(low, 0), high), high)}
        if len(outcomes) == 1:
            return scalar(bool(outcomes.pop()))
    sign = "" if relation in ("eq", "ne") else "su"[is_unsigned(a.dtype)]
    return _folded(Op("i1", "arith.cmpi", operands, sign + relation), BOOL)


def _folded(op: Op, dtype: DType) -> Scalar:
    if all(isinstance(each, Literal) and is_known(each) for each in op.operands) and is_known(op):
        return scalar(Evaluator().value(op, {}, 0).item(), dtype)
    return Scalar(op, dtype)


def _indexed(value: Index, dtype: DType) -> Scalar:
    return Scalar(value, dtype) if value.constant is None else scalar(value.constant, dtype)


def is_from_data(value: Size) -> bool:
    """Tells whether a size is a number from a tensor, and so may be anything."""
    return any(var.span[0] < 0 for var in subscript(value).free)
