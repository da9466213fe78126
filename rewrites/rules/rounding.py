"""The grids that weights and activations are rounded to, and the noise that this adds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dispatch_ir.sample import Array, ChannelRanges

_MARGINS = {8: (1.0, 1.25, 1.6), 16: (2.0,)}
"""By the bits of a level: how far a grid may reach, over what the samples did."""
_CLIPPING_WEIGHT = 4
"""Clipping hits few samples, and the worst one counts."""
_FEW_ROWS = 256
"""With fewer, the range of one channel says too little about other samples."""
_SMOOTHINGS = (0.0, 0.25, 0.5, 0.75)
_WIDE_LEVELS = range(-2048, 2048)
"""More would leave too few for the weights, in a sum of 32 bits."""
BF16_NOISE = 2.8e-6
"""The power of one rounding, over that of the number."""
_SHRINKINGS = (1.0, 0.96, 0.92, 0.88, 1.06)


@dataclass(frozen=True, eq=False)
class Matrix:
    """A layer's weights, with its input's channel for each.

    Attributes:
        channels: Flat positions, which broadcast against ``values``.
        summed: The last axes, over which a column is added up.
    """

    values: Array
    channels: Array
    summed: tuple[int, ...]

    @cached_property
    def _energy(self) -> Array:
        others = tuple(axis for axis, size in enumerate(self.channels.shape) if size == 1)
        return np.asarray(np.square(self.values).sum(others, keepdims=True), np.float64)

    def power(self, of_channels: Array) -> float:
        """Gives the power of the outputs, if the channels have these and are independent."""
        return float((self._energy * of_channels.ravel()[self.channels]).sum())

    def scaled(self, by_channel: Array) -> Array:
        return np.asarray(self.values * by_channel.ravel().astype(np.float32)[self.channels])


@dataclass(frozen=True, eq=False)
class Grid:
    """An activation is ``step * (level - zero)``, with a step and a zero for each channel."""

    step: Array
    zero: Array
    levels: range
    clipping: float = 0.0


def best_grid(matrix: Matrix, seen: ChannelRanges, levels: range, *, is_padded: bool) -> Grid:
    """Takes the margin, and the share of each channel's scale in the weights, of the least noise.

    What a grid would clip is judged by the most extreme sample, as if that had not been seen.
    After a ReLU, a channel may be silent until an input has its feature, so all share one step.
    """
    levels = levels if len(levels) <= len(_WIDE_LEVELS) else _WIDE_LEVELS
    inner, grids = replace(seen, low=seen.inner_low, high=seen.inner_high), []
    has_steady_channels = seen.rows >= _FEW_ROWS and seen.low.min() < 0
    for smoothing in _SMOOTHINGS if has_steady_channels else _SMOOTHINGS[:1]:
        tight = _rounding_noise(matrix, seen, _grid(seen, levels, smoothing, 1.0, is_padded))
        for margin in _MARGINS[8 if len(levels) <= 256 else 16]:
            blind = _grid(inner, levels, smoothing, margin, is_padded)
            ends = (blind.step * (level - blind.zero) for level in (levels[0], levels[-1]))
            excess = np.maximum(next(ends) - seen.low, 0) + np.maximum(seen.high - next(ends), 0)
            clipping = matrix.power(excess**2 / seen.rows) * _CLIPPING_WEIGHT
            grid = _grid(seen, levels, smoothing, margin, is_padded)
            grids.append((tight * margin + clipping, replace(grid, clipping=clipping)))
    return min(grids, key=lambda each: each[0])[1]


def _grid(
    seen: ChannelRanges, levels: range, smoothing: float, margin: float, is_padded: bool
) -> Grid:
    """A pad has one value for all channels, so they then share their zero. A floor of 0 stays."""
    count = len(levels) - 1
    is_shared = is_padded or seen.rows < _FEW_ROWS
    centre = np.where((seen.low == 0) | is_shared, 0, seen.mean)
    below, above = (np.maximum(x, 0) * margin for x in (centre - seen.low, seen.high - centre))
    if is_shared:
        share: Any = np.ceil(count * below.max() / (below.max() + above.max() or 1)) / count
        span = np.maximum(below / (share or 1), above / (1 - share or 1))
    else:
        span = below + above
        share = below / np.where(span, span, 1)
    widest = span.max() or 1.0
    span = np.maximum(span, max(np.median(span) / 2, widest / 1000))
    step = span**smoothing * widest ** (1 - smoothing) / count
    return Grid(step, np.rint(levels.start + share * count - centre / step), levels)


def column_scales(scaled: Array, summed: tuple[int, ...], grid: Grid) -> Array:
    """Gives the step of each column's weights, such that no sum can overflow."""
    sizes = np.abs(scaled)
    if len(grid.levels) <= 256:
        step = sizes.max(summed, keepdims=True) / 127
    else:
        room = 2**31 / len(grid.levels) - sizes.size / sizes.max(summed).size
        step = np.maximum(
            sizes.max(summed, keepdims=True) / 32767, sizes.sum(summed, keepdims=True) / room
        )
    return np.where(step > 0, step, 1).astype(np.float32)


def integer_noise(matrix: Matrix, seen: ChannelRanges, grid: Grid) -> float:
    return _rounding_noise(matrix, seen, grid) + grid.clipping


def _rounding_noise(matrix: Matrix, seen: ChannelRanges, grid: Grid) -> float:
    """A uniform rounding has a twelfth of the square of its step. Its mean goes into the bias."""
    steps = column_scales(matrix.scaled(grid.step), matrix.summed, grid).astype(np.float64)
    spread = (seen.variance / grid.step**2).ravel()[matrix.channels]
    repeats = matrix.values.size / np.broadcast(steps, spread).size
    of_weights = repeats * float((steps**2 * spread.sum(matrix.summed, keepdims=True)).sum())
    return (matrix.power(grid.step**2) + of_weights) / 12


def bf16_noise(matrix: Matrix, seen: ChannelRanges) -> float:
    return 2 * BF16_NOISE * matrix.power(seen.variance + seen.mean**2)


def in_groups(
    matrix: Matrix, seen: ChannelRanges, size: int, bits: int
) -> tuple[Array, Array, float]:
    """Rounds weights with a scale for each group along the last axis, where they matter most.

    Returns:
        The whole numbers and the scales, both with an axis more, and the noise.
    """
    shape, top = (*matrix.values.shape[:-1], -1, size), 1 << bits - 1
    power = (seen.variance + seen.mean**2).ravel().astype(np.float32)[matrix.channels]
    groups, weight = (
        np.broadcast_to(x, matrix.values.shape).reshape(shape) for x in (matrix.values, power)
    )
    extreme = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)

    def rounded(scales: Array) -> tuple[Array, Array]:
        whole = np.clip(np.rint(groups / np.where(scales, scales, 1)), -top, top - 1)
        return whole, (np.square(groups - whole * scales) * weight).sum(-1, keepdims=True)

    tried = np.stack(
        [extreme * np.float32(-each / top) for each in _SHRINKINGS[: 1 if bits > 4 else None]]
    )
    best = np.stack([rounded(each)[1] for each in tried]).argmin(0)
    scales = np.take_along_axis(tried, best[None], 0)[0]
    whole, noise = rounded(scales)
    return whole.astype(np.int8), scales, float(noise.sum(dtype=np.float64))
