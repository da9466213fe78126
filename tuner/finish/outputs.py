"""Compares the outputs of two builds of a program.

Every config has passed a tight check on its own dispatch. This one looks for gross damage. It has
to be loose, since sums may be reordered, and a last-digit change can flip a rounding or an argmax.
"""

from collections.abc import Sequence

import numpy as np

from executors.interface import Value
from search_spaces.elements import bits, is_float
from tuner.programs import Listing

_WIDE_TOLERANCE = 0.01
_NARROW_TOLERANCE = 0.25
_OUTLIER_SHARE = 0.01


def tolerance_of(listing: Listing) -> float:
    """Gives the share of an output's size by which right builds may differ: 0 without floats."""
    dispatches = [entry.dispatch for entry in listing.entries]
    elements = {each.element for dispatch in dispatches for each in dispatch.bindings}
    elements |= {each.element for dispatch in dispatches for each in dispatch.tensors()}
    widths = {bits(each) for each in elements if is_float(each)}
    if not widths:
        return 0.0
    return _WIDE_TOLERANCE if min(widths) >= 32 else _NARROW_TOLERANCE


def disagreement(
    expected: Sequence[Value], actual: Sequence[Value], tolerance: float
) -> str | None:
    """Says how two lists of outputs differ, if they do by more than the tolerance."""
    for position, pair in enumerate(zip(expected, actual, strict=True), 1):
        wanted, got = map(np.asarray, pair)
        if wanted.shape != got.shape:
            return f"output {position} has the shape {got.shape}, not {wanted.shape}"
        if wanted.tobytes() == got.tobytes():
            continue
        outliers = _count_outliers(wanted, got, tolerance)
        if not tolerance or outliers > _OUTLIER_SHARE * wanted.size:
            return f"output {position} differs in {outliers} of {wanted.size} elements"
    return None


def _count_outliers(wanted: Value, got: Value, tolerance: float) -> int:
    rounding = 1.0 if tolerance and np.asarray(wanted).dtype.kind in "iu" else 0.0
    expected, actual = (np.asarray(each).astype(np.float32).ravel() for each in (wanted, got))
    finite = np.abs(expected[np.isfinite(expected)])
    typical = float(finite.mean(dtype=np.float64)) if finite.size else 0.0
    slack = max(rounding, tolerance * typical)
    return int(np.count_nonzero(~np.isclose(actual, expected, tolerance, slack, equal_nan=True)))
