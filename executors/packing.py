"""Elements narrower than a byte, of which IREE's buffers hold the first in the lowest bits."""

import numpy as np

from executors.sample import Array


def pack(data: Array, bits: int) -> Array:
    """Packs the low bits of each byte."""
    each_bit = np.unpackbits(data[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(each_bit, bitorder="little")


def unpack(data: Array, bits: int, *, signed: bool) -> Array:
    """Widens each element to a byte, including those that only fill the last byte up."""
    shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    at_the_top: Array = (data[:, None] << shifts).view(np.int8 if signed else np.uint8)
    return at_the_top.reshape(-1) >> (8 - bits)
