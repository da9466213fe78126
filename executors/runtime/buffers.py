"""Moves arrays, typed as in ``executors.sample``, to a device and back."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from iree import runtime as rt

from executors.packing import pack, unpack
from executors.sample import Array

_Type = rt.HalElementType
_DTYPES: dict[int, np.dtype[Any]] = {
    int(element_type): np.dtype(dtype)
    for element_type, dtype in {
        _Type.BOOL_8: np.bool_,
        _Type.FLOAT_16: np.float16,
        _Type.FLOAT_32: np.float32,
        _Type.FLOAT_64: np.float64,
        _Type.COMPLEX_64: np.complex64,
        _Type.COMPLEX_128: np.complex128,
        _Type.BFLOAT_16: ml_dtypes.bfloat16,
        _Type.FLOAT_8_E4M3_FN: ml_dtypes.float8_e4m3fn,
        _Type.FLOAT_8_E4M3_FNUZ: ml_dtypes.float8_e4m3fnuz,
        _Type.FLOAT_8_E5M2: ml_dtypes.float8_e5m2,
        _Type.FLOAT_8_E5M2_FNUZ: ml_dtypes.float8_e5m2fnuz,
        _Type.FLOAT_8_E8M0_FNU: ml_dtypes.float8_e8m0fnu,
    }.items()
}
_ELEMENT_TYPES = {dtype: element_type for element_type, dtype in _DTYPES.items()}

# The low byte of an element type is its width in bits, and the rest is its kind.
_WIDTH = 0xFF
_SIGNLESS = int(_Type.INT_8) & ~_WIDTH
_UNSIGNED = int(_Type.UINT_8) & ~_WIDTH


def upload(device: Any, array: Array, packed_bits: int | None = None) -> Any:
    """Copies an array into a new buffer view, as integers of ``packed_bits`` if that is given."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if packed_bits:
        data, element_type = pack(data, packed_bits), _SIGNLESS | packed_bits
    elif array.dtype.kind in "iu":
        element_type = _SIGNLESS | array.itemsize * 8
    else:
        element_type = _ELEMENT_TYPES[array.dtype]
    buffer = device.allocator.allocate_buffer_copy(
        memory_type=rt.MemoryType.DEVICE_LOCAL | rt.MemoryType.HOST_VISIBLE,
        allowed_usage=rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING,
        device=device,
        buffer=data if data.size else np.zeros(1, np.uint8),
    )
    return rt.HalBufferView(buffer, array.shape, element_type)


def download(view: Any) -> Array:
    """Copies a buffer view into a new array."""
    shape, element_type = tuple(view.shape), int(view.element_type)
    count, bits = math.prod(shape), element_type & _WIDTH
    size = math.ceil(count * bits / 8)
    data: Array = np.zeros(size, np.uint8)
    if size:
        data[:] = view.map().asarray([size], np.dtype(np.uint8))
    if element_type == int(_Type.BOOL_8):
        return data.astype(np.bool_).reshape(shape)
    if element_type in _DTYPES:
        return data.view(_DTYPES[element_type]).reshape(shape)
    kind = "u" if element_type & ~_WIDTH == _UNSIGNED else "i"
    if bits < 8:
        return unpack(data, bits, signed=kind == "i")[:count].reshape(shape)
    return data.view(f"{kind}{bits // 8}").reshape(shape)
