"""Writes a graph back into its function, as calls of dispatches that IREE forms no further."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, flow, func, iree_tensor_ext

from dispatch_ir.loop_nest.expression import Expr, Literal
from dispatch_ir.loop_nest.nest import Attend
from dispatch_ir.sample import Array
from rewrites.graph import (
    Compute,
    Graph,
    Node,
    Packed,
    Part,
    Placed,
    Reshaped,
    Source,
    Weights,
    axes,
    elements_in,
    extent_of,
    upstream,
    variables,
)
from rewrites.kernels import KernelWriter, number, stored_shape, tensor_type
from rewrites.products import product_of
from rewrites.reading import Use


class FunctionWriter:
    """Adds executables at the end of a module, under names that start with a stem."""

    def __init__(self, module: ir.Module, stem: str) -> None:
        self._module, self._stem, self._serials = module, stem, itertools.count()
        self._values: dict[Node, ir.Value] = {}
        self._inside: set[Node] = set()

    def write(self, graph: Graph, uses: Sequence[Use]) -> None:
        """Computes each result in front of the op that uses it."""
        self._inside = _stored_in_place(graph)
        for result, use in zip(graph.results, uses, strict=True):
            with ir.InsertionPoint(use.owner):
                for node in upstream([result], lambda node: node not in self._values):
                    if node not in self._values and node not in self._inside:
                        self._values[node] = self._value(node)
                use.user.operands[use.position] = _as(self._values[result], result.shape)

    def _value(self, node: Node) -> ir.Value:
        kind = tensor_type(stored_shape(node), node.element)
        match node:
            case Source():
                return _as(node.value, stored_shape(node))
            case Weights():
                array = np.ascontiguousarray(_tiled(node)).reshape(stored_shape(node))
                return arith.ConstantOp(
                    kind, ir.DenseElementsAttr.get(array, type=kind.element_type)
                ).result
            case Reshaped():
                return _as(self._values[node.source], stored_shape(node))
            case Placed():
                return self._placed(node, kind)
        assert isinstance(node, Compute)
        return self._filled(node, node.body)

    def _filled(self, node: Node, body: Expr) -> ir.Value:
        if isinstance(body, Literal):
            return flow.tensor_splat(
                tensor_type(stored_shape(node), node.element), number(body), []
            )
        rank = len(node.shape)
        whole = Part(Compute(node.shape, node.element, body), (0,) * rank, (1,) * rank)
        return self._dispatch(node, [whole], None)

    def _placed(self, node: Placed, kind: ir.Type) -> ir.Value:
        """Different parts of one shape that need no sum are stored by one dispatch."""
        groups: dict[object, list[Part]] = defaultdict(list)
        repeats = Counter[Expr]()
        for part in node.parts:
            inner = part.node
            if not isinstance(inner, Compute) or inner not in self._inside:
                inner = Compute(inner.shape, inner.element, Node.at(inner, axes(inner.shape)))
            repeats[inner.body] += 1
            key = part if inner.reductions else (inner.shape, part.strides, repeats[inner.body])
            groups[key].append(Part(inner, part.offsets, part.strides))
        value = self._filled(node, node.background) if node.background else None
        for parts in groups.values():
            if value is None and len(groups) > 1:
                value = flow.tensor_empty(kind, [])
            value = self._dispatch(node, parts, value)
        return value

    def _dispatch(self, node: Node, parts: Sequence[Part], tied: ir.Value | None) -> ir.Value:
        """Stores parts to a new buffer for a node, or to the one that is ``tied``."""
        bodies = [part.node.body for part in parts if isinstance(part.node, Compute)]
        operands = list(dict.fromkeys(element.node for element in elements_in(bodies)))
        name = f"{self._stem}_{next(self._serials)}_{_kind(parts[0].node)}"
        types = [_bound(operand, "readonly") for operand in operands]
        types.append(_bound(node, "writeonly" if tied is None else "readwrite"))
        with ir.InsertionPoint(self._module.body):
            block = _executable(name, types)
        with ir.InsertionPoint(block):
            writer = KernelWriter(lambda each: _load(block.arguments[operands.index(each)], each))
            loops = [var for var in variables(parts[0].node.shape) if extent_of(var) > 1]
            for part, value in zip(parts, writer.tensors(bodies, loops), strict=True):
                sides = part.offsets, part.node.shape, part.strides
                window = (
                    [n for n, size in zip(side, node.shape, strict=True) if size > 1]
                    for side in sides
                )
                iree_tensor_ext.dispatch_tensor_store(
                    value, block.arguments[len(operands)], [], [], [], [], *window
                )
            func.ReturnOp([])
        arguments = [
            *(self._values[operand] for operand in operands),
            *([] if tied is None else [tied]),
        ]
        tie = ir.IntegerAttr.get(ir.IndexType.get(), -1 if tied is None else len(operands))
        callee = ir.ArrayAttr.get([ir.SymbolRefAttr.get([name, name])])
        kind = tensor_type(stored_shape(node), node.element)
        return flow.DispatchOp(
            [kind], [], callee, arguments, [], [], tied_operands=ir.ArrayAttr.get([tie])
        ).results[0]


def _stored_in_place(graph: Graph) -> set[Node]:
    """Finds the parts that are computed straight into their place, since nothing else uses them."""
    counts = Counter(
        part.node for node in graph.nodes if isinstance(node, Placed) for part in node.parts
    )
    once = (node for node, count in counts.items() if count == len(graph.users[node]) == 1)
    return {node for node in once if isinstance(node, Compute)}


def _kind(node: Node) -> str:
    """Gives a word for a dispatch's name."""
    assert isinstance(node, Compute)
    if product := product_of(node):
        return "contraction" if product.is_contraction else "product"
    if node.reductions:
        return "attention" if isinstance(node.reductions[0], Attend) else "reduction"
    return "copy" if node.is_view else "elementwise"


