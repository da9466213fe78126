"""Sums of products through BLAS, with a bound that holds for any order of summation."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dispatch_ir.elements import bits
from dispatch_ir.reference.formats import float_format, wrap
from dispatch_ir.reference.intervals import Interval, between, exact, rounded, widened
from dispatch_ir.sample import Array

# The multiples of sqrt(n) * unit that n roundings may add up to; see docs/architecture.md.
_WIDE_MARGIN = 8
_NARROW_MARGIN = 2


@dataclass(frozen=True)
class _Ball:
    """An interval as a centre and a radius, which matrix products can carry."""

    centre: Array
    radius: Array | None

    @staticmethod
    def around(value: Interval) -> _Ball:
        value = widened(value)
        if value.is_exact:
            return _Ball(value.low, None)
        radius = (value.high - value.low) * 0.5
        if np.isfinite(radius).all():
            return _Ball(value.low + radius, radius)
        radius = np.where(value.low < value.high, radius, 0)
        return _Ball(np.where(np.isinf(radius), 0, value.low + radius), radius)

    @cached_property
    def size(self) -> Array:
        """The magnitude of the centre. Infinities and NaN count as 0: no rounding moves them."""
        size = np.abs(self.centre)
        return size if np.isfinite(size.max()) else np.where(np.isfinite(size), size, 0)

    def is_constant(self) -> bool:
        """Tells whether the elements are all the same."""
        first = self.centre.flat[0]
        return bool(first == self.centre.flat[-1] and np.all(self.centre == first))


def _as_matrices(
    a: Interval, b: Interval, axes: Mapping[int, int], dtype: type
) -> tuple[Interval, Interval, Callable[[Array], Array]]:
    """Lays out two factors as stacks of rows, and gives the way back for `_dot` of them."""
    kept = [axis for axis in range(len(a.shape)) if axis not in axes]
    rows = [axis for axis in kept if b.shape[axis] == 1]
    columns = [axis for axis in kept if a.shape[axis] == 1 and axis not in rows]
    batch = [axis for axis in kept if axis not in rows + columns]
    sizes = np.broadcast_shapes(a.shape, b.shape)

    def lay_out(array: Array, own: list[int], other: list[int]) -> Array:
        full = np.broadcast_to(array, [axes.get(n, size) for n, size in enumerate(array.shape)])
        moved: Array = full.transpose(*other, *batch, *own, *axes).astype(
            dtype, order="C", copy=False
        )
        return moved.reshape(-1, math.prod(sizes[axis] for axis in own), math.prod(axes.values()))

    def restore(array: Array) -> Array:
        order = batch + rows + columns
        shape = [sizes[axis] for axis in order] + [1] * len(axes)
        return array.reshape(shape).transpose(np.argsort([*order, *axes]))

    return (
        Interval(a.low, a.high).map(lambda end: lay_out(end, rows, columns)),
        Interval(b.low, b.high).map(lambda end: lay_out(end, columns, rows)),
        restore,
    )


def _dot(a: Array, b: Array) -> Array:
    return np.asarray(a @ b.swapaxes(1, 2))


def _inherited(a: _Ball, b: _Ball) -> Array:
    """Bounds what the factors' own errors add to the sum."""
    error = np.zeros((*a.centre.shape[:2], b.centre.shape[1]))
    if a.radius is not None:
        error = error + _dot(a.radius, b.size if b.radius is None else b.size + b.radius)
    if b.radius is not None:
        error = error + _dot(a.size, b.radius)
    return error


