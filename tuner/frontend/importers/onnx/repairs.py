"""Replaces the ops that IREE imports wrongly, or not at all, by others that mean the same."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, inliner

from tuner.errors import InputError
from tuner.frontend.importers.onnx.decoders import DECODING
from tuner.frontend.importers.onnx.fused import FUSED
from tuner.frontend.importers.onnx.nodes import MICROSOFT, Editor, attributes_of, opset_of
from tuner.frontend.importers.onnx.quantized import QUANTIZED

Replacement = Callable[[Editor, onnx.NodeProto], Sequence[str] | None]
"""Gives the values that stand for a node's outputs, or ``None`` to keep it."""


def has_body(model: onnx.ModelProto, op: str) -> bool:
    """Tells whether ONNX defines an op as a function of others."""
    if not onnx.defs.has(op, opset_of(model) or 1):
        return False
    schema: Any = onnx.defs.get_schema(op, opset_of(model) or 1)
    return bool(schema.function_opset_versions or schema.context_dependent_function_opset_versions)


def inline_bodies(model: onnx.ModelProto, ops: Sequence[str]) -> onnx.ModelProto:
    """Puts ONNX's definitions in the place of some ops."""
    if defined := [("", op) for op in ops if has_body(model, op)]:
        return inliner.inline_selected_functions(model, defined, inline_schema_functions=True)
    return model


def replace_known(model: onnx.ModelProto) -> bool:
    """Applies the replacements in place, and tells whether any fitted."""
    editor, is_changed = Editor(model), False
    for node in model.graph.node:
        table = _OF_MICROSOFT if node.domain == MICROSOFT else _REPLACEMENTS
        replacement, before = table.get(node.op_type), len(editor.nodes)
        if replacement and (values := replacement(editor, node)):
            pairs = zip(values, node.output, strict=False)
            editor.nodes += [
                helper.make_node("Identity", [new], [old]) for new, old in pairs if old
            ]
            is_changed = True
        else:
            editor.nodes[before:] = [node]
    if is_changed:
        graph = onnx.GraphProto(node=editor.nodes)
        model.graph.ClearField("node")
        model.graph.node.extend(graph.node)
    return is_changed


def _average_pool(e: Editor, node: onnx.NodeProto) -> list[str] | None:
    """IREE miscounts a window that ``ceil_mode`` lets hang over the pads."""
    given, image = attributes_of(node), node.input[0]
    shape, result = e.shape(image), e.shape(node.output[0])
    is_explicit = given.get("auto_pad", b"NOTSET") == b"NOTSET"
    if not (given.get("ceil_mode") and is_explicit and shape and result):
        return None
    window, rank = given["kernel_shape"], len(shape) - 2
    strides, dilations = (given.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = given.get("pads", [0] * 2 * rank)
    counts, highs = np.ones(()), []
    for axis, (size, steps) in enumerate(zip(shape[2:], result[2:], strict=True)):
        low, high = pads[axis], pads[rank + axis]
        starts, taps = np.arange(steps) * strides[axis], np.arange(window[axis]) * dilations[axis]
        places = np.add.outer(starts, taps) - low
        first, end = (-low, size + high) if given.get("count_include_pad") else (0, size)
        counts = np.multiply.outer(counts, ((places >= first) & (places < end)).sum(axis=1))
        highs.append(max(0, int(places.max()) + 1 - size))
    if given.get("count_include_pad") and max(dilations) > 1 and counts.min() < np.prod(window):
        raise InputError(
            "onnxruntime and ONNX's reference divide differently where the dilated window of an "
            "AveragePool hangs over its pads: export the model without ceil_mode"
        )
    padded = e.op("Pad", image, e.constant([0, 0, *pads[:rank], 0, 0, *highs]))
    steps_of = {name: given[name] for name in ("strides", "dilations") if name in given}
    means = e.op("AveragePool", padded, kernel_shape=window, **steps_of)
    return [e.op("Mul", means, e.constant((np.prod(window) / counts).astype(e.dtype(image))))]


def _conv_integer(e: Editor, node: onnx.NodeProto) -> list[str] | None:
    """IREE takes only pads that are stated, and the same on both sides."""
    given, (image, *others) = attributes_of(node), node.input
    shape, filters = e.shape(image), e.shape(others[0])
    if not (shape and filters):
        return None
    rank, mode = len(shape) - 2, given.pop("auto_pad", b"NOTSET")
    pads = given.pop("pads", [0] * 2 * rank)
    if mode == b"NOTSET" and pads[:rank] == pads[rank:]:
        return None
    if mode.startswith(b"SAME"):
        strides, dilations = (given.get(name, [1] * rank) for name in ("strides", "dilations"))
        totals = [
            max(0, (size - 1) // stride * stride + (taps - 1) * step + 1 - size)
            for size, taps, stride, step in zip(
                shape[2:], filters[2:], strides, dilations, strict=True
            )
        ]
        lows = [(total + (mode == b"SAME_LOWER")) // 2 for total in totals]
        pads = [*lows, *(total - low for total, low in zip(totals, lows, strict=True))]
    widths = e.constant([0, 0, *pads[:rank], 0, 0, *pads[rank:]])
    wide = [e.op("Cast", each, to=onnx.TensorProto.FLOAT) for each in (image, *others[1:2]) if each]
    padded = e.op("CastLike", e.op("Pad", wide[0], widths, *wide[1:]), image)
    return [e.op("ConvInteger", padded, *others, **given)]


_REPLACEMENTS: dict[str, Replacement] = {
    "AveragePool": _average_pool,
    "ConvInteger": _conv_integer,
    "SimplifiedLayerNormalization": DECODING["SimplifiedLayerNormalization"],
    **QUANTIZED,
}
_OF_MICROSOFT: dict[str, Replacement] = {**FUSED, **QUANTIZED, **DECODING}
