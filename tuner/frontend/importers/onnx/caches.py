"""Gives a decoder a cache of fixed size, which it updates in place.

A model that returns ``concat(past, new)`` copies its whole cache for each token. Here each such
input becomes a buffer with room to spare, and the length of one more input says how much is in use.
"""

from collections.abc import Iterator
from pathlib import Path

import onnx
from iree.compiler import ir
from iree.compiler.dialects import arith, cf, tensor
from onnx import helper

from dispatch_ir.mlir.values import is_dynamic
from tuner.errors import InputError
from tuner.frontend.importers.onnx.nodes import Editor, attributes_of, builtin_type

USED = "cache_used"
_UPDATE = "ScatterND"
"""Stands for the update until the import is done, since its result has the shape of its input."""


def fix_caches(model: onnx.ModelProto, path: Path, *, for_iree: bool) -> None:
    """Changes the signature. Any other runtime gets the same meaning in ops that copy."""
    graph, editor, caches = model.graph, Editor(model), dict(_caches(model.graph))
    if not caches:
        raise InputError(
            f"{path} returns no Concat of one of its inputs, as of a cache: leave --fixed-cache out"
        )
    graph.input.append(helper.make_tensor_value_info(USED, onnx.TensorProto.INT64, [USED]))
    used, pasts = editor.op("Shape", USED), dict[str, str]()
    start, end = editor.constant([0]), editor.constant([1 << 62])
    for concat in caches.values():
        axis = editor.constant([attributes_of(concat)["axis"]])
        pasts[concat.input[0]] = editor.op("Slice", concat.input[0], start, used, axis)
    presents: dict[str, str] = {}
    for node in graph.node:
        old = list(node.input)
        node.input[:] = [pasts.get(name) or presents.get(name, name) for name in old]
        if not node.output or node.output[0] not in caches:
            editor.nodes.append(node)
            continue
        along = attributes_of(node)["axis"]
        axis, result, buffer = editor.constant([along]), node.output[0], old[0]
        total = editor.op("Add", used, editor.op("Gather", editor.op("Shape", node.input[1]), axis))
        if for_iree:
            editor.nodes.append(
                helper.make_node(
                    _UPDATE, [buffer, USED, node.input[1]], [result], doc_string=str(along)
                )
            )
        else:
            rest = editor.op("Slice", buffer, total, end, axis)
            editor.nodes.append(
                helper.make_node("Concat", [*node.input, rest], [result], axis=along)
            )
        presents[result] = editor.op("Slice", result, start, total, axis)
    nodes = onnx.GraphProto(node=editor.nodes)
    graph.ClearField("node")
    graph.node.extend(nodes.node)


def _caches(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.NodeProto]]:
    inputs, outputs = ({each.name for each in values} for values in (graph.input, graph.output))
    for node in graph.node:
        if node.op_type == "Concat" and len(node.input) == 2 and node.input[0] in inputs:
            yield from [(node.output[0], node)] * (node.output[0] in outputs)


def write_updates(module: ir.Module, graph: onnx.GraphProto) -> None:
    """Turns the ops that stand for updates into insertions."""
    places = {value.name: position for position, value in enumerate(graph.input)}
    updates = [node for node in graph.node if node.op_type == _UPDATE and node.input[1] == USED]
    axes = {places[node.input[0]]: int(node.doc_string) for node in updates}
    *_, function = module.body
    block = function.regions[0].blocks[0]
    with module.context, ir.Location.unknown():
        uses = block.arguments[places[USED]].uses if updates else ()
        for op in [use.owner for use in uses if use.operand_number == 1]:
            with ir.InsertionPoint(op):
                buffer, used, new = map(_builtin, op.operands)
                updated = _inserted(
                    buffer, used, new, axes[ir.BlockArgument(op.operands[0]).arg_number]
                )
                back = ir.Operation.create(
                    "torch_c.from_builtin_tensor", [op.result.type], [updated]
                )
            op.result.replace_all_uses_with(back.result)
            op.erase()


def _builtin(value: ir.Value) -> ir.Value:
    return ir.Operation.create(
        "torch_c.to_builtin_tensor", [builtin_type(value.type)], [value]
    ).result


def _inserted(buffer: ir.Value, used: ir.Value, new: ir.Value, along: int) -> ir.Value:
    def size(value: ir.Value, axis: int) -> ir.Value:
        return tensor.dim(value, arith.constant(ir.IndexType.get(), axis))

    shape, along = new.type.shape, along % new.type.rank
    total = arith.addi(size(used, 0), size(new, along))
    cf.AssertOp(
        arith.cmpi(arith.CmpIPredicate.ule, total, size(buffer, along)), "the cache is full"
    )
    sizes = [size(new, axis) for axis, n in enumerate(shape) if is_dynamic(n)]
    offsets = [
        ir.ShapedType.get_dynamic_size() if axis == along else 0 for axis in range(len(shape))
    ]
    ones = [1] * len(shape)
    return tensor.InsertSliceOp(
        new, buffer, [size(used, 0)], sizes, [], offsets, shape, ones
    ).result
