"""Changes last digits, which shows how far a model magnifies rounding."""

import numpy as np

from dispatch_ir.sample import Array

_SHARES = {"float64": 2.0**-45, "float32": 2.0**-18, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_FEW_ELEMENTS = 16
"""So few may be sizes, scales or bounds, which have to stay as they are."""


def disturbed(array: Array, random: np.random.Generator) -> Array:
    """Gives other floats, and the same array if it holds anything else."""
    share = _SHARES.get(array.dtype.name)
    if share is None or array.size <= _FEW_ELEMENTS:
        return array
    factors = 1 + np.float32(share) * (2 * random.random(array.shape, np.float32) - 1)
    return np.asarray(array * factors, array.dtype)
