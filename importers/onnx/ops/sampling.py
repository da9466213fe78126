"""Reading an image between its pixels: on a grid, and in regions of interest."""

import itertools
import math
from collections.abc import Sequence

from importers.onnx.definitions import MICROSOFT, one_of, op
from importers.onnx.ops.shapes import natural
from importers.tensors import functions as f
from importers.tensors.arithmetic import reduce_axes
from importers.tensors.movement import flattened, reshape
from importers.tensors.nests import MAX, SUM, generate, reduce
from importers.tensors.scalars import (
    I32,
    I64,
    Scalar,
    Size,
    clamp,
    maximum,
    minimum,
    scalar,
    size,
    where,
)
from importers.tensors.values import Point, Tensor, volume

Tap = tuple[Scalar, Scalar]
"""The index of a pixel along one axis, and its weight."""
_FAR = 2.0**30


def cubic(distance: Scalar, a: float = -0.75) -> Scalar:
    d = abs(distance)
    near, far = ((d * (a + 2) - (a + 3)) * d * d + 1), ((d * a - 5 * a) * d + 8 * a) * d - 4 * a
    return where(d <= 1, near, where(d < 2, far, 0))


def _taps(at: Scalar, mode: str) -> list[Tap]:
    at = f.saturated(at, -_FAR, _FAR)
    if mode == "nearest":
        return [(f.rint(at).to(I32), scalar(1, at.dtype))]
    first, rest = f.floor(at).to(I32), at - f.floor(at)
    if mode == "linear":
        return [(first, 1 - rest), (first + 1, rest)]
    return [(first + step, cubic(rest - step)) for step in (-1, 0, 1, 2)]


def _inside(tap: Tap, extent: Size) -> Tap:
    """A pixel outside the image is zero."""
    last = scalar(extent - 1).to(I32).stored
    return clamp(tap[0], 0, last), where((tap[0] >= 0) & (tap[0] <= last), tap[1], 0)


def _corners(taps: Sequence[Sequence[Tap]]) -> list[tuple[Point, Scalar]]:
    return [
        (tuple(at for at, _ in corner), math.prod((w for _, w in corner[1:]), start=corner[0][1]))
        for corner in itertools.product(*taps)
    ]


def bilinear(x: Tensor, plane: Point, point: Sequence[Scalar]) -> Scalar:
    """Reads one plane of an image, which zeros surround."""
    taps = [
        [_inside(tap, n) for tap in _taps(at, "linear")]
        for at, n in zip(point, x.shape[2:], strict=True)
    ]
    return scalar(sum(x[(*plane, *at)] * weight for at, weight in _corners(taps)))


def _reflected(at: Scalar, low: Scalar, high: Scalar) -> Scalar:
    width, beyond = high - low, abs(at - low)
    turns = f.floor(beyond / width)
    rest, is_even = beyond - turns * width, (f.floor(turns * 0.5) * 2).equals(turns)
    return where(width.equals(0), low, where(is_even, low + rest, high - rest))


@op("GridSample")
@op("GridSample", domain=MICROSOFT)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    """Finds the pixels and the weights of each point once, for all channels."""
    mode, sizes, points = mode.removeprefix("bi"), x.shape[2:], volume(grid.shape[1:-1])
    one_of("the mode", mode, "nearest", "linear", "cubic")
    one_of("the padding", padding_mode, "zeros", "border", "reflection")
    flat = reshape(grid, (grid.shape[0], points, len(sizes)))

    def taps(share: Scalar, extent: Size) -> list[Tap]:
        n, margin = scalar(extent).to(share.dtype), 0 if align_corners else 0.5
        at = (share + 1) / 2 * (n - 1) if align_corners else ((share + 1) * n - 1) / 2
        found = _taps(at, mode)
        if padding_mode == "reflection":
            ends = scalar(-margin, n.dtype), n - 1 + margin
            found = [(_reflected(i.to(n.dtype), *ends).to(I32), weight) for i, weight in found]
        kept = (_inside(tap, extent) for tap in found)
        return [
            (i, w if padding_mode == "zeros" else own)
            for (i, w), (_, own) in zip(kept, found, strict=True)
        ]

    def corners(at: Point) -> list[tuple[Point, Scalar]]:
        return _corners([taps(flat[(*at, len(sizes) - 1 - d)], n) for d, n in enumerate(sizes)])

    def tables(corner: int) -> tuple[Tensor, Tensor]:
        return (
            generate(flat.shape[:2], lambda at: flattened(corners(at)[corner][0], sizes)),
            generate(flat.shape[:2], lambda at: corners(at)[corner][1].to(x.dtype)),
        )

    every = list(map(tables, range({"nearest": 1, "linear": 2, "cubic": 4}[mode] ** len(sizes))))
    pixels = reshape(x, (*x.shape[:2], volume(sizes)))
    sums = generate(
        (*x.shape[:2], points),
        lambda at: sum(
            pixels[(*at[:2], places[at[::2]])] * weights[at[::2]] for places, weights in every
        ),
    )
    return reshape(sums, (*x.shape[:2], *grid.shape[1:-1]))


