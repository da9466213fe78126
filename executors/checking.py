"""Judges outputs: a dispatch's against the reference, and a whole program's against a baseline."""

import math
from collections.abc import Iterable, Sequence

import ml_dtypes
import numpy as np

from executors.reference import Expected
from executors.sample import Array

# The share of a quantized output's elements that may be off by one.
_RARE = 0.02


def mismatch(expected: Sequence[Expected], actual: Sequence[Array]) -> str | None:
    """Says in one line how a dispatch's outputs are wrong, if they are."""
    return _layout_difference([each.low for each in expected], actual) or _first(
        map(_wrong_elements, expected, actual)
    )


def disagreement(
    baseline_outputs: Sequence[Array], outputs: Sequence[Array], *, quantizes: bool = False
) -> str | None:
    """Says in one line how two builds of a program differ by more than rounding, if they do.

    Args:
        quantizes: Whether the program rounds floats to integers. A few may then be off by one.
    """
    return _layout_difference(baseline_outputs, outputs) or _first(
        _integer_difference(baseline, output, quantizes)
        if baseline.dtype.kind in "biu"
        else _float_difference(baseline, output)
        for baseline, output in zip(baseline_outputs, outputs, strict=True)
    )


def _first(faults: Iterable[str | None]) -> str | None:
    return next((f"output {index}: {fault}" for index, fault in enumerate(faults) if fault), None)


def _layout_difference(wanted: Sequence[Array], actual: Sequence[Array]) -> str | None:
    if len(wanted) != len(actual):
        return f"got {len(actual)} outputs, expected {len(wanted)}"
    return _first(
        None if want.shape == got.shape else f"got the shape {got.shape}, expected {want.shape}"
        for want, got in zip(wanted, actual, strict=True)
    )


def _locate(wrong: Array, actual: Array) -> tuple[tuple[int, ...], str]:
    """Gives the first marked place, and the start of a sentence about it."""
    place = tuple(int(index) for index in np.unravel_index(np.argmax(wrong), wrong.shape))
    count = f"{np.count_nonzero(wrong)} of {wrong.size} elements differ"
    return place, f"{count}, first at {list(place)}: got {actual[place]!s}"


def _wrong_elements(expected: Expected, actual: Array) -> str | None:
    wrong = expected.rejects(actual)
    if not wrong.any():
        return None
    place, start = _locate(wrong, actual)
    low, high = expected.low[place], expected.high[place]
    if not low < high:
        return f"{start}, expected exactly {low!s}"
    if expected.choices:
        choices = sorted({int(choice[place]) for choice in expected.choices})
        return f"{start}, expected one of {choices}"
    radius = (float(high) - float(low)) / 2
    if low.dtype.kind == "f" and math.isfinite(radius):
        return f"{start}, expected {float(low) + radius:.9g} within {radius:.2g}"
    return f"{start}, expected {low!s} to {high!s}"


def _integer_difference(baseline: Array, output: Array, quantizes: bool) -> str | None:
    wrong = np.asarray(baseline != output)
    if quantizes and np.count_nonzero(wrong) <= math.ceil(_RARE * wrong.size):
        wrong &= np.abs(baseline.astype(np.int64) - output.astype(np.int64)) != 1
    if not wrong.any():
        return None
    place, start = _locate(wrong, output)
    return f"{start}, the baseline has {baseline[place]}"


def _float_difference(baseline: Array, output: Array) -> str | None:
    """Compares by norm, and asks that two builds agree on about half of the type's digits."""
    wide = np.complex128 if baseline.dtype.kind == "c" else np.float64
    want, got = baseline.astype(wide), output.astype(wide)
    finite = np.isfinite(want) & np.isfinite(got)
    wrong = np.asarray(~finite & (want != got) & ~(np.isnan(want) & np.isnan(got)))
    if wrong.any():
        place, start = _locate(wrong, output)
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
