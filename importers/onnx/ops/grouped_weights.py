"""onnxruntime's weights of a few bits, which have a scale for each group."""

import math

from importers.onnx.definitions import MICROSOFT, axis_of, from_end, one_of, op
from importers.onnx.ops.products import swapped
from importers.onnx.ops.quantization import dequantize
from importers.tensors.arithmetic import (
    astype,
    elementwise,
    matmul,
    reduce_axes,
)
from importers.tensors.functions import rint
from importers.tensors.movement import narrow, pad_axis, reshape
from importers.tensors.nests import MAX, SUM, generate, reduce, unfolded
from importers.tensors.ordering import take
from importers.tensors.scalars import (
    F32,
    I8,
    I32,
    U8,
    Scalar,
    scalar,
    size,
    where,
)
from importers.tensors.values import Point, Tensor, constant, volume


def _unpacked(data: Tensor, bits: int) -> Tensor:
    """Gives the numbers in some bytes, the lowest bits first, along a new last axis."""

    def number(at: Point) -> Scalar:
        byte = data[at[:-1]].to(I32)
        return byte if bits == 8 else byte >> scalar(at[-1] * bits).to(I32).stored & (1 << bits) - 1

    return generate((*data.shape, 8 // bits), number)


def _leading(x: Tensor, axes: int, count: Scalar | int) -> Tensor:
    """Joins the axes after the first few, and gives the start of that."""
    return narrow(reshape(x, (*x.shape[:axes], volume(x.shape[axes:]))), axes, 0, count)


def _rounded_product(x: Tensor, blocks: Tensor) -> Tensor:
    """Each block of the input has 127 steps up to its largest magnitude."""
    rows, (columns, *depth) = x.shape[:-1], blocks.shape
    x = pad_axis(x, len(rows), 0, size(scalar(volume(depth)) - x.shape[-1]))
    x = reshape(x, (*rows, depth[0], volume(depth[1:])))
    tops = reduce_axes(MAX, x, [x.rank - 1], abs)

    def level(at: Point) -> Scalar:
        top = tops[at[:-1]]
        return rint(where(top > 0, x[at] * (127 / top), 0)).to(I8)

    def term(at: Point, k: Point) -> Scalar:
        step = tops[(*at[:-1], k[0])] * (1 / 127)
        return (
            levels[(*at[:-1], k[0], k[1] * depth[2] + k[2])].to(F32) * step * blocks[(at[-1], *k)]
        )

    levels = generate(x.shape, level)
    return reduce(SUM, (*rows, columns), depth, term)


@op("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    x: Tensor,
    data: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    order: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """Rounds its input to 8 bits where onnxruntime does, and otherwise computes in floats."""
    one_of("bits", bits, 2, 4, 8)
    one_of("weight_prepacked", weight_prepacked, 0)
    groups = math.ceil(k / block_size)
    rounds = accuracy_level == 4 and bits > 2 and not order and (not zeros or zeros.dtype == U8)
    if zeros is None:
        zeros = constant([[1 << bits - 1] * groups] * n, F32)
    elif zeros.dtype == U8:
        zeros = _leading(
            _unpacked(reshape(zeros, (n, math.ceil(groups * bits / 8))), bits), 1, groups
        )
    points, factors = (reshape(astype(each, F32), (n, groups)) for each in (zeros, scales))
    numbers = _unpacked(unfolded(reshape(data, (n, groups, block_size * bits // 8))), bits)
    if order:
        flat, group = _leading(numbers, 1, k), order
        weights = generate(
            (n, k),
            lambda at: (
                (flat[at].to(F32) - points[at[0], group[at[1]]]) * factors[at[0], group[at[1]]]
            ),
        )
    else:
        blocks = generate(
            numbers.shape, lambda at: (numbers[at].to(F32) - points[at[:2]]) * factors[at[:2]]
        )
        weights = blocks if rounds else _leading(blocks, 1, k)
    product = _rounded_product(x, weights) if rounds else matmul(x, swapped(weights, True))
    return product if bias is None else elementwise(Scalar.__add__, product, bias)


@op("GatherBlockQuantized", domain=MICROSOFT, widens=False)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Gathers first, so that only the rows that are read are widened."""
    axis, blocked = axis_of(gather_axis, data.rank), axis_of(quantize_axis, data.rank)
    one_of("both axes equal", axis == blocked, False)
    places = elementwise(lambda at: from_end(at, data.shape[axis]), indices)
    rows, factors = take(data, places, axis), take(scales, places, axis)
    points = zeros and take(zeros, places, axis)
    if data.dtype == U8:
        last = rows.rank - 1
        rows = _leading(_unpacked(rows, bits), last, rows.shape[-1] * (8 // bits))
        points = (
            _leading(_unpacked(points, bits), last, factors.shape[-1])
            if points
            else constant(1 << bits - 1, I32)
        )
    return dequantize(
        rows,
        factors,
        points,
        axis=blocked + (indices.rank - 1) * (blocked > axis),
        block_size=block_size,
    )
