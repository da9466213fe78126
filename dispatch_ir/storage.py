"""How arrays, typed as in ``Sample``, lie in IREE's buffers.

Of elements narrower than a byte, a buffer holds the first in the lowest bits.
"""

import math
from typing import Any

import numpy as np

from dispatch_ir.elements import bits, is_float
from dispatch_ir.reference.formats import FLOATS, carrier, float_format
from dispatch_ir.sample import Array


def dtype_of(element: str) -> np.dtype[Any]:
    """Gives the NumPy type of an element type."""
    if element.startswith("complex"):
        return np.result_type(dtype_of(element[len("complex<") : -1]), np.complex64)
    if element == "i1":
        return np.dtype(bool)
    return float_format(element).dtype if is_float(element) else carrier(element)


def element_of(dtype: np.dtype[Any]) -> str:
    """The inverse of ``dtype_of``. Integers lose their sign."""
    width = dtype.itemsize * 8
    plain = {"i": f"i{width}", "u": f"i{width}", "b": "i1", "c": f"complex<f{width // 2}>"}
    floats = (name for name, kind in FLOATS.items() if dtype.type is kind)
    return plain.get(dtype.kind) or next(floats, str(dtype))


def storage_bytes(shape: tuple[int, ...], element: str) -> int:
    """Gives the size of a tensor in a buffer."""
    return -(-math.prod(shape) * _stored_bits(element) // 8)


def to_bytes(array: Array, element: str) -> Array:
    """Lays an array out. The result may share its memory."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    width = _stored_bits(element)
    return data if width >= 8 else pack(data, width)


def from_bytes(data: Array, shape: tuple[int, ...], element: str) -> Array:
    """The inverse of ``to_bytes``."""
    width = _stored_bits(element)
    if width < 8:
        data = unpack(data, width, signed=not is_float(element))[: math.prod(shape)]
    return data.view(dtype_of(element)).reshape(shape)


def _stored_bits(element: str) -> int:
    return bits(element) if bits(element) in (2, 4) else 8 * dtype_of(element).itemsize


def pack(data: Array, bits: int) -> Array:
    """Packs the low bits of each byte."""
    each_bit = np.unpackbits(data[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(each_bit, bitorder="little")


def unpack(data: Array, bits: int, *, signed: bool) -> Array:
    """Widens each element to a byte, including those that only fill the last byte up."""
    shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    at_the_top: Array = (data[:, None] << shifts).view(np.int8 if signed else np.uint8)
    return at_the_top.reshape(-1) >> (8 - bits)
