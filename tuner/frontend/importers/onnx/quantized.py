"""The ``QLinear`` ops, as their float op between dequantization and quantization.

That is how they are defined, and the rewrites find the 8-bit contraction in it.
"""

from collections.abc import Callable, Sequence

import onnx

from tuner.frontend.importers.onnx.nodes import Editor, attributes_of

_Results = Sequence[str] | None


def _real(e: Editor, *data_scale_zero: str, axis: int = 0) -> str:
    return e.op("DequantizeLinear", *filter(None, data_scale_zero), axis=axis)


def _quantized(e: Editor, value: str, *scale_and_zero: str) -> _Results:
    return [e.op("QuantizeLinear", value, *filter(None, scale_and_zero))]


def _bias(e: Editor, bias: Sequence[str], *scales: str) -> list[str]:
    real = [e.op("Cast", each, to=onnx.TensorProto.FLOAT) for each in bias if each]
    return [e.op("Mul", each, e.op("Mul", *scales)) for each in real]


def _conv(e: Editor, node: onnx.NodeProto) -> _Results:
    x, w, y, bias = (node.input[at:end] for at, end in ((0, 3), (3, 6), (6, 8), (8, 9)))
    operands = _real(e, *x[:3]), _real(e, *w[:3]), *_bias(e, bias, x[1], w[1])
    return _quantized(e, e.op("Conv", *operands, **attributes_of(node)), *y)


def _matmul(e: Editor, node: onnx.NodeProto) -> _Results:
    shapes = [e.shape(node.input[at]) for at in (1, 4)]
    if shapes[0] not in ([], [1]) or shapes[1] is None or len(shapes[1]) > 1:
        return None
    a, b = _real(e, *node.input[:3]), _real(e, *node.input[3:6], axis=-1)
    return _quantized(e, e.op("MatMul", a, b), *node.input[6:])


def _gemm(e: Editor, node: onnx.NodeProto) -> _Results:
    given, (a, b) = attributes_of(node), (node.input[:3], node.input[3:6])
    operands = _real(e, *a), _real(e, *b, axis=1 - given.get("transB", 0))
    bias = _bias(e, node.input[6:7], a[1], b[1])
    result = e.op("Gemm", *operands, *bias, beta=given.get("alpha", 1.0), **given)
    return _quantized(e, result, *node.input[7:]) if any(node.input[7:]) else [result]


def _elementwise(kind: str, count: int) -> Callable[[Editor, onnx.NodeProto], _Results]:
    def replace(e: Editor, node: onnx.NodeProto) -> _Results:
        given = attributes_of(node)
        if given.pop("channels_last", 0):
            return None
        given.pop("opset", None)
        operands = [_real(e, *node.input[3 * n : 3 * n + 3]) for n in range(count)]
        return _quantized(e, e.op(kind, *operands, **given), *node.input[3 * count :])

    return replace


def _concat(e: Editor, node: onnx.NodeProto) -> _Results:
    parts = [_real(e, *node.input[at : at + 3]) for at in range(2, len(node.input), 3)]
    return _quantized(e, e.op("Concat", *parts, **attributes_of(node)), *node.input[:2])


_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
QUANTIZED: dict[str, Callable[[Editor, onnx.NodeProto], _Results]] = {
    "QGemm": _gemm,
    "QLinearConcat": _concat,
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    **{f"QLinear{kind}": _elementwise(kind, 2) for kind in ("Add", "Mul")},
    **{f"QLinear{kind}": _elementwise(kind, 1) for kind in _UNARY},
}
