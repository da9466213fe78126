"""How far rounding alone moves a pipeline's outputs. No reference knows that of itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dispatch_ir.reference.comparison import tolerance_for, typical_size
from dispatch_ir.sample import Array

_MARGIN = 8
"""Other schedules round in yet other ways."""
_MOST_SHARE = 0.01
"""Of an output's size. A wider tolerance would let faults through."""


@dataclass(frozen=True)
class Rounding:
    """See the fields of ``CustomKernel``. A pipeline without floats has none.

    Attributes:
        is_tame: Whether the outputs are finite, and the margin stayed below its cap.
    """

    tolerance: float | None = None
    integer_slack: int = 0
    is_tame: bool = True


def rounding_between(outputs: Sequence[Array], strict: Sequence[Array]) -> Rounding:
    """Compares the unscheduled pipeline's outputs with those under ``strict_float``."""
    shares, slack, is_tame = [], 1, True
    for own, other in zip(outputs, strict, strict=True):
        with np.errstate(all="ignore"):
            size, gap = np.abs(own.astype(float)), np.abs(own.astype(float) - other)
        is_tame &= bool(np.isfinite(gap).all())
        size, gap = (np.nan_to_num(each, posinf=0).ravel() for each in (size, gap))
        is_float = own.dtype.kind == "f"
        scale = size + typical_size(size) if is_float else size.max()
        # An integer may flip by one, however small it is.
        seen = _MARGIN * float(np.max((gap - (not is_float)) / np.maximum(scale, 1e-300)))
        is_tame &= seen <= _MOST_SHARE
        share = max(min(seen, _MOST_SHARE), tolerance_for(8 * own.itemsize if is_float else 32))
        if is_float:
            shares.append(share)
        else:
            slack = max(slack, math.ceil(share * size.max()))
    return Rounding(max(shares, default=None), slack, is_tame)
