"""The range and precision of each element type, and why a call may have no expected output."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from dispatch_ir.elements import bits, is_float
from dispatch_ir.sample import Array

FLOATS: dict[str, Any] = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
}


class NoReferenceError(Exception):
    """The reference cannot compute this dispatch. The message gives the reason."""


class OutOfRangeError(NoReferenceError):
    """The operands are not valid for the dispatch: running it would leave a buffer."""


@dataclass(frozen=True)
class FloatFormat:
    """A floating-point type.

    Attributes:
        unit: The largest relative error of one rounding.
        underflow: The largest absolute error of one rounding near zero, on a processor. It
            flushes the denormals of ``f32`` and ``f64``; those of ``f16`` are normal in ``f32``.
        tiny: Anything smaller may become zero. IREE's software conversions flush ``f16`` too.
    """

    dtype: np.dtype[Any]
    unit: float
    underflow: float
    tiny: float
    largest: float


@cache
def float_format(element: str) -> FloatFormat:
    """Describes a floating-point type."""
    if element not in FLOATS:
        raise NoReferenceError(f"the reference does not know the type {element}")
    info = ml_dtypes.finfo(FLOATS[element])  # type: ignore[no-untyped-call]
    flushed = float(np.finfo(carrier(element)).tiny)
    underflow = max(flushed, float(info.smallest_subnormal))
    tiny = float(info.tiny) if bits(element) >= 16 else flushed
    return FloatFormat(
        np.dtype(FLOATS[element]), float(info.eps) / 2, underflow, tiny, float(info.max)
    )


@cache
def carrier(element: str) -> np.dtype[Any]:
    """Gives the cheapest NumPy type that holds every value of a type."""
    if is_float(element):
        return np.dtype(np.float64 if element == "f64" else np.float32)
    if not element.startswith("i") or bits(element) > 64:
        raise NoReferenceError(f"the reference does not know the type {element}")
    return np.min_scalar_type(limits(element)[0])


def limits(element: str) -> tuple[int, int]:
    """Gives the least and the greatest signed value of an integer type."""
    half = 1 << (bits(element) - 1)
    return -half, half - 1


def nearest(values: Array, element: str) -> Array:
    """Rounds to the nearest values of a floating-point type, given in its carrier."""
    carried = values.astype(carrier(element), copy=False)
    return carried.astype(float_format(element).dtype, copy=False).astype(carried.dtype, copy=False)


def wrap(values: Array, element: str) -> Array:
    """Keeps the low bits of integers, as signed values in the type's carrier. True is -1."""
    carried = values.astype(carrier(element), copy=False)
    spare = 8 * carried.itemsize - bits(element)
    return (carried << spare) >> spare if spare else carried


def unsigned(values: Array, element: str) -> Array:
    """Reads the bits of signed integers as unsigned ones."""
    return values.astype(np.uint64) & np.uint64((1 << bits(element)) - 1)
