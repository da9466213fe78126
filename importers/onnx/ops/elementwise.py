"""Arithmetic, comparisons and conversions."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from importers.errors import UnsupportedError
from importers.onnx.definitions import dtype_of, one_of, op
from importers.tensors import functions as f
from importers.tensors.arithmetic import astype, elementwise, is_half
from importers.tensors.scalars import (
    BOOL,
    F32,
    I32,
    I64,
    DType,
    Scalar,
    apply,
    clamp,
    element_of,
    is_float,
    is_unsigned,
    limits,
    maximum,
    minimum,
    scalar,
    where,
)
from importers.tensors.values import Constant, Tensor, constant

_FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")


def _sign(x: Scalar) -> Scalar:
    return where(x > 0, 1, x if is_unsigned(x.dtype) else where(x < 0, -1, x))


def _comparable(x: Scalar) -> Scalar:
    return x if x.dtype.itemsize > 1 else x.to(F32)


_PLAIN: dict[str, Callable[..., Scalar]] = {
    "Abs": abs,
    "Acos": f.acos,
    "Acosh": f.acosh,
    "Add": operator.add,
    "And": operator.and_,
    "Asin": f.asin,
    "Asinh": f.asinh,
    "Atan": f.atan,
    "Atanh": f.atanh,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Ceil": f.ceil,
    "Cos": f.cos,
    "Cosh": f.cosh,
    "Div": operator.truediv,
    "Equal": Scalar.equals,
    "Erf": f.erf,
    "Exp": f.exp,
    "Expm1": f.expm1,
    "Floor": f.floor,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": lambda x: _comparable(x).differs(_comparable(x)),
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Log": f.log,
    "Log1p": f.log1p,
    "Max": lambda *terms: reduce(maximum, terms),
    "Mean": lambda *terms: reduce(operator.add, terms) / len(terms),
    "Min": lambda *terms: reduce(minimum, terms),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "Pow": f.power,
    "Reciprocal": lambda x: 1 / x,
    "Round": f.rint,
    "Sign": _sign,
    "Sin": f.sin,
    "Sinh": f.sinh,
    "Sqrt": f.sqrt,
    "Sub": operator.sub,
    "Sum": lambda *terms: reduce(operator.add, terms),
    "Tan": lambda x: f.sin(x) / f.cos(x),
    "Where": where,
    "Xor": operator.xor,
}


def _broadcasting(function: Callable[..., Scalar]) -> Callable[..., Tensor]:
    return lambda *operands: elementwise(function, *operands)


for _name, _function in _PLAIN.items():
    op(_name)(_broadcasting(_function))


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    def rest(x: Scalar, y: Scalar) -> Scalar:
        if not fmod and x.is_index:
            return x % y
        is_signed = not is_float(x.dtype) and not is_unsigned(x.dtype)
        cut = f.remainder(x, where(y.equals(-1), 1, y) if is_signed else y)
        if fmod or is_unsigned(x.dtype):
            return cut
        floored = where(cut.differs(0) & ((cut < 0) ^ (y < 0)), cut + y, cut)
        return floored if is_signed else f.with_sign(floored, y)

    return elementwise(rest, a, b)


@op("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    width = 8 * x.dtype.itemsize

    def shifted(value: Scalar, count: Scalar) -> Scalar:
        is_within = (count >= 0) & (count < width)
        if direction == "RIGHT" and not is_unsigned(x.dtype):
            return value >> where(is_within, count, width - 1)
        safe = count & width - 1
        return where(is_within, value << safe if direction == "LEFT" else value >> safe, 0)

    return elementwise(shifted, x, y)


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    def test(value: Scalar) -> Scalar:
        wide = _comparable(value)
        is_low = wide.equals(-math.inf) & bool(detect_negative)
        return is_low | (wide.equals(math.inf) & bool(detect_positive))

    return elementwise(test, x)


@op("Clip")
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    """A bound that is left out is the type's last finite number."""
    low, high = (
        scalar(end, x.dtype) if bound is None else bound.item().to(x.dtype)
        for bound, end in zip((min, max), limits(x.dtype), strict=True)
    )
    return elementwise(lambda value: clamp(value, low, high), x)


@op("Cast", widens=False)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """``round_mode`` is only for a type that is refused."""
    return _converted(x, dtype_of(to), bool(saturate))


@op("CastLike", widens=False)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _converted(x, like.dtype, bool(saturate))


def _converted(x: Tensor, dtype: DType, saturate: bool) -> Tensor:
    element_of(dtype)
    if x.dtype.name in _FLOAT8 and is_half(dtype):  # IREE fails to widen these in one step.
        wide = astype(x, F32)
        return elementwise(lambda v: where(v.equals(v), v, math.nan).to(dtype), wide)
    if dtype in (x.dtype, BOOL) or dtype.itemsize > (1 if is_float(dtype) else 2):
        return astype(x, dtype)
    if not is_float(dtype):
        return elementwise(lambda value: _wrapped(value, dtype), x)
    return elementwise(lambda value: to_float8(value.to(F32), dtype, saturate), x)


def to_float8(value: Scalar, dtype: DType, saturate: bool) -> Scalar:
    one_of("the type", dtype.name, *_FLOAT8)
    return (clamp(value, *limits(dtype)) if saturate else value).to(dtype)


def _wrapped(value: Scalar, dtype: DType) -> Scalar:
    """Keeps the low bits, as a CPU does on the way to a narrow integer."""
    low, high = limits(dtype)
    if dtype.kind != "V":
        return (value.to(I32) if is_float(value.dtype) else value).to(dtype)
    whole = f.rint(value.to(F32)).to(I32) if is_float(value.dtype) else value.to(I64).to(I32)
    return ((whole - int(low) & int(high - low)) + int(low)).to(dtype)


@op("BitCast", widens=False)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if isinstance(x, Constant):
        return constant(np.ascontiguousarray(x.array).view(dtype).reshape(x.array.shape))
    if is_float(dtype) or is_float(x.dtype):
        return elementwise(lambda value: apply("arith.bitcast", value, dtype=dtype), x)
    if "V" in (dtype.kind, x.dtype.kind):
        raise UnsupportedError("on integers of fewer than 8 bits")
    return astype(x, dtype)