def float_sum(
    factors: tuple[Interval, Interval],
    start: Interval,
    axes: Mapping[int, int],
    element: str,
    product_element: str,
) -> Interval:
    """Bounds ``start + sum(a * b)``, accumulated in ``element`` or in anything wider.

    Args:
        axes: The length of each axis to sum over. The result keeps them, with length 1.
        product_element: The type that each product may be rounded to.
    """
    left, right, restore = _as_matrices(*factors, axes, np.float64)
    a, b, first = _Ball.around(left), _Ball.around(right), _Ball.around(start)
    count, number, product = (
        math.prod(axes.values()),
        float_format(element),
        float_format(product_element),
    )
    total = restore(_dot(a.centre, b.centre)) + first.centre
    finite = np.where(np.isfinite(total), total, 0)
    mass = restore(_dot(a.size, b.size))
    # Errors are not independent when every term is the same: they may all fall one way.
    independent = not (a.is_constant() and b.is_constant())
    walk = None
    if independent and bits(element) < 32:
        walk = np.sqrt(restore(_dot(a.size**2, b.size**2)) + first.size**2)
    drift, swing = _partial_sums(np.abs(finite), mass + first.size, walk, count, independent)
    near_zero = (count + 1) * product.underflow + math.sqrt(count) * product.tiny
    error = drift * number.unit + near_zero + restore(_inherited(a, b))
    if product.unit > number.unit:
        error = error + product.unit * mass
    if first.radius is not None:
        error = error + first.radius
    headroom = number.largest - swing - error
    low = np.where(np.minimum(finite, 0) < -headroom, -np.inf, total - error)
    high = np.where(np.maximum(finite, 0) > headroom, np.inf, total + error)
    result = Interval(low, high).forget(~np.isfinite(error), element)
    return rounded(result.map(lambda end: np.where(np.isnan(total), np.nan, end)), element)


def running_sums(terms: Interval, element: str) -> Interval:
    """Bounds each sum of the first few terms along axis 0, however it is grouped."""
    ball, number = _Ball.around(terms), float_format(element)
    sums = widened(terms).map(lambda end: np.cumsum(end, axis=0))
    mass = np.cumsum(np.maximum(np.abs(terms.low), np.abs(terms.high)), axis=0, dtype=np.float64)
    count = np.arange(1, len(mass) + 1).reshape(-1, *[1] * (mass.ndim - 1))
    roundings = count if ball.is_constant() else np.minimum(count, _WIDE_MARGIN * np.sqrt(count))
    largest = (mass + np.maximum(np.abs(sums.low), np.abs(sums.high))) / 2
    error = roundings * (largest * number.unit + number.tiny)
    bounds = rounded(Interval(sums.low - error, sums.high + error), element)
    return bounds.forget(~(largest + error < number.largest), element)


def _partial_sums(
    size: Array, mass: Array, walk: Array | None, count: int, independent: bool
) -> tuple[Array, Array]:
    """Bounds a sum's error in rounding units, and how far it strays outside zero and its total.

    Args:
        size: The magnitude of the total.
        mass: The sum of the terms' magnitudes.
        walk: The root of the sum of their squares, to bound partial sums as a random walk.
    """
    # No partial sum, in any order, is above all the positive terms or below all the negative ones.
    swing = (mass - size) / 2
    worst = count + 4
    drift = (size + swing) * (min(worst, _WIDE_MARGIN * math.sqrt(count)) if independent else worst)
    if walk is None:
        return drift, swing
    likely = _NARROW_MARGIN * math.sqrt(count) * (size + 2 * walk)
    return np.minimum(drift, likely), np.minimum(swing, 4 * walk)


def integer_sum(
    factors: tuple[Interval, Interval], axes: Mapping[int, int], element: str
) -> Interval:
    """Gives ``sum(a * b)`` with wrap-around, over axes as in `float_sum`."""
    reach = math.prod(max(-int(each.low.min()), int(each.high.max())) for each in factors)
    fits_double = reach * math.prod(axes.values()) < 1 << 51
    left, right, restore = _as_matrices(*factors, axes, np.float64 if fits_double else np.int64)

    def finish(total: Array) -> Array:
        return wrap(restore(total).astype(np.int64), element)

    if left.is_exact and right.is_exact:
        return exact(finish(_dot(left.low, right.low)))
    a, b = _Ball.around(left), _Ball.around(right)
    error = _inherited(a, b)
    if not fits_double:
        return exact(finish(_dot(left.low, right.low))).forget(restore(error > 0), element)
    centre = _dot(a.centre, b.centre)
    low, high = finish(np.ceil(centre - error)), finish(np.floor(centre + error))
    wraps = (low > high) | restore(2 * error >= 2.0 ** bits(element))
    return between(low, high).forget(wraps, element)
