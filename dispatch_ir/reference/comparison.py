"""Judges outputs: a dispatch's by its intervals, and a program's by some runs that are right."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dispatch_ir.reference import Expected
from dispatch_ir.sample import Array, Value

_TOLERANCES = {64: 1e-9, 32: 2e-4, 16: 2.0**-7}
_NARROWEST_TOLERANCE = 2.0**-4
_SPREADS = 2.0
_FEWEST_LEVELS = 32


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


def relative_error(actual: Sequence[Value], wanted: Sequence[Value]) -> float:
    """Gives the norm of the difference over the norm of the output, for the worst output."""
    worst = 0.0
    for pair in zip(actual, wanted, strict=True):
        got, right = (np.asarray(each).astype(np.float64) for each in pair)
        is_finite = np.isfinite(right)
        if got.shape != right.shape or not np.array_equal(got[~is_finite], right[~is_finite], True):
            return math.inf
        if distance := float(np.linalg.norm(got[is_finite] - right[is_finite])):
            norm = float(np.linalg.norm(right[is_finite]))
            worst = max(worst, distance / norm if norm and distance > 0 else math.inf)
    return worst


def tolerance_for(float_bits: int | None) -> float:
    """Gives the share of an output's size that rounding accounts for, by the narrowest float."""
    return _TOLERANCES.get(float_bits, _NARROWEST_TOLERANCE) if float_bits else 0.0


def around(output: Array, like: Array, tolerance: float | None, integer_slack: int) -> Expected:
    """Gives what may stand for one right output, as an ``Envelope`` of that one run would.

    Args:
        like: A larger output of the same kind. A few elements show no typical size.
    """
    if output.dtype.kind in "iu" and integer_slack:
        ends = np.iinfo(output.dtype)
        low = np.maximum(output, ends.min + integer_slack) - integer_slack
        return Expected(low, np.minimum(output, ends.max - integer_slack) + integer_slack)
    if output.dtype.kind in "iub":
        return Expected(output, output)
    share = tolerance_for(8 * output.itemsize) if tolerance is None else tolerance
    exact = output.astype(np.promote_types(output.dtype, np.float32))
    size, others = (np.nan_to_num(np.abs(each), posinf=0) for each in (exact, like.astype(float)))
    slack = share * (size + max(typical_size(size.ravel()), typical_size(others.ravel())))
    return Expected(np.asarray(exact - slack), np.asarray(exact + slack))


@dataclass(frozen=True, eq=False)
class Envelope:
    """What lies between the runs, widened by how far they are apart and by rounding.

    Where all runs agree on an integer or on NaN, nothing else is right.

    Attributes:
        tolerance: A share of each float's size, plus that share of the output's typical size.
    """

    runs: Sequence[Sequence[Value]]
    tolerance: float
    integer_slack: int = 0

    def difference(self, outputs: Sequence[Value]) -> str | None:
        """Says in one line how some outputs lie outside, if they do."""
        actual = [np.asarray(output) for output in outputs]
        by_output = [[np.asarray(v) for v in values] for values in zip(*self.runs, strict=True)]
        return layout_difference([values[0] for values in by_output], actual) or first_fault(
            map(self._fault, by_output, actual)
        )

    def _fault(self, values: list[Array], actual: Array) -> str | None:
        if any(value.tobytes() == actual.tobytes() for value in values):
            return None
        if actual.dtype.kind in "iub" and values[0].dtype.itemsize == actual.dtype.itemsize:
            actual = actual.astype(values[0].dtype)  # IREE's integers have no sign.
        with np.errstate(all="ignore"):
            wrong = ~self._holds(np.stack(values), actual)
        if not wrong.any():
            return None
        place, start = locate(wrong, actual)
        return f"{start}, expected {values[0][place]!s}"

    def _holds(self, runs: Array, actual: Array) -> Array:
        is_integer = runs.dtype.kind in "iub"
        if runs.dtype.kind == "c":
            return self._holds(runs.real, actual.real) & self._holds(runs.imag, actual.imag)
        wide = np.longdouble if is_integer else np.float64
        runs, got = runs.astype(wide), actual.astype(wide)
        low, high = np.fmin.reduce(runs), np.fmax.reduce(runs)
        is_finite = np.isfinite(runs).all(axis=0)
        is_alike = ((runs == runs[0]) | (np.isnan(runs) & np.isnan(runs[0]))).all(axis=0)
        spread, size = (high - low)[is_finite], np.abs(runs[0])[is_finite]
        if not spread.size:
            slack = np.zeros(())
        elif is_integer:
            flips = max(self.integer_slack, min(1, spread.max()))
            slack = flips + _SPREADS * (high - low + np.median(spread))
        else:
            rounding = self.tolerance * (np.abs(runs[0]) + typical_size(size))
            slack = rounding + _SPREADS * (
                high - low + max(typical_size(spread), _step(spread, size))
            )
        is_inside = (got >= low - slack) & (got <= high + slack)
        is_same = (got == runs[0]) | (np.isnan(got) & np.isnan(runs[0]))
        return np.asarray(np.where(is_finite, is_inside, is_same | ~is_alike))


def typical_size(sizes: Array) -> float:
    """Gives the mean, which a few huge elements such as those of a mask must not decide."""
    present = sizes[sizes > 0]
    return float(min(sizes.mean(), 10 * np.median(present))) if present.size else 0.0


def _step(spread: Array, size: Array) -> float:
    """Gives the step of a dequantized output. If some elements flip by that much, any may."""
    flips = spread[spread > 0]
    step = float(np.median(flips)) if flips.size else 0.0
    return step if step * _FEWEST_LEVELS <= size.max() else 0.0
