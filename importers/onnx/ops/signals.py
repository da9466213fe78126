"""Fourier transforms as products with tables, and mel filters.

The last axis of a complex tensor has its real and its imaginary part.
"""

import math

from importers.onnx.definitions import axes_of, dtype_of, op
from importers.onnx.ops.shapes import natural
from importers.tensors import functions as f
from importers.tensors.emission import require
from importers.tensors.movement import move_axis, narrow, pad_axis, reshape, resolved
from importers.tensors.nests import SUM, generate, reduce
from importers.tensors.scalars import (
    F32,
    F64,
    DType,
    Scalar,
    Size,
    maximum,
    minimum,
    scalar,
    size,
    where,
)
from importers.tensors.values import Point, Tensor, constant

_LONGEST_DIRECT = 512
_JUST_ABOVE_ZERO = 2.0**-100
"""The imaginary part of an STFT's real bins. PyTorch exports a phase that takes 0 for negative."""


def _turned(turns: Size, length: Size, part: Size, goal: Size, dtype: DType) -> Scalar:
    """Gives what one part of a number adds to one, when it is turned by ``turns / length``."""
    quarters = scalar(turns * 4 + (part - goal) * length) % (length * 4)
    cosine = f.cos(quarters.to(F64) * (math.pi / 2) / scalar(length).to(F64))
    return where((quarters % (length * 2)).equals(length), 0, cosine).to(dtype)


def _transformed(x: Tensor, sign: int, bins: Size) -> Tensor:
    """Gives the first bins along the axis before the parts. A long one is done in two rounds."""
    *batch, length, parts = x.shape
    is_long = isinstance(length, int) and length > _LONGEST_DIRECT
    rows = (
        max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
        if isinstance(length, int) and is_long
        else 1
    )
    if rows == 1:
        table = generate(
            (length, parts, bins, 2),
            lambda at: _turned(at[0] * at[2] * sign, length, at[1], at[3], x.dtype),
        )
        return reduce(
            SUM,
            (*batch, bins, 2),
            (length, parts),
            lambda at, k: x[(*at[:-2], *k)] * table[(*k, *at[-2:])],
        )
    columns = length // rows
    first = _transformed(move_axis(reshape(x, (*batch, rows, columns, parts)), -3, -2), sign, rows)
    twiddles = generate(
        (rows, columns, 2, 2),
        lambda at: _turned(at[0] * at[1] * sign, length, at[2], at[3], x.dtype),
    )

    def twiddled(at: Point) -> Scalar:
        *own, row, column, goal = at
        return scalar(
            sum(first[(*own, column, row, n)] * twiddles[row, column, n, goal] for n in range(2))
        )

    second = _transformed(generate((*batch, rows, columns, 2), twiddled), sign, columns)
    return narrow(reshape(move_axis(second, -3, -2), (*batch, length, 2)), len(batch), 0, bins)


def _fitted(x: Tensor, length: Size) -> Tensor:
    kept = narrow(x, x.rank - 2, 0, minimum(x.shape[-2], length))
    return resolved(
        pad_axis(kept, x.rank - 2, 0, maximum(length - x.shape[-2], 0)),
        (*x.shape[:-2], length, x.shape[-1]),
    )


@op("DFT")
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    version: int,
) -> Tensor:
    [along] = axes_of(axis or constant(1 if version < 20 else -2), x.rank)
    signal, is_to_real = move_axis(x, along, -2), bool(inverse and onesided)
    given = signal.shape[-2]
    length = (
        natural(size(dft_length.item()))
        if dft_length
        else size(given * 2 - 2)
        if is_to_real
        else given
    )
    if is_to_real:
        half = _fitted(signal, length // 2 + 1)

        def mirrored(at: Point) -> Scalar:
            value = half[(*at[:-2], minimum(at[-2], length - at[-2]), at[-1])]
            return where((scalar(at[-2] * 2) > length) & scalar(at[-1]).equals(1), -value, value)

        signal = generate((*signal.shape[:-2], length, signal.shape[-1]), mirrored)
    bins = length // 2 + 1 if onesided and not inverse else length
    spectrum = _transformed(_fitted(signal, length), 1 if inverse else -1, bins)
    if inverse:
        shape = (*spectrum.shape[:-1], 1 if is_to_real else 2)
        return move_axis(
            generate(shape, lambda at: spectrum[at] / scalar(length).to(x.dtype)), -2, along
        )
    return move_axis(spectrum, -2, along)


@op("STFT")
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    x = signal if signal.rank == 3 else reshape(signal, (*signal.shape, 1))
    (batch, samples, parts), step = x.shape, size(maximum(size(frame_step.item()), 1))
    length = (
        window.shape[0]
        if window
        else natural(size(frame_length.item()))
        if frame_length
        else samples
    )
    require(scalar(length) <= samples, "its frame is longer than its signal")

    def sample(at: Point) -> Scalar:
        value = x[at[0], at[1] * step + at[2], at[3]]
        return value * window[at[2]] if window else value

    frames = generate((batch, (samples - length) // step + 1, length, parts), sample)
    bins = _transformed(frames, -1, length // 2 + 1 if onesided else length)
    return generate(bins.shape, lambda at: bins[at] + scalar(at[-1]).to(x.dtype) * _JUST_ABOVE_ZERO)


@op("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    count, length = (natural(size(each.item())) for each in (bands, dft_length))
    low, high = (f.log1p(each.item().to(F64) / 700) for each in (lowest, highest))

    def edge(at: Point) -> Scalar:
        hertz = (
            f.expm1(low + (high - low) / scalar(count + 2).to(F64) * scalar(at[0]).to(F64)) * 700
        )
        return f.floor(hertz * scalar(length + 1).to(F64) / sample_rate.item().to(F64)).to(F32)

    edges = generate([count + 2], edge)

    def weight(at: Point) -> Scalar:
        own, (left, middle, right) = scalar(at[0]).to(F32), (edges[at[1] + n] for n in range(3))
        slope = where(
            own < middle, (own - left) / (middle - left), (right - own) / (right - middle)
        )
        return where(own.equals(middle), 1, where((own > left) & (own < right), slope, 0)).to(
            dtype_of(output_datatype)
        )

    return generate((length // 2 + 1, count), weight)
