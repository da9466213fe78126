"""How arrays, typed as in ``executors.sample``, lie in IREE's buffers."""

import math
from typing import Any

import numpy as np

from executors.packing import pack, unpack
from executors.reference.formats import carrier, format_of
from executors.sample import Array
from search_spaces.elements import bits, is_float


def dtype_of(element: str) -> np.dtype[Any]:
    """Gives the NumPy type of an element type."""
    if element == "i1":
        return np.dtype(bool)
    return format_of(element).dtype if is_float(element) else carrier(element)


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
