"""The fused ops that onnxruntime has for language models, in terms of standard ones.

A form that none covers is left to IREE, which takes it or refuses it by its name.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from tuner.frontend.importers.onnx.nodes import Editor, attributes_of, inputs_of

_FLOAT, _INT32 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32
_Results = Sequence[str] | None


def _unpacked(e: Editor, data: str, shape: Sequence[int], bits: int) -> str:
    """Gives the numbers in some bytes, the lowest bits first, along a new last axis."""
    wide = e.op("Cast", e.op("Reshape", data, e.constant([*shape, 1])), to=_INT32)
    if bits == 8:
        return wide
    shifted = e.op("Div", wide, e.constant(2 ** np.arange(0, 8, bits, dtype=np.int32)))
    limit = e.constant(np.array(1 << bits, np.int32))
    return e.op("Sub", shifted, e.op("Mul", e.op("Div", shifted, limit), limit))


def _matmul_n_bits(e: Editor, node: onnx.NodeProto) -> _Results:
    """Computes in floats, whatever ``accuracy_level`` allows."""
    x, data, scales, zeros, order, bias = inputs_of(node, 6)
    given = attributes_of(node)
    depth, columns, bits, block = given["K"], given["N"], given.get("bits", 4), given["block_size"]
    groups = math.ceil(depth / block)
    if order or bits not in (2, 4, 8):
        return None

    def grouped(value: str) -> str:
        return e.op("Reshape", value, e.constant([columns, groups, 1, 1]))

    def leading(value: str, count: int, wanted: int) -> str:
        flat = e.op("Reshape", value, e.constant([columns, count]))
        ends = (e.constant([n]) for n in (0, wanted, 1))
        return flat if count == wanted else e.op("Slice", flat, *ends)

    if not zeros:
        zero = e.constant(np.array(1 << bits - 1, np.float32))
    elif e.dtype(zeros) == np.uint8:
        size = math.ceil(groups * bits / 8)
        zero = grouped(
            leading(_unpacked(e, zeros, [columns, size], bits), size * 8 // bits, groups)
        )
    else:
        zero = grouped(zeros)
    numbers = _unpacked(e, data, [columns, groups, block * bits // 8], bits)
    centred = e.op("Sub", e.op("CastLike", numbers, scales), e.op("CastLike", zero, scales))
    weights = leading(e.op("Mul", centred, grouped(scales)), groups * block, depth)
    product = e.op("MatMul", x, e.op("Transpose", weights))
    return [e.op("Add", product, bias) if bias else product]


def _rms_normalized(e: Editor, x: str, gamma: str, epsilon: float) -> str:
    wide = e.op("Cast", x, to=_FLOAT)
    axes = ([e.constant([-1])], {}) if e.opset >= 18 else ([], {"axes": [-1]})
    mean = e.op("ReduceMean", e.op("Mul", wide, wide), *axes[0], **axes[1])
    size = e.op("Sqrt", e.op("Add", mean, e.constant(np.array(epsilon, np.float32))))
    return e.op("Mul", e.op("CastLike", e.op("Div", wide, size), gamma), gamma)


def _rms_norm(e: Editor, node: onnx.NodeProto) -> _Results:
    (x, gamma), given = node.input, attributes_of(node)
    if any(node.output[1:]) or len(e.shape(gamma) or ()) != 1:
        return None
    return [_rms_normalized(e, x, gamma, given.get("epsilon", 1e-5))]


def _skip_rms_norm(e: Editor, node: onnx.NodeProto) -> _Results:
    if any(node.output[1:3]):
        return None
    x, skip, gamma, bias = inputs_of(node, 4)
    summed = e.op("Add", e.op("Add", x, bias) if bias else x, skip)
    return [
        _rms_normalized(e, summed, gamma, attributes_of(node).get("epsilon", 1e-12)),
        "",
        "",
        summed,
    ]


def _size(e: Editor, value: str, axis: int) -> str:
    return e.op("Gather", e.op("Shape", value), e.constant(axis))


def _counting(e: Editor, value: str, axis: int) -> str:
    return e.op("Range", e.constant(0), _size(e, value, axis), e.constant(1))


def _heads(e: Editor, value: str, count: int, size: int) -> str:
    """Goes from batch, sequence and width to batch, head, sequence and size."""
    return e.op(
        "Transpose", e.op("Reshape", value, e.constant([0, 0, count, size])), perm=[0, 2, 1, 3]
    )


def _joined(e: Editor, value: str, width: int) -> str:
    return e.op("Reshape", e.op("Transpose", value, perm=[0, 2, 1, 3]), e.constant([0, 0, width]))


def _rotated(e: Editor, x: str, positions: str, tables: Sequence[str], half: int) -> str:
    """Turns each element of a head's first half with its partner in the second."""
    cos, sin = (e.op("Unsqueeze", e.op("Gather", t, positions), e.constant([1])) for t in tables)
    first, second = (
        e.op("Slice", x, *(e.constant([n]) for n in (start, start + half, 3)))
        for start in (0, half)
    )
    return e.op(
        "Concat",
        e.op("Sub", e.op("Mul", first, cos), e.op("Mul", second, sin)),
        e.op("Add", e.op("Mul", second, cos), e.op("Mul", first, sin)),
        axis=3,
    )


