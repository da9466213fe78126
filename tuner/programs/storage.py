"""How arrays, typed as in ``executors.sample``, lie in IREE's buffers."""

import math
from typing import Any

import numpy as np

from executors.reference.formats import carrier, format_of, wrap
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
    if width >= 8:
        return data
    data = np.append(data & (1 << width) - 1, np.zeros(-data.size % (8 // width), np.uint8))
    lanes = (data[lane :: 8 // width] << lane * width for lane in range(8 // width))
    return np.asarray(sum(lanes), np.uint8)


def from_bytes(data: Array, shape: tuple[int, ...], element: str) -> Array:
    """The inverse of ``to_bytes``."""
    width = _stored_bits(element)
    if width < 8:
        lanes = np.stack([data >> shift for shift in range(0, 8, width)], axis=1)
        data = lanes.reshape(-1)[: math.prod(shape)] & (1 << width) - 1
        data = data if is_float(element) else wrap(data, element)
    return data.view(dtype_of(element)).reshape(shape)


def _stored_bits(element: str) -> int:
    return bits(element) if bits(element) in (2, 4) else 8 * dtype_of(element).itemsize
