"""Convolutions: plain, transposed and deformed."""

from collections.abc import Sequence
from dataclasses import replace

from importers.onnx.definitions import op, sizes_of
from importers.onnx.ops.sampling import bilinear
from importers.onnx.ops.shapes import natural
from importers.onnx.ops.windows import Axis, Sliding, padded, places
from importers.tensors.arithmetic import along, elementwise
from importers.tensors.emission import require
from importers.tensors.movement import flattened, flip, insert, pad, reshape, resolved, transpose
from importers.tensors.nests import SUM, full, generate, reduce
from importers.tensors.scalars import Scalar, clamp, maximum, scalar, size, where
from importers.tensors.values import Point, Tensor, volume


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else elementwise(Scalar.__add__, x, along(bias, 1, x.rank))


def convolved(image: Tensor, filters: Tensor, axes: Sequence[Axis], groups: int) -> Tensor:
    """Takes an image that is padded already."""
    count, depth, *taps = filters.shape
    image = resolved(image, (image.shape[0], depth * groups, *image.shape[2:]))
    batch, steps = image.shape[0], [axis.steps for axis in axes]
    if groups == 1 or (count == groups and depth == 1):

        def term(at: Point, k: Point) -> Scalar:
            channel = k[0] if groups == 1 else at[1]
            return image[(at[0], channel, *places(axes, at[2:], k[1:]))] * filters[(at[1], *k)]

        return reduce(SUM, (batch, count, *steps), (depth, *taps), term)
    grouped = reshape(filters, (groups, count // groups, depth, *taps))
    inputs = reshape(image, (batch, groups, depth, *image.shape[2:]))
    sums = reduce(
        SUM,
        (batch, groups, count // groups, *steps),
        (depth, *taps),
        lambda at, k: (
            inputs[(*at[:2], k[0], *places(axes, at[3:], k[1:]))] * grouped[(*at[1:3], *k)]
        ),
    )
    return reshape(sums, (batch, count, *steps))


@op("Conv")
def conv(
    x: Tensor, filters: Tensor, bias: Tensor | None = None, *, group: int = 1, sliding: Sliding
) -> Tensor:
    axes = sliding.over(x, filters.shape[2:])
    return with_bias(convolved(padded(x, axes), filters, axes, group), bias)


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    sliding: Sliding,
) -> Tensor:
    """Is a convolution of flipped filters over an input with zeros between its pixels."""
    channels, count, *taps = filters.shape
    rank, lows, highs = len(taps), [], []
    axes = sliding.axes(x.shape[2:], taps)
    for n, (axis, extra) in enumerate(zip(axes, output_padding or [0] * rank, strict=True)):
        low, high = axis.low, axis.high
        if output_shape or sliding.auto_pad.startswith("SAME"):
            wanted = output_shape[n - rank] if output_shape else axis.size * axis.stride
            total = size((axis.size - 1) * axis.stride + extra + axis.reach - wanted)
            cut = size(maximum(total, 0))
            low = cut // 2 if sliding.auto_pad == "SAME_UPPER" else cut - cut // 2
            high = (total if output_shape else cut) - low
        lows.append(size(axis.reach - 1 - low))
        highs.append(size(axis.reach - 1 - high + extra))
    spread = [(axis.size - 1) * axis.stride + 1 for axis in axes]
    strides = [1, 1, *(axis.stride for axis in axes)]
    if max(strides) > 1:
        x = insert(full((*x.shape[:2], *spread), scalar(0, x.dtype)), x, [0] * x.rank, strides)
    image = pad(x, [0, 0, *lows], [0, 0, *highs])
    grouped = reshape(flip(filters, *range(2, x.rank)), (group, channels // group, count, *taps))
    turned = reshape(
        transpose(grouped, (0, 2, 1, *range(3, x.rank + 1))),
        (group * count, channels // group, *taps),
    )
    dense = [
        replace(a, size=n, stride=1, low=0, high=0)
        for a, n in zip(axes, image.shape[2:], strict=True)
    ]
    return with_bias(convolved(image, turned, dense, group), bias)


@op("DeformConv")
def deform_conv(
    x: Tensor,
    filters: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    sliding: Sliding,
) -> Tensor:
    (batch, channels, *_), (count, depth, *taps) = x.shape, filters.shape
    axes, rank = sliding.over(x, taps), len(taps)
    steps = [axis.steps for axis in axes]

    def sample(at: Point) -> Scalar:
        n, own, channel, *rest = at
        tap, step = tuple(rest[:rank]), tuple(rest[rank:])
        row = flattened((own, *tap), (offset_group, *taps))
        point = [
            scalar(place - axis.low).to(x.dtype) + offsets[(n, row * rank + d, *step)]
            for d, (axis, place) in enumerate(zip(axes, places(axes, step, tap), strict=True))
        ]
        value = bilinear(x, (n, own * (channels // offset_group) + channel), point)
        return value * mask[(n, row, *step)] if mask else value

    samples = generate((batch, offset_group, channels // offset_group, *taps, *steps), sample)
    columns = reshape(samples, (batch, group, depth * volume(taps), *steps))
    matrix = reshape(filters, (group, count // group, depth * volume(taps)))
    sums = reduce(
        SUM,
        (batch, group, count // group, *steps),
        matrix.shape[2:],
        lambda at, k: columns[(*at[:2], *k, *at[3:])] * matrix[(*at[1:3], *k)],
    )
    return with_bias(reshape(sums, (batch, count, *steps)), bias)


@op("Col2Im")
def col_to_im(x: Tensor, image_shape: Tensor, block_shape: Tensor, *, sliding: Sliding) -> Tensor:
    sizes, taps = (list(map(natural, sizes_of(each))) for each in (image_shape, block_shape))
    axes = sliding.axes(sizes, taps)
    steps = [axis.steps for axis in axes]
    require(scalar(volume(steps)).equals(x.shape[2]), "its columns do not cover its image")

    def term(at: Point, k: Point) -> Scalar:
        is_hit, step = scalar(True), []
        for axis, pixel, tap in zip(axes, at[2:], k, strict=True):
            start = scalar(pixel + axis.low - tap * axis.dilation)
            step.append(clamp(start // axis.stride, 0, axis.steps - 1))
            is_hit &= (step[-1] * axis.stride).equals(start)
        return where(
            is_hit, x[at[0], flattened((at[1], *k), (1, *taps)), flattened(tuple(step), steps)], 0
        )

    return reduce(SUM, (x.shape[0], x.shape[1] // volume(taps), *sizes), taps, term)
