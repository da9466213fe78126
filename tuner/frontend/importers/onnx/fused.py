"""The fused ops that onnxruntime's optimizers write, in terms of standard ones.

ONNX infers no shape behind such an op, so no definition here asks for that of a computed input.
A form that none covers is left to IREE, which takes it or refuses it by its name.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from tuner.frontend.importers.onnx.nodes import Editor, attributes_of, inputs_of

_FLOAT, _INT32, _INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64
_Results = Sequence[str] | None


def _number(e: Editor, value: float, like: str) -> str:
    return e.op("CastLike", e.constant(np.array(value, np.float32)), like)


def _plus(e: Editor, value: str, *others: str) -> str:
    for other in filter(None, others):
        value = e.op("Add", value, other)
    return value


def _scaled(e: Editor, value: str, factor: float) -> str:
    return value if factor == 1 else e.op("Mul", value, _number(e, factor, value))


def _gated(e: Editor, x: str, gate: str) -> str:
    return e.op("Mul", _scaled(e, x, 0.5), _plus(e, gate, _number(e, 1, x)))


def _gelu(e: Editor, node: onnx.NodeProto) -> _Results:
    x = _plus(e, *node.input)
    return [_gated(e, x, e.op("Erf", _scaled(e, x, math.sqrt(0.5))))]


def _fast_gelu(e: Editor, node: onnx.NodeProto) -> _Results:
    x = _plus(e, *node.input)
    inner = _plus(e, x, _scaled(e, e.op("Mul", x, e.op("Mul", x, x)), 0.044715))
    return [_gated(e, x, e.op("Tanh", _scaled(e, inner, math.sqrt(2 / math.pi))))]


def _quick_gelu(e: Editor, node: onnx.NodeProto) -> _Results:
    x, alpha = node.input[0], attributes_of(node).get("alpha", 1.702)
    return [e.op("Mul", x, e.op("Sigmoid", _scaled(e, x, alpha)))]


def _normalized(e: Editor, node: onnx.NodeProto, x: str, gamma: str, beta: str) -> str:
    given = attributes_of(node)
    epsilon = given.get("epsilon", 1e-5 if node.op_type == "LayerNormalization" else 1e-12)
    return e.op(
        "LayerNormalization",
        *filter(None, (x, gamma, beta)),
        epsilon=epsilon,
        axis=given.get("axis", -1),
    )


def _layer_norm(e: Editor, node: onnx.NodeProto) -> _Results:
    return None if any(node.output[1:]) else [_normalized(e, node, *inputs_of(node, 3))]


def _skip_layer_norm(e: Editor, node: onnx.NodeProto) -> _Results:
    if any(node.output[1:3]):
        return None
    x, skip, gamma, beta, bias = inputs_of(node, 5)
    summed = _plus(e, x, bias, skip)
    return [_normalized(e, node, summed, gamma, beta), "", "", summed]


def _positions(e: Editor, like: str) -> str:
    """Counts along the second axis of a value."""
    length = e.op("Gather", e.op("Shape", like), e.constant(1))
    return e.op("Range", e.constant(0), length, e.constant(1))


def _embed_layer_norm(e: Editor, node: onnx.NodeProto) -> _Results:
    ids, kinds, words, places, segments, gamma, beta, mask, positions = inputs_of(node, 9)
    tables = (words, ids), (places, positions or _positions(e, ids)), (segments, kinds)
    summed = _plus(e, *(e.op("Gather", table, at) for table, at in tables if table))
    kept = e.op("Cast", e.op("Equal", mask or ids, e.constant(np.array(1, np.int32))), to=_INT32)
    lengths = e.op("ReduceSum", kept, e.constant([1]), keepdims=0)
    return [
        _normalized(e, node, summed, gamma, beta),
        lengths if mask else e.op("Sub", lengths, lengths),
        summed,
    ]


def _attend(
    e: Editor, node: onnx.NodeProto, parts: Sequence[str], width: int, mask: str, bias: str
) -> _Results:
    """Takes queries, keys and values as batch, sequence and ``width``."""
    given = attributes_of(node)
    heads, shape = given["num_heads"], e.shape(mask)
    if given.get("do_rotary") or any(node.output[1:]) or len(shape or ()) > 2:
        return None
    query, key, value = (
        e.op("Transpose", e.op("Reshape", part, e.constant([0, 0, heads, -1])), perm=order)
        for part, order in zip(parts, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    scores = _plus(
        e,
        _scaled(e, e.op("MatMul", query, key), given.get("scale") or math.sqrt(heads / width)),
        bias,
    )
    low, keys = _number(e, given.get("mask_filter_value", -1e4), parts[0]), _positions(e, parts[1])
    if mask:
        wide, is_raw = e.op("Cast", mask, to=_INT64), len(shape or ()) == 2
        is_kept = e.op(
            "Less",
            *(
                (e.constant(0), wide)
                if is_raw
                else (keys, e.op("Unsqueeze", wide, e.constant([1])))
            ),
        )
        added = e.op("Where", is_kept, _number(e, 0, low), low)
        scores = _plus(e, scores, e.op("Unsqueeze", added, e.constant([1, 2])))
    if given.get("unidirectional"):
        is_later = e.op("Less", e.op("Unsqueeze", _positions(e, parts[0]), e.constant([1])), keys)
        scores = e.op("Where", is_later, _number(e, float(np.finfo(np.float32).min), low), scores)
    mixed = e.op("MatMul", e.op("Softmax", scores, axis=-1), value)
    return [e.op("Reshape", e.op("Transpose", mixed, perm=[0, 2, 1, 3]), e.constant([0, 0, -1]))]


def _thirds(e: Editor, value: str, sizes: Sequence[int]) -> list[str]:
    ends = np.cumsum([0, *sizes])
    return [
        e.op("Slice", value, *(e.constant([int(n)]) for n in (a, b, -1)))
        for a, b in itertools.pairwise(ends)
    ]


def _attention(e: Editor, node: onnx.NodeProto) -> _Results:
    x, weights, bias, mask, past, added = inputs_of(node, 6)
    if past or not (shape := e.shape(weights)):
        return None
    sizes = attributes_of(node).get("qkv_hidden_sizes", [shape[1] // 3] * 3)
    projected = _plus(e, e.op("MatMul", x, weights), bias)
    return _attend(e, node, _thirds(e, projected, sizes), sizes[0], mask, added)


def _multi_head_attention(e: Editor, node: onnx.NodeProto) -> _Results:
    *parts, bias, mask, added, past = inputs_of(node, 7)
    shape = e.shape(bias) or e.shape(parts[0])
    if (
        past
        or not all(parts)
        or not shape
        or any(len(e.shape(part) or "bsw") != 3 for part in parts)
    ):
        return None
    width = shape[-1] // (3 if bias else 1)
    biases = _thirds(e, bias, [width] * 3) if bias else [""] * 3
    return _attend(
        e, node, [_plus(e, *pair) for pair in zip(parts, biases, strict=True)], width, mask, added
    )


def _activated(e: Editor, x: str, given: dict[str, Any]) -> str:
    """Takes the attributes of a fused activation out of those of a node, and applies it."""
    name = given.pop("activation").decode()
    named = [
        given.pop(f"activation_{key}")
        for key in ("alpha", "beta", "gamma")
        if f"activation_{key}" in given
    ]
    numbers = given.pop("activation_params", named)
    if name == "Clip":
        return e.op(name, x, *(_number(e, bound, x) for bound in numbers))
    return e.op(name, x, **dict(zip(("alpha", "beta"), numbers, strict=False)))


def _fused(kind: str) -> Callable[[Editor, onnx.NodeProto], _Results]:
    def replace(e: Editor, node: onnx.NodeProto) -> _Results:
        given, (*operands, skip) = attributes_of(node), inputs_of(node, 4)
        own = {key: value for key, value in given.items() if not key.startswith("activation")}
        result = _plus(e, e.op(kind, *filter(None, operands), **own), skip)
        return [_activated(e, result, given) if "activation" in given else result]

    return replace


def _fused_matmul(e: Editor, node: onnx.NodeProto) -> _Results:
    given = attributes_of(node)
    if given.get("transBatchA") or given.get("transBatchB"):
        return None
    operands = list(node.input)
    for at, name in enumerate(("transA", "transB")):
        if given.get(name):
            if not (rank := len(e.shape(operands[at]) or ())):
                return None
            operands[at] = e.op(
                "Transpose", operands[at], perm=[*range(rank - 2), rank - 1, rank - 2]
            )
    return [_scaled(e, e.op("MatMul", *operands), given.get("alpha", 1))]


def _integer_matmul(
    e: Editor, a: str, b: str, scales: Sequence[str], zeros: Sequence[str], bias: str
) -> _Results:
    product = e.op("Cast", e.op("MatMulInteger", a, b, *zeros), to=_FLOAT)
    return [_plus(e, e.op("Mul", product, e.op("Mul", *scales)), bias)]


def _matmul_integer_to_float(e: Editor, node: onnx.NodeProto) -> _Results:
    a, b, *rest, bias = inputs_of(node, 7)
    return _integer_matmul(e, a, b, rest[:2], rest[2:], bias)


def _dynamic_quantize_matmul(e: Editor, node: onnx.NodeProto) -> _Results:
    x, b, b_scale, b_zero, bias = inputs_of(node, 5)
    a, a_scale, a_zero = e.ops("DynamicQuantizeLinear", 3, x)
    return _integer_matmul(e, a, b, (a_scale, b_scale), (a_zero, b_zero), bias)


FUSED: dict[str, Callable[[Editor, onnx.NodeProto], _Results]] = {
    "Attention": _attention,
    "BiasGelu": _gelu,
    "DynamicQuantizeMatMul": _dynamic_quantize_matmul,
    "EmbedLayerNormalization": _embed_layer_norm,
    "FastGelu": _fast_gelu,
    "FusedConv": _fused("Conv"),
    "FusedGemm": _fused("Gemm"),
    "FusedMatMul": _fused_matmul,
    "Gelu": _gelu,
    "LayerNormalization": _layer_norm,
    "MatMulIntegerToFloat": _matmul_integer_to_float,
    "MultiHeadAttention": _multi_head_attention,
    "QuickGelu": _quick_gelu,
    "SkipLayerNormalization": _skip_layer_norm,
}