def _tiled(node: Weights) -> Array:
    array, tiles = node.array, dict(node.tiles if isinstance(node, Packed) else ())
    if not tiles:
        return array
    array = np.pad(array, [(0, -size % tiles.get(axis, 1)) for axis, size in enumerate(node.shape)])
    cut = [
        n
        for axis, size in enumerate(array.shape)
        for n in (size // tiles.get(axis, 1), tiles.get(axis, 1))
    ]
    inner = [*tiles, *(axis for axis in range(array.ndim) if axis not in tiles)]
    return array.reshape(cut).transpose([*range(0, len(cut), 2), *(2 * axis + 1 for axis in inner)])


def _as(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    kind = ir.RankedTensorType.get(list(shape), value.type.element_type)
    return value if kind == value.type else flow.tensor_reshape(kind, value, [], [])


def _bound(node: Node, access: str) -> ir.Type:
    kind = tensor_type(stored_shape(node), node.element)
    return ir.Type.parse(f"!iree_tensor_ext.dispatch.tensor<{access}:{kind}>")


def _load(binding: ir.Value, node: Node) -> ir.Value:
    shape = list(stored_shape(node))
    window = [0] * len(shape), shape, [1] * len(shape)
    return iree_tensor_ext.dispatch_tensor_load(
        tensor_type(shape, node.element), binding, [], [], [], [], *window
    )


def _executable(name: str, bindings: Sequence[ir.Type]) -> ir.Block:
    """Adds an executable of one function, and gives that function's empty body."""
    executable = flow.ExecutableOp(name, sym_visibility="private")
    with ir.InsertionPoint(executable.regions[0].blocks.append()):
        with ir.InsertionPoint(flow.ExecutableExportOp(name, name).regions[0].blocks.append()):
            count = iree_tensor_ext.DispatchWorkgroupCountFromSliceOp.OPERATION_NAME
            flow.ReturnOp(ir.Operation.create(count, [ir.IndexType.get()] * 3).results)
        inner = ir.Operation.create("builtin.module", regions=1)
        with ir.InsertionPoint(inner.regions[0].blocks.append()):
            block = func.FuncOp(name, (list(bindings), [])).add_entry_block()
        flow.ExecutableEndOp()
    return block