def _rotary_embedding(e: Editor, node: onnx.NodeProto) -> _Results:
    (x, positions, *tables), given = node.input, attributes_of(node)
    table, sizes = e.shape(tables[0]), e.known_sizes(x)
    if given.get("interleaved") or given.get("rotary_embedding_dim") or not table:
        return None
    if len(e.known_sizes(positions)) != 2 or not sizes or not (width := sizes[-1]):
        return None
    half = table[1]
    if len(sizes) == 4:
        return [_rotated(e, x, positions, tables, half)] if width == 2 * half else None
    heads = _heads(e, x, width // (2 * half), 2 * half)
    return [_joined(e, _rotated(e, heads, positions, tables, half), width)]


def _group_query_attention(e: Editor, node: onnx.NodeProto) -> _Results:
    """Takes one sequence, whose cache holds just the past. Another stated length gives NaN."""
    *parts, past_key, past_value, last, _, cos, sin = inputs_of(node, 9)
    given, sizes = attributes_of(node), e.known_sizes(past_key)
    heads, shared = given["num_heads"], given["kv_num_heads"]
    unusual = ("rotary_interleaved", "softcap", "qk_output", "k_quant_type")
    if (
        any(map(given.get, unusual))
        or given.get("local_window_size", -1) > 0
        or any(node.input[9:])
    ):
        return None
    if (
        len(sizes) != 4
        or sizes[0] != 1
        or not (size := sizes[3])
        or given.get("smooth_softmax", 0) > 0
    ):
        return None
    counts = heads, shared, shared
    if not parts[1]:
        ends = np.cumsum([0, *counts]) * size
        cuts = ([e.constant([int(n)]) for n in (ends[at], ends[at + 1], 2)] for at in range(3))
        parts = [e.op("Slice", parts[0], *cut) for cut in cuts]
    query, key, value = (
        _heads(e, part, count, size) for part, count in zip(parts, counts, strict=True)
    )
    places = e.op("Add", _counting(e, query, 2), _size(e, past_key, 2))
    if given.get("do_rotary"):
        if (e.shape(cos) or [0])[-1] * 2 != size:
            return None
        positions = e.op("Unsqueeze", places, e.constant([0]))
        query, key = (_rotated(e, x, positions, (cos, sin), size // 2) for x in (query, key))
    key, value = e.op("Concat", past_key, key, axis=2), e.op("Concat", past_value, value, axis=2)
    is_seen = e.op("LessOrEqual", _counting(e, key, 2), e.op("Unsqueeze", places, e.constant([1])))
    stated = e.op("Add", e.op("Cast", last, to=onnx.TensorProto.INT64), e.constant(1))
    is_whole = e.op("Equal", e.op("Reshape", stated, e.constant([1])), _size(e, key, 2))
    zero, invalid, lowest, scale = (
        e.op("CastLike", e.constant(np.array(number, np.float32)), query)
        for number in (0, np.nan, -np.inf, given.get("scale") or size**-0.5)
    )
    groups = e.op("Reshape", query, e.constant([1, shared, heads // shared, -1, size]))
    keys, values = (e.op("Unsqueeze", each, e.constant([2])) for each in (key, value))
    scores = e.op("MatMul", groups, e.op("Transpose", keys, perm=[0, 1, 2, 4, 3]))
    masked = e.op(
        "Add",
        e.op("Mul", scores, scale),
        e.op("Where", is_seen, e.op("Where", is_whole, zero, invalid), lowest),
    )
    mixed = e.op("MatMul", e.op("Softmax", masked, axis=-1), values)
    return [
        _joined(e, e.op("Reshape", mixed, e.constant([1, heads, -1, size])), heads * size),
        key,
        value,
    ]


DECODING: dict[str, Callable[[Editor, onnx.NodeProto], _Results]] = {
    "GroupQueryAttention": _group_query_attention,
    "MatMulNBits": _matmul_n_bits,
    "RotaryEmbedding": _rotary_embedding,
    "SimplifiedLayerNormalization": _rms_norm,
    "SkipSimplifiedLayerNormalization": _skip_rms_norm,
}