@op("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    version: int,
) -> Tensor:
    """Every region takes as many samples as the largest does. Spare ones weigh nothing."""
    one_of("the mode", mode, "avg", "max")
    is_centred = (
        coordinate_transformation_mode or ("half_pixel" if version >= 16 else "")
    ) == "half_pixel"
    regions = rois.shape[0]

    def samples(column: int, bins: int, extent: Size) -> tuple[Tensor, Tensor, Tensor]:
        def ends(roi: Size) -> tuple[Scalar, Scalar]:
            low, high = (
                rois[roi, n] * spatial_scale - 0.5 * is_centred for n in (column, column + 2)
            )
            return low, (high - low if is_centred else maximum(high - low, 1)) / bins

        counts = generate([regions], lambda at: sampling_ratio or f.ceil(ends(at[0])[1]).to(I64))
        most = sampling_ratio or size(
            maximum(natural(size(reduce_axes(MAX, counts, [0]).item())), 1)
        )

        def tap(at: Point) -> Tap:
            roi, own, sample, side = (scalar(each) for each in at)
            (low, step), last = ends(roi), scalar(extent - 1).to(x.dtype)
            place = (
                low
                + own.to(x.dtype) * step
                + (sample.to(x.dtype) + 0.5) * step / counts[roi].to(x.dtype)
            )
            first, second = _taps(clamp(place, 0, last), "linear")
            is_valid = (place >= -1) & (place <= last + 1) & (sample < counts[roi])
            weight = where(is_valid, where(side.equals(0), first[1], second[1]), 0)
            return minimum(first[0].to(I64) + side, extent - 1), weight

        shape = (regions, bins, most, 2)
        return (
            generate(shape, lambda at: tap(at)[0]),
            generate(shape, lambda at: tap(at)[1]),
            counts,
        )

    (rows, down, high), (columns, across, wide) = (
        samples(1, output_height, x.shape[2]),
        samples(0, output_width, x.shape[3]),
    )

    def term(at: Point, k: Point) -> Scalar:
        roi, channel, i, j = at
        y, z = (roi, i, *k[:2]), (roi, j, *k[2:])
        value = x[images[roi], channel, rows[y], columns[z]] * (down[y] * across[z])
        is_spare = ((high[roi] <= k[0]) | (wide[roi] <= k[2])) & (high[roi] > 0) & (wide[roi] > 0)
        return where(is_spare, -math.inf, value) if mode == "max" else value

    shape = (regions, x.shape[1], output_height, output_width)
    found = reduce(
        MAX if mode == "max" else SUM, shape, (*rows.shape[2:], *columns.shape[2:]), term
    )
    if mode == "max":
        return found
    return generate(shape, lambda at: found[at] / maximum(high[at[0]] * wide[at[0]], 1).to(x.dtype))


@op("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    def covers(roi: Size, column: int, own: Size, bins: int, pixel: Size) -> Scalar:
        scaled = (rois[roi, n] * spatial_scale for n in (column, column + 2))
        low, high = (f.with_sign(f.floor(abs(end) + 0.5), end) for end in scaled)
        step, at = maximum(high - low + 1, 1) / bins, scalar(pixel).to(x.dtype) - low
        first = scalar(own).to(x.dtype)
        return (at >= f.floor(first * step)) & (at < f.ceil((first + 1) * step))

    def term(at: Point, k: Point) -> Scalar:
        is_in = covers(at[0], 2, at[2], pooled_shape[0], k[0]) & covers(
            at[0], 1, at[3], pooled_shape[1], k[1]
        )
        return where(is_in, x[(rois[at[0], 0].to(I64), at[1], *k)], -math.inf)

    peaks = reduce(MAX, (rois.shape[0], x.shape[1], *pooled_shape), x.shape[2:], term)
    return generate(peaks.shape, lambda at: where(peaks[at].equals(-math.inf), 0, peaks[at]))
