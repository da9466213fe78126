"""Writes a graph back into its function, as calls of dispatches that IREE forms no further."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import flow

from dispatch_ir.loop_nest.algebra import guards_of
from dispatch_ir.loop_nest.expression import Expr, Literal
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Attend
from dispatch_ir.mlir.locations import location_of
from dispatch_ir.mlir.use_def import Use
from dispatch_ir.mlir.values import is_complex, is_dynamic
from dispatch_ir.sample import Array
from rewrites.ir.graph import Graph, upstream
from rewrites.ir.nodes import Compute, Node, Packed, Part, Placed, Reshaped, Source, Stage, Weights
from rewrites.ir.products import product_of
from rewrites.ir.sizes import Shape, sized
from rewrites.ir.whole_ops import Scattered, Sorted, WholeOp
from rewrites.mlir.executables import part_groups, write_dispatch, writes_margins
from rewrites.mlir.extents import Extents
from rewrites.mlir.globals import Constants
from rewrites.mlir.kernels import stored_shape
from rewrites.mlir.scalars import number
from rewrites.mlir.size_inference import FunctionSizes
from rewrites.mlir.whole_ops import write_top_k


class FunctionWriter:
    """Adds executables at the end of a module, under names that start with a stem."""

    def __init__(self, module: ir.Module, stem: str, constants: Constants) -> None:
        self._module, self._stem, self._serials = module, stem, itertools.count()
        self._constants = constants

    def write(
        self, graph: Graph, uses: Sequence[Use], sizes: FunctionSizes, is_branch: bool
    ) -> None:
        """Computes each result in front of the op that uses it.

        Args:
            is_branch: Whether its dispatches may be left to IREE, which cannot write margins.
        """
        self._is_branch = is_branch
        self._values: dict[Node, ir.Value] = {}
        self._top_ks: dict[object, Sequence[ir.Value]] = {}
        self._inside, self._graph = _stored_in_place(graph), graph
        self._extents = Extents(sizes.dimensions.writer())
        for result, use in zip(graph.results, uses, strict=True):
            with ir.InsertionPoint(use.owner):
                for node in upstream([result], lambda x: x not in self._values and not _is_kept(x)):
                    if node not in self._values and node not in self._inside:
                        self._values[node] = self._value(node)
                use.user.operands[use.position] = self._unsqueezed(result, use.value.type)

    def _unsqueezed(self, node: Node, kind: ir.Type | None = None) -> ir.Value:
        """Gives a node in its own shape. Pairs of floats may be wanted as complex numbers."""
        if kind is not None and is_complex(kind):
            segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 0, 0])}
            pairs = [self._unsqueezed(node)]
            return ir.Operation.create("iree_tensor_ext.bitcast", [kind], pairs, segments).result
        kind = kind or self._extents.type(node.shape, node.element)
        return self._reshaped(self._values[node], stored_shape(node), node.shape, kind)

    def _value(self, node: Node) -> ir.Value:
        shape = stored_shape(node)
        kind = self._extents.type(shape, node.element)
        match node:
            case Source():
                return self._reshaped(node.value, node.shape, shape, kind)
            case WholeOp():
                return self._reshaped(self._whole_op(node), node.shape, shape, kind)
            case Weights():
                return self._constants.write(
                    np.ascontiguousarray(_tiled(node)).reshape(kind.shape), kind
                )
            case Reshaped():
                return self._reshaped(
                    self._values[node.source], stored_shape(node.source), shape, kind
                )
            case Placed():
                return self._placed(node, kind)
        assert isinstance(node, Compute)
        return self._filled(node, node.body)

    def _whole_op(self, node: WholeOp) -> ir.Value:
        if _is_kept(node):
            return node.kept
        if isinstance(node, Scattered):
            *given, original = node.inputs
            like: ir.Operation = node.op
            operands = [*map(self._unsqueezed, given), self._unsqueezed(original, like.result.type)]
            op, depth = like.clone(), given[1].typical_shape[-1]
            op.operands[0], op.operands[1], op.operands[2] = operands
            op.attributes["dimension_map"] = ir.DenseI64ArrayAttr.get(list(range(depth)))
            return op.result
        assert isinstance(node, Sorted)
        if (key := (node.inputs, node.shape, node.axis, node.descends)) not in self._top_ks:
            with location_of(self._graph.layers_of([node])):
                keys = self._unsqueezed(node.inputs[0])
                self._top_ks[key] = write_top_k(node, keys, self._extents)
        return self._top_ks[key][node.is_place]

    def _reshaped(self, value: ir.Value, old: Shape, new: Shape, kind: ir.Type) -> ir.Value:
        """A type may be dynamic where the size is known."""
        if (kind, new) == (value.type, old):
            return value
        before, after = (
            [
                self._extents.value(index(size))
                for size, declared in zip(shape, each.shape, strict=True)
                if is_dynamic(declared)
            ]
            for shape, each in ((old, value.type), (new, kind))
        )
        return flow.tensor_reshape(kind, value, before, after)

    def _filled(self, node: Node, body: Expr) -> ir.Value:
        if isinstance(body, Literal):
            shape, extents = stored_shape(node), self._extents
            kind = extents.type(shape, node.element)
            return flow.tensor_splat(kind, number(body), extents.dynamic(shape))
        rank = len(node.shape)
        whole = Part(Compute(node.shape, node.element, body), (0,) * rank, (1,) * rank)
        return self._dispatch(node, [whole], None)

    def _placed(self, node: Placed, kind: ir.Type) -> ir.Value:
        groups = part_groups(node, self._inside)
        value = None
        if node.background and (self._is_branch or not writes_margins(node, groups[0][0])):
            value = self._background(node, node.background, kind)
        for parts in groups:
            if value is None and len(groups) > 1:
                value = flow.tensor_empty(kind, self._extents.dynamic(stored_shape(node)))
            value = self._dispatch(node, parts, value)
        return value

    def _background(self, node: Placed, background: Expr, kind: ir.Type) -> ir.Value:
        """Of a pad along the outermost axis alone, only the margins are filled."""
        part, extents = node.padded, self._extents
        if not part or not stored_shape(node) or not isinstance(background, Literal):
            return self._filled(node, background)
        length, *inner = stored_shape(node)
        axis = node.shape.index(length)
        if part.node.shape[axis + 1 :] != node.shape[axis + 1 :]:
            return self._filled(node, background)
        sizes, start = extents.dynamic(stored_shape(node)), part.offsets[axis]
        value, end = flow.tensor_empty(kind, sizes), sized(start + part.node.shape[axis])
        for first, count in (0, start), (end, sized(length - end)):
            if count != 0:
                shape, corner = (count, *inner), (first, *[0] * len(inner))
                margin = flow.tensor_splat(
                    extents.type(shape, node.element), number(background), extents.dynamic(shape)
                )
                places = [extents.value(index(at)) for at in corner]
                value = flow.tensor_update(value, sizes, places, margin, extents.dynamic(shape))
        return value

    def _dispatch(self, node: Node, parts: Sequence[Part], tied: ir.Value | None) -> ir.Value:
        name = f"{self._stem}_{next(self._serials)}_{_kind(parts[0].node)}"
        layers = self._graph.layers_of([*(part.node for part in parts), node])
        return write_dispatch(
            self._module, name, node, parts, tied, self._values, self._extents, layers
        )


def _is_kept(node: Node) -> bool:
    return isinstance(node, WholeOp) and node.kept is not None


def _stored_in_place(graph: Graph) -> set[Node]:
    """Finds the stages, and the parts that are computed straight into their only place."""
    counts = Counter(
        part.node for node in graph.parts if isinstance(node, Placed) for part in node.parts
    )
    once = (node for node, count in counts.items() if count == len(graph.users[node]) == 1)
    staged = (x for node in graph.parts if isinstance(node, Stage) for x in (node, node.source))
    return {*staged, *(node for node in once if isinstance(node, Compute))}


def _kind(node: Node) -> str:
    """Gives a word for a dispatch's name."""
    assert isinstance(node, Compute)
    if any(isinstance(operand, Stage) for operand in node.operands):
        return "stages"
    if guards_of(node.reductions, [node.body]):
        return "fallback"
    if product := product_of(node):
        return "contraction" if product.is_contraction else "product"
    if node.reductions:
        return "attention" if isinstance(node.reductions[0], Attend) else "reduction"
    return "copy" if node.is_view else "elementwise"


def _tiled(node: Weights) -> Array:
    array, tiles = node.array, dict(node.tiles if isinstance(node, Packed) else ())
    if not tiles:
        return array
    array = np.pad(
        array, [(0, -size % tiles.get(axis, 1)) for axis, size in enumerate(array.shape)]
    )
    cut = [
        n
        for axis, size in enumerate(array.shape)
        for n in (size // tiles.get(axis, 1), tiles.get(axis, 1))
    ]
    inner = [*tiles, *(axis for axis in range(array.ndim) if axis not in tiles)]
    return array.reshape(cut).transpose([*range(0, len(cut), 2), *(2 * axis + 1 for axis in inner)])
