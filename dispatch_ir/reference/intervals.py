"""Arrays whose elements are known only to lie between two ends, and how rounding widens them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from dispatch_ir.elements import is_float
from dispatch_ir.reference.formats import carrier, float_format, limits, nearest
from dispatch_ir.sample import Array

MOST_CHOICES = 8

View = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Interval:
    """The values that each element of an array may have.

    A float whose ends are NaN is NaN. One that spans both infinities is *unknown*: it may be
    anything, NaN included. Integers are signed at every width, so a true ``i1`` is -1.

    Attributes:
        high: The same object as ``low`` when every element is exact.
        choices: If there are any, each integer equals its place in one of these arrays.
    """

    low: Array
    high: Array
    choices: tuple[Array, ...] = ()

    @property
    def is_exact(self) -> bool:
        return self.low is self.high

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def ends(self) -> tuple[Array, ...]:
        return (self.low,) if self.is_exact else (self.low, self.high)

    @property
    def options(self) -> tuple[Array, ...]:
        """Lists every possible value, or nothing if only the ends are known."""
        return (self.low,) if self.is_exact else self.choices

    def map(self, function: View) -> Interval:
        """Applies a function that moves elements about, or that never decreases."""
        if self.is_exact:
            return exact(function(self.low))
        return Interval(function(self.low), function(self.high), tuple(map(function, self.choices)))

    def __getitem__(self, key: Any) -> Interval:
        return self.map(lambda end: end[key])

    def moved(self, source: int, goal: int) -> Interval:
        """Moves one axis."""
        return self.map(lambda end: np.moveaxis(end, source, goal))

    def is_unknown(self) -> Array:
        """Marks the floats that may be anything."""
        if self.is_exact or np.fmin.reduce(self.low, axis=None, initial=0) > -np.inf:
            return np.asarray(False)
        return np.asarray((self.low == -np.inf) & (self.high == np.inf))

    def forget(self, where: Array, element: str) -> Interval:
        """Lets the marked elements have any value."""
        if not where.any():
            return self
        anything = unknown((), element)
        return Interval(
            np.where(where, anything.low, self.low), np.where(where, anything.high, self.high)
        )


def exact(values: Array) -> Interval:
    """Wraps values that are known exactly."""
    values = np.asarray(values)
    return Interval(values, values)


def unknown(shape: tuple[int, ...], element: str) -> Interval:
    """Gives elements that may have any value of their type."""
    ends = (-np.inf, np.inf) if is_float(element) else limits(element)
    low, high = (np.broadcast_to(np.array(end, carrier(element)), shape) for end in ends)
    return Interval(low, high)


def hull(values: Sequence[Array]) -> Interval:
    """Gives the least interval around arrays. A mix of NaN and numbers is unknown."""
    if len(values) == 1:
        return exact(values[0])
    result = Interval(reduce(np.minimum, values), reduce(np.maximum, values))
    if result.low.dtype.kind == "f" and (nan := np.isnan(result.low)).any():
        return result.forget(nan & ~np.isnan(reduce(np.fmin, values)), "f64")
    return result


def one_of(values: Sequence[Array]) -> Interval:
    """Gives integers that equal one of the arrays, and remembers which if they are few."""
    span = hull(values)
    if span.is_exact or np.array_equal(span.low, span.high):
        return exact(span.low)
    choices = [span.low]
    while len(choices) <= MOST_CHOICES:
        if np.array_equal(choices[-1], span.high):
            return Interval(span.low, span.high, tuple(choices))
        above = (np.where(each > choices[-1], each, span.high) for each in values)
        choices.append(reduce(np.minimum, above))
    return span


def between(low: Array, high: Array) -> Interval:
    """Gives the integers from ``low`` to ``high``."""
    neighbours = np.all((low == high) | (low + 1 == high))
    return one_of([low, high]) if neighbours else Interval(low, high)


def either(alternatives: Sequence[Interval]) -> Interval:
    """Gives the values that any one of the alternatives may have."""
    if all(each.options and each.low.dtype.kind == "i" for each in alternatives):
        return one_of([option for each in alternatives for option in each.options])
    return hull([end for each in alternatives for end in each.ends])


def corners(function: Callable[..., Array], operands: Sequence[Interval]) -> Interval:
    """Bounds a function that is monotonic in each operand while the others are held."""
    return hull([function(*corner) for corner in product(*(each.ends for each in operands))])


def combine(function: Callable[..., Array], parts: Sequence[Interval]) -> Interval:
    """Applies a function that builds one array out of the elements of several."""
    low = function(*(part.low for part in parts))
    if all(part.is_exact for part in parts):
        return exact(low)
    listed = all(part.options for part in parts)
    count = max(len(part.options) for part in parts) if listed else 0
    choices = (
        function(*(part.options[index % len(part.options)] for part in parts))
        for index in range(count)
    )
    return Interval(low, function(*(part.high for part in parts)), tuple(choices))


def joined(parts: Sequence[Interval], axis: int = 0) -> Interval:
    """Concatenates."""
    return combine(lambda *ends: np.concatenate(ends, axis), parts)


def paste(shape: tuple[int, ...], pieces: Sequence[tuple[View, Interval]]) -> Interval:
    """Writes each piece in turn through its view of a new array, which they must cover."""

    def assemble(*arrays: Array) -> Array:
        whole = np.empty(shape, np.result_type(*{array.dtype for array in arrays}))
        for (view, _), array in zip(pieces, arrays, strict=True):
            view(whole)[...] = array
        return whole

    return combine(assemble, [piece for _, piece in pieces])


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
        return flushed(loosened(value, 2 * float_format(element).unit), element)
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
    tiny = float_format(element).tiny
    above = (value.low > 0) & (value.low < tiny)
    below = (value.high < 0) & (value.high > -tiny)
    if not (above.any() or below.any()):
        return value
    return Interval(np.where(above, 0, value.low), np.where(below, 0, value.high))
