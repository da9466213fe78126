"""Judges a dispatch's outputs against the reference."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from executors.reference import Expected
from executors.sample import Array


def mismatch(expected: Sequence[Expected], actual: Sequence[Array]) -> str | None:
    """Says in one line how a dispatch's outputs are wrong, if they are."""
    return layout_difference([each.low for each in expected], actual) or first_fault(
        map(_wrong_elements, expected, actual)
    )


def first_fault(faults: Iterable[str | None]) -> str | None:
    """Names the first output that has a fault."""
    return next((f"output {index}: {fault}" for index, fault in enumerate(faults) if fault), None)


def layout_difference(wanted: Sequence[Array], actual: Sequence[Array]) -> str | None:
    """Says how the number or the shapes of outputs differ, if they do."""
    if len(wanted) != len(actual):
        return f"got {len(actual)} outputs, expected {len(wanted)}"
    return first_fault(
        None if want.shape == got.shape else f"got the shape {got.shape}, expected {want.shape}"
        for want, got in zip(wanted, actual, strict=True)
    )


def locate(wrong: Array, actual: Array) -> tuple[tuple[int, ...], str]:
    """Gives the first marked place, and the start of a sentence about it."""
    place = tuple(int(index) for index in np.unravel_index(np.argmax(wrong), wrong.shape))
    count = f"{np.count_nonzero(wrong)} of {wrong.size} elements differ"
    return place, f"{count}, first at {list(place)}: got {actual[place]!s}"


def _wrong_elements(expected: Expected, actual: Array) -> str | None:
    wrong = expected.rejects(actual)
    if not wrong.any():
        return None
    place, start = locate(wrong, actual)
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
