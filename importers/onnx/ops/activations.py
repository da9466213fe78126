"""Activations, as ops and as the parts of recurrent and fused ones."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from importers.onnx.definitions import DEFINITIONS, MICROSOFT, Definition, one_of, op
from importers.tensors import functions as f
from importers.tensors.arithmetic import elementwise
from importers.tensors.scalars import Scalar, clamp, is_float, maximum, where
from importers.tensors.values import Tensor

ACTIVATIONS: dict[str, Callable[..., Scalar]] = {}


def _activation(name: str, domain: str = "") -> Callable[[Callable[..., Scalar]], Any]:
    """Makes an op of a function of one element, whose keywords are the op's attributes."""

    def register(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
        def on_tensor(x: Tensor, **attributes: Any) -> Tensor:
            return elementwise(partial(function, **attributes), x)

        DEFINITIONS[domain, name] = Definition(
            on_tensor, inspect.signature(function).parameters, True
        )
        ACTIVATIONS[name] = function
        return function

    return register


_activation("Sigmoid")(f.sigmoid)
_activation("Softplus")(f.softplus)
_activation("Tanh")(f.tanh)


@_activation("Relu")
def relu(x: Scalar) -> Scalar:
    return where(x < 0, 0, x) if is_float(x.dtype) else maximum(x, 0)


@_activation("LeakyRelu")
def leaky_relu(x: Scalar, *, alpha: float = 0.01) -> Scalar:
    return where(x < 0, x * alpha, x)


@_activation("ThresholdedRelu")
def thresholded_relu(x: Scalar, *, alpha: float = 1.0) -> Scalar:
    return where(x > alpha, x, 0)


@_activation("Elu")
def elu(x: Scalar, *, alpha: float = 1.0) -> Scalar:
    return where(x < 0, f.expm1(x) * alpha, x)


@_activation("Selu")
def selu(
    x: Scalar, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875
) -> Scalar:
    return where(x < 0, f.expm1(x) * alpha, x) * gamma


@_activation("Celu")
def celu(x: Scalar, *, alpha: float = 1.0) -> Scalar:
    return where(x < 0, f.expm1(x / alpha) * alpha, x)


@_activation("HardSigmoid")
def hard_sigmoid(x: Scalar, *, alpha: float = 0.2, beta: float = 0.5) -> Scalar:
    return clamp(x * alpha + beta, 0, 1)


@_activation("HardSwish")
def hard_swish(x: Scalar) -> Scalar:
    return x * clamp(x * (1 / 6) + 0.5, 0, 1)


@_activation("Softsign")
def softsign(x: Scalar) -> Scalar:
    return x / (abs(x) + 1)


@_activation("Affine")
def affine(x: Scalar, *, alpha: float = 1.0, beta: float = 0.0) -> Scalar:
    return x * alpha + beta


@_activation("ScaledTanh")
def scaled_tanh(x: Scalar, *, alpha: float = 1.0, beta: float = 1.0) -> Scalar:
    return f.tanh(x * beta) * alpha


@_activation("QuickGelu", MICROSOFT)
def quick_gelu(x: Scalar, *, alpha: float = 1.702) -> Scalar:
    return x * f.sigmoid(x * alpha)


@_activation("Gelu")
@_activation("Gelu", MICROSOFT)
def gelu(x: Scalar, *, approximate: str = "none") -> Scalar:
    one_of("the approximation", approximate, "none", "tanh")
    if approximate == "none":
        return x * 0.5 * (f.erf(x * math.sqrt(0.5)) + 1)
    return x * 0.5 * (f.tanh(x * (x * x * 0.044715 + 1) * math.sqrt(2 / math.pi)) + 1)


@op("BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return elementwise(lambda value, shift: gelu(value + shift), x, bias)


@op("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    shifted = x if bias is None else elementwise(Scalar.__add__, x, bias)
    return elementwise(partial(gelu, approximate="tanh"), shifted)


@op("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return elementwise(lambda value, factor: where(value < 0, value * factor, value), x, slope)
