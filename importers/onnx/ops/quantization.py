"""Quantization, and the ops on quantized tensors.

Weights are widened by ops of the program, in which the rewrites find the narrow product.
"""

from collections.abc import Callable, Sequence
from typing import Any

from importers.onnx.definitions import MICROSOFT, axis_of, dtype_of, one_of, op
from importers.onnx.ops.activations import leaky_relu
from importers.onnx.ops.convolution import conv, with_bias
from importers.onnx.ops.elementwise import to_float8
from importers.onnx.ops.pooling import average_pool, global_average_pool
from importers.onnx.ops.products import scaled_by, swapped
from importers.onnx.ops.reductions import softmax_axes
from importers.onnx.ops.windows import Sliding
from importers.tensors import functions as f
from importers.tensors.arithmetic import (
    along,
    astype,
    elementwise,
    matmul,
    reduce_axes,
    rounded,
    softmax,
    widened,
)
from importers.tensors.movement import concatenate, move_axis, reshape, with_axis
from importers.tensors.nests import MAX, MIN, generate, unfolded
from importers.tensors.scalars import (
    F32,
    I32,
    U8,
    DType,
    Scalar,
    is_float,
    limits,
    maximum,
    minimum,
    scalar,
    where,
)
from importers.tensors.values import Point, Tensor, constant, volume


def _parameter(
    values: Tensor | None, x: Tensor, axis: int, block: int = 0
) -> Callable[[Point], Scalar]:
    """Reads an element's scale or zero point: the only one, its slice's or its block's."""
    if values is None or volume(values.shape) == 1:
        return lambda _: values.item() if values else scalar(0, I32)
    axis = axis_of(axis, x.rank)
    if block:
        return lambda at: values[with_axis(at, axis, at[axis] // block)]
    return lambda at: values[at[axis]]


def _weights(x: Tensor) -> Tensor:
    return unfolded(x) if x.rank > 1 else x


@op("DequantizeLinear", widens=False)
@op("DequantizeLinear", domain=MICROSOFT, widens=False)
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    scales, zeros = (_parameter(each, x, axis, block_size) for each in (widened(scale), zero))
    data, wide = _weights(x), F32 if is_float(x.dtype) else I32
    real = generate(
        x.shape, lambda at: (data[at].to(wide) - zeros(at).to(wide)).to(F32) * scales(at).to(F32)
    )
    return rounded(real, dtype_of(output_dtype) if output_dtype else scale.dtype)


def _level(real: Scalar, zero: Scalar, dtype: DType) -> Scalar:
    return f.saturated(f.rint(real) + zero.to(F32), *limits(dtype)).to(dtype)


@op("QuantizeLinear", widens=False)
@op("QuantizeLinear", domain=MICROSOFT, widens=False)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Tensor:
    one_of("the precision", precision, 0, 1)
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else U8
    scales, zeros = (_parameter(each, x, axis, block_size) for each in (scale, zero))

    def element(at: Point) -> Scalar:
        real = x[at].to(F32) / scales(at).to(F32)
        if is_float(dtype):
            return to_float8(real + zeros(at).to(F32), dtype, bool(saturate))
        return _level(real, zeros(at), dtype)

    return generate(x.shape, element)


@op("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low = elementwise(lambda v: minimum(v, 0), reduce_axes(MIN, x, range(x.rank)))
    high = elementwise(lambda v: maximum(v, 0), reduce_axes(MAX, x, range(x.rank)))
    scale = elementwise(lambda a, b: where(a.equals(b), 1, (b - a) / 255), low, high)
    zero = elementwise(lambda a, s: _level(-a / s, scalar(0), U8), low, scale)
    return quantize(x, scale, zero), scale, zero


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """A vector of zero points lies along an axis, and any other tensor of them broadcasts."""
    if zero is None:
        return astype(_weights(x), I32)
    spread = _spread(zero, axis, x.rank)
    return elementwise(lambda v, z: v.to(I32) - z.to(I32), _weights(x), spread)


def _spread(values: Tensor, axis: int, rank: int) -> Tensor:
    if volume(values.shape) == 1:
        return reshape(values, ())
    return along(values, axis % rank, rank) if values.rank == 1 else values


@op("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@op("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    group: int = 1,
    sliding: Sliding,
) -> Tensor:
    return conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), group=group, sliding=sliding)


def _requantized(sums: Tensor, scales: Sequence[Tensor], zero: Tensor) -> Tensor:
    """``scales`` are those of the two factors and of the result."""
    factor = elementwise(lambda a, b, y: a.to(F32) * b.to(F32) / y.to(F32), *scales)
    return elementwise(lambda s, m: _level(s.to(F32) * m, zero.item(), zero.dtype), sums, factor)


@op("QLinearMatMul", widens=False)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    one_of("the type", zero.dtype.name, "int8", "uint8")
    scales = _spread(a_scale, -2, 2), _spread(b_scale, -1, 2), reshape(scale, ())
    return _requantized(matmul_integer(a, b, a_zero, b_zero), scales, zero)


@op("QLinearConv", widens=False)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    sliding: Sliding,
) -> Tensor:
    sums = with_bias(conv_integer(x, w, x_zero, w_zero, group=group, sliding=sliding), bias)
    return _requantized(
        sums, (reshape(x_scale, ()), _spread(w_scale, 1, x.rank), reshape(scale, ())), zero
    )


