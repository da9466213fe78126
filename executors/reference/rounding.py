"""How rounding widens an interval of floats."""

from functools import partial

import numpy as np

from executors.reference.formats import format_of, nearest
from executors.reference.intervals import Interval
from executors.sample import Array
from search_spaces.elements import is_float


def widened(value: Interval) -> Interval:
    """Converts to ``float64``, in which the reference computes."""
    return value.map(lambda end: end.astype(np.float64, copy=False))


def loosened(value: Interval, relative: float | Array, absolute: float | Array = 0.0) -> Interval:
    """Moves the finite ends apart by a share of their size, plus a distance."""

    def slack(end: Array) -> Array:
        return np.where(np.isfinite(end), np.abs(end) * relative + absolute, 0.0)

    return Interval(value.low - slack(value.low), value.high + slack(value.high))


def rounded(value: Interval, element: str) -> Interval:
    """Admits a result that is rounded to its type, rounded to ``f32``, or not rounded at all."""
    if element == "f64":
        return flushed(loosened(value, 2 * format_of(element).unit), element)
    result = value
    for precision in {element, "f32"}:
        near = value.map(partial(nearest, element=precision))
        result = Interval(np.minimum(result.low, near.low), np.maximum(result.high, near.high))
    if value.is_exact and np.array_equal(result.low, result.high):
        result = value
    return flushed(result, element)


def stored(value: Interval, element: str) -> Interval:
    """Gives what a buffer of any type may hold: there, rounding is no longer optional."""
    if not is_float(element):
        return value
    return value.map(partial(nearest, element=element)).forget(value.is_unknown(), element)


def flushed(value: Interval, element: str) -> Interval:
    """Admits zero in place of a denormal."""
    tiny = format_of(element).tiny
    above = (value.low > 0) & (value.low < tiny)
    below = (value.high < 0) & (value.high > -tiny)
    if not (above.any() or below.any()):
        return value
    return Interval(np.where(above, 0, value.low), np.where(below, 0, value.high))
