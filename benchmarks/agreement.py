"""Compares two builds of a program, more strictly than the tuner's own last check does."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from dispatch_ir.reference.comparison import first_fault, layout_difference, locate
from dispatch_ir.sample import Array

# The share of a quantized output's elements that may be off by one.
_RARE = 0.02


def strict_disagreement(
    baseline_outputs: Sequence[Array], outputs: Sequence[Array], *, quantizes: bool = False
) -> str | None:
    """Says in one line how two builds of a program differ by more than rounding, if they do.

    Args:
        quantizes: Whether the program rounds floats to integers. A few may then be off by one.
    """
    return layout_difference(baseline_outputs, outputs) or first_fault(
        _integer_difference(baseline, output, quantizes)
        if baseline.dtype.kind in "biu"
        else _float_difference(baseline, output)
        for baseline, output in zip(baseline_outputs, outputs, strict=True)
    )


def _integer_difference(baseline: Array, output: Array, quantizes: bool) -> str | None:
    wrong = np.asarray(baseline != output)
    if quantizes and np.count_nonzero(wrong) <= math.ceil(_RARE * wrong.size):
        wrong &= np.abs(baseline.astype(np.int64) - output.astype(np.int64)) != 1
    if not wrong.any():
        return None
    place, start = locate(wrong, output)
    return f"{start}, the baseline has {baseline[place]}"


def _float_difference(baseline: Array, output: Array) -> str | None:
    """Compares by norm, and asks that two builds agree on about half of the type's digits."""
    wide = np.complex128 if baseline.dtype.kind == "c" else np.float64
    want, got = baseline.astype(wide), output.astype(wide)
    finite = np.isfinite(want) & np.isfinite(got)
    wrong = np.asarray(~finite & (want != got) & ~(np.isnan(want) & np.isnan(got)))
    if wrong.any():
        place, start = locate(wrong, output)
        return f"{start}, the baseline has {baseline[place]!s}"
    info = ml_dtypes.finfo(baseline.dtype)  # type: ignore[no-untyped-call]
    tolerance = math.sqrt(float(info.eps))
    distance, size = np.linalg.norm(got[finite] - want[finite]), np.linalg.norm(want[finite])
    if distance <= tolerance * size + float(info.tiny):
        return None
    return (
        f"differs from the baseline by {distance:.3g} in norm, "
        f"more than {tolerance:.2g} of the baseline's {size:.3g}"
    )
