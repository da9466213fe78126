"""Four of the example kernels, written in TVM's tensor expressions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm import te, topi

from dispatch_ir.sample import Array


def _matmul(left: Any, right: Any) -> Any:
    wide = "int32" if left.dtype == "int8" else "float32"
    k = te.reduce_axis((0, left.shape[1]), "k")
    return te.compute(
        (left.shape[0], right.shape[1]),
        lambda i, j: te.sum(left[i, k].astype(wide) * right[k, j].astype(wide), axis=k),
        name="matmul",
    )


def _conv_bias_relu(image: Any, weights: Any, bias: Any) -> Any:
    conv = topi.nn.conv2d_nchw(image, weights, stride=1, padding=1, dilation=1)
    return te.compute(
        conv.shape, lambda n, f, h, w: te.max(conv[n, f, h, w] + bias[f], 0.0), name="relu"
    )


def _dilated_depthwise(image: Any, weights: Any) -> Any:
    padded = topi.nn.pad(image, [0, 4, 4, 0])
    y, x = (te.reduce_axis((0, 3), name) for name in "yx")
    return te.compute(
        image.shape,
        lambda n, h, w, c: te.sum(
            padded[n, h + 4 * y, w + 4 * x, c] * weights[y, x, c], axis=[y, x]
        ),
        name="depthwise",
    )


_COMPUTATIONS: Mapping[str, Callable[..., Any]] = {
    "matmul_f32_384x512x384": _matmul,
    "bert_matmul_i8_384x128x512": _matmul,
    "conv_nchw_bias": _conv_bias_relu,
    "depthwise_nhwc_dilated": _dilated_depthwise,
}


def tensors_of(name: str, inputs: Sequence[Array]) -> list[Any]:
    """Gives a kernel's inputs, and then its result."""
    operands = [
        te.placeholder(each.shape, str(each.dtype), f"input{at}") for at, each in enumerate(inputs)
    ]
    return [*operands, _COMPUTATIONS[name](*operands)]
