"""What one output of a call may hold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from executors.reference.formats import carrier
from executors.reference.intervals import Interval, either, exact
from executors.sample import Array


@dataclass(frozen=True, eq=False)
class Expected:
    """The least and the greatest right value of each element, in a type that is quick to compare.

    A float whose ends are NaN must be NaN. An element whose ends span its whole type is not
    defined, and may be anything.

    Attributes:
        choices: If there are any, each integer must also equal its place in one of these arrays.
    """

    low: Array
    high: Array
    choices: tuple[Array, ...] = ()

    @staticmethod
    def of(value: Interval, element: str) -> Expected:
        """Converts the contents of a buffer of the given type."""
        if element == "i1":
            value = either([exact(-end) for end in value.ends])
        value = value.map(lambda end: np.asarray(end, carrier(element), order="C"))
        has_gaps = bool(value.choices) and np.any(value.low + 1 < value.high)
        return Expected(value.low, value.high, value.choices if has_gaps else ())

    def rejects(self, actual: Array) -> Array:
        """Marks the wrong elements of an output of the right shape."""
        got = actual.astype(self.low.dtype, copy=False)
        right = (got >= self.low) & (got <= self.high)
        if self.choices:
            right &= np.logical_or.reduce([got == choice for choice in self.choices])
        if got.dtype.kind == "f" and not right.all():
            free = (self.low == -np.inf) & (self.high == np.inf)
            right |= np.isnan(got) & (np.isnan(self.low) | free)
        return np.asarray(~right)