@op("QGemm", domain=MICROSOFT)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    sums = matmul_integer(swapped(a, trans_a), swapped(b, trans_b), a_zero, b_zero)
    sums = sums if bias is None else elementwise(Scalar.__add__, sums, bias)
    scales = scaled_by(reshape(a_scale, ()), alpha), _spread(b_scale, -1, 2)
    if scale is None or zero is None:
        return elementwise(lambda s, x, y: s.to(F32) * (x * y), sums, *scales)
    return _requantized(sums, (*scales, reshape(scale, ())), zero)


@op("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    factor = elementwise(Scalar.__mul__, a_scale, b_scale)
    real = elementwise(lambda s, m: s.to(F32) * m, matmul_integer(a, b, a_zero, b_zero), factor)
    return real if bias is None else elementwise(Scalar.__add__, real, bias)


@op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    x: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    a, a_scale, a_zero = dynamic_quantize(x)
    return matmul_integer_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _around(function: Callable[..., Tensor], like: Tensor, *grids: Any) -> Tensor:
    """Applies a float op. Each operand has a scale and a zero point, and so has the result."""
    count = len(grids) // 3 - (len(grids) % 3 == 0)
    scale, *rest = grids[3 * count :]
    real = function(*(dequantize(*grids[3 * n : 3 * n + 3]) for n in range(count)))
    return quantize(real, scale, (rest or [constant(0, like.dtype)])[0])


def _of_elements(function: Callable[..., Scalar]) -> Callable[..., Tensor]:
    return lambda *grids: _around(lambda *reals: elementwise(function, *reals), grids[0], *grids)


op("QLinearAdd", domain=MICROSOFT)(_of_elements(Scalar.__add__))
op("QLinearMul", domain=MICROSOFT)(_of_elements(Scalar.__mul__))
op("QLinearSigmoid", domain=MICROSOFT)(_of_elements(f.sigmoid))


@op("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(*grids: Tensor, alpha: float = 0.01) -> Tensor:
    return _of_elements(lambda x: leaky_relu(x, alpha=alpha))(*grids)


@op("QLinearWhere", domain=MICROSOFT)
def qlinear_where(condition: Tensor, *grids: Tensor) -> Tensor:
    return _around(lambda a, b: elementwise(where, condition, a, b), grids[0], *grids)


@op("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(*grids: Tensor, opset: int, axis: int = -1) -> Tensor:
    return _around(lambda x: softmax(x, softmax_axes(x, axis, opset)), grids[0], *grids)


@op("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Tensor, zero: Tensor, *grids: Tensor, axis: int) -> Tensor:
    return _around(lambda *x: concatenate(x, axis_of(axis, x[0].rank)), zero, *grids, scale, zero)


def _pooling(
    pool: Callable[[Tensor], Tensor], channels_last: int, grids: Sequence[Tensor]
) -> Tensor:
    def turned(x: Tensor) -> Tensor:
        return move_axis(pool(move_axis(x, -1, 1)), 1, -1)

    return _around(turned if channels_last else pool, grids[0], *grids)


@op("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    *grids: Tensor, channels_last: int = 0, count_include_pad: int = 0, sliding: Sliding
) -> Tensor:
    return _pooling(
        lambda x: average_pool(x, count_include_pad=count_include_pad, sliding=sliding),
        channels_last,
        grids,
    )


@op("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(*grids: Tensor, channels_last: int = 0) -> Tensor:
    return _pooling(global_average_pool, channels_last, grids)
