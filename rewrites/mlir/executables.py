"""Writes one dispatch: an executable of one function, and its call."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import flow, func, iree_tensor_ext, linalg, tensor

from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, zero
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.mlir.locations import location_of
from rewrites.ir.nodes import (
    Compute,
    Element,
    Node,
    Part,
    Placed,
    Stage,
    axes,
    elements_in,
    variables,
)
from rewrites.ir.sizes import Size, extent_of
from rewrites.mlir.extents import Extents
from rewrites.mlir.kernels import KernelWriter, stored_shape
from rewrites.mlir.scalars import number

_Window = tuple[list[Size], list[Size], list[int]]
"""Offsets, sizes and strides."""


def part_groups(node: Node, inside: Container[Node] | None = None) -> list[list[Part]]:
    """Gives what each loop nest stores of a node. Parts of one shape that need no sum share one.

    Args:
        inside: The parts that are computed in place, if not all are. The others are copied.
    """
    if not isinstance(node, Placed):
        return [[Part(node, (0,) * len(node.shape), (1,) * len(node.shape))]]
    groups: dict[object, list[Part]] = defaultdict(list)
    repeats = Counter[Expr]()
    for part in node.parts:
        inner = part.node
        if not isinstance(inner, Compute) or (inside is not None and inner not in inside):
            inner = Compute(inner.shape, inner.element, Node.at(inner, axes(inner.shape)))
        repeats[inner.body] += 1
        key = part if inner.reductions else (inner.shape, part.strides, repeats[inner.body])
        groups[key].append(Part(inner, part.offsets, part.strides))
    return list(groups.values())


def writes_margins(node: Placed, part: Part) -> bool:
    """IREE turns the pad of a plain copy into ops that no spec can replace."""
    return node.has_margins and isinstance(part.node, Compute) and not part.node.is_view


def write_dispatch(
    module: ir.Module,
    name: str,
    node: Node,
    parts: Sequence[Part],
    tied: ir.Value | None,
    values: Mapping[Node, ir.Value],
    extents: Extents,
    layers: Sequence[str],
) -> ir.Value:
    """Stores parts to a new buffer for a node, or to the one that is ``tied``.

    Args:
        values: Has the nodes that the parts read.
        layers: Their names go to the call, so that layers still share the executable.
    """
    with ir.InsertionPoint(module.body):
        function = _Executable(name, node, parts, tied is not None)
    sizes, shape = list(map(extents.value, function.sizes)), stored_shape(node)
    arguments = [*map(values.__getitem__, function.operands), *sizes]
    tie = ir.IntegerAttr.get(ir.IndexType.get(), -1 if tied is None else len(arguments))
    given = [*function.operands, *([] if tied is None else [node])]
    return flow.DispatchOp(
        [extents.type(shape, node.element)],
        sizes,
        ir.ArrayAttr.get([ir.SymbolRefAttr.get([name, name])]),
        [*arguments, *([] if tied is None else [tied])],
        [size for each in given for size in extents.dynamic(stored_shape(each))],
        extents.dynamic(shape),
        tied_operands=ir.ArrayAttr.get([tie]),
        loc=location_of(layers),
    ).results[0]


class _Executable:
    """An executable whose function takes ``operands``, ``sizes`` and the buffer that it writes."""

    def __init__(self, name: str, node: Node, parts: Sequence[Part], is_tied: bool) -> None:
        self.operands = list(dict.fromkeys(_bound_operands(parts)))
        self.sizes: list[Index] = []
        self._extents = Extents(cache(self._new_size))
        self._kernel = KernelWriter(self._load, self._extents)
        executable = flow.ExecutableOp(name, sym_visibility="private")
        with ir.InsertionPoint(executable.regions[0].blocks.append()):
            export = flow.ExecutableExportOp(name, name)
            inner = ir.Operation.create("builtin.module", regions=1)
            flow.ExecutableEndOp()
        with ir.InsertionPoint(inner.regions[0].blocks.append()):
            function = func.FuncOp(name, ([self._bound(e, "readonly") for e in self.operands], []))
        self._block = function.add_entry_block()
        with ir.InsertionPoint(self._block):
            self._store(
                node,
                self._tensors(node, parts, not is_tied),
                "readwrite" if is_tied else "writeonly",
            )
            func.ReturnOp([])
        kind = ir.FunctionType.get([each.type for each in self._block.arguments], [])
        function.attributes["function_type"] = ir.TypeAttr.get(kind)
        number_type = ir.IndexType.get()
        with ir.InsertionPoint(
            block := export.regions[0].blocks.append(*[number_type] * len(self.sizes))
        ):
            count = iree_tensor_ext.DispatchWorkgroupCountFromSliceOp.OPERATION_NAME
            flow.ReturnOp(
                ir.Operation.create(count, [number_type] * 3, list(block.arguments)).results
            )

    def _new_size(self, size: Index) -> ir.Value:
        self.sizes.append(size)
        argument = self._block.add_argument(ir.IndexType.get(), ir.Location.unknown())
        with ir.InsertionPoint.at_block_begin(self._block):
            return iree_tensor_ext.dispatch_workload_ordinal(argument, len(self.sizes) - 1)

    def _bound(self, node: Node, access: str) -> ir.Type:
        kind = self._extents.type(stored_shape(node), node.element)
        return ir.Type.parse(f"!iree_tensor_ext.dispatch.tensor<{access}:{kind}>")

    def _tensors(
        self, node: Node, parts: Sequence[Part], is_new: bool = True
    ) -> list[tuple[ir.Value, _Window]]:
        """Computes parts of one shape, and gives each with its window in the node."""
        loops = [var for var in variables(parts[0].node.shape) if extent_of(var) != 1]
        first, *others = _bodies(parts)
        if others and loops and all(isinstance(each, Element) for each in (first, *others)):
            first = _disguised(first, loops[0])
        values = self._kernel.tensors([first, *others], loops)
        if isinstance(node, Placed) and is_new and writes_margins(node, parts[0]):
            assert isinstance(node.background, Literal)
            shape, window = list(stored_shape(node)), _window(node, parts[0])
            empty = tensor.empty(shape, ir.Type.parse(node.element))
            filled = linalg.fill(number(node.background), outs=[empty])
            padded = tensor.insert_slice(values[0], filled, [], [], [], *window)
            return [(padded, ([0] * len(shape), shape, window[2]))]
        return [(value, _window(node, part)) for value, part in zip(values, parts, strict=True)]

    def _stage(self, stage: Stage) -> ir.Value:
        """The barrier marks it as a stage."""
        node = stage.source
        shape = list(stored_shape(node))
        value = tensor.empty(shape, ir.Type.parse(node.element))
        for part, window in (x for parts in part_groups(node) for x in self._tensors(node, parts)):
            is_whole = window[1] == shape
            value = part if is_whole else tensor.insert_slice(part, value, [], [], [], *window)
        value = ir.Operation.create("iree_codegen.fusion_barrier", [value.type], [value]).result
        if (wanted := list(stored_shape(stage))) == shape:
            return value
        flat = self._extents.type([node.size], node.element)
        value = tensor.CollapseShapeOp(flat, value, [list(range(len(shape)))]).result
        kind = self._extents.type(wanted, node.element)
        return tensor.ExpandShapeOp(kind, value, [list(range(len(wanted)))], [], wanted).result

    def _load(self, node: Node) -> ir.Value:
        if isinstance(node, Stage):
            return self._stage(node)
        extents, shape = self._extents, stored_shape(node)
        sizes = extents.dynamic(shape)
        binding = _shaped(self._block.arguments[self.operands.index(node)], sizes)
        window: Any = [], sizes, [], [0] * len(shape), extents.static(shape), [1] * len(shape)
        kind = extents.type(shape, node.element)
        return iree_tensor_ext.dispatch_tensor_load(kind, binding, sizes, *window)

    def _store(self, node: Node, pieces: Sequence[tuple[ir.Value, _Window]], access: str) -> None:
        extents, windows = self._extents, []
        for _, (offsets, sizes, strides) in pieces:
            dynamic: Any = extents.dynamic(offsets), extents.dynamic(sizes), []
            windows.append((*dynamic, extents.static(offsets), extents.static(sizes), strides))
        whole = extents.dynamic(stored_shape(node))
        argument = self._block.add_argument(self._bound(node, access), ir.Location.unknown())
        binding = _shaped(argument, whole)
        for (value, _), window in zip(pieces, windows, strict=True):
            iree_tensor_ext.dispatch_tensor_store(value, binding, whole, *window)


def _bodies(parts: Iterable[Part]) -> list[Expr]:
    return [part.node.body for part in parts if isinstance(part.node, Compute)]


def _disguised(read: Expr, loop: Var) -> Expr:
    """IREE bufferizes a dispatch of only copies, whose spec then doubles with each binding."""
    is_inside = Op("i1", "arith.cmpi", (index(loop), index(0)), "sge")
    return Op(read.element, "arith.select", (is_inside, read, zero(read.element)))


def _bound_operands(parts: Iterable[Part]) -> Iterator[Node]:
    for read in elements_in(_bodies(parts)):
        if isinstance(read.node, Stage):
            yield from _bound_operands(itertools.chain(*part_groups(read.node.source)))
        else:
            yield read.node


def _window(node: Node, part: Part) -> _Window:
    proper = [axis for axis, size in enumerate(node.shape) if size != 1]
    return (
        [part.offsets[axis] for axis in proper],
        [part.node.shape[axis] for axis in proper],
        [part.strides[axis] for axis in proper],
    )


def _shaped(binding: ir.Value, sizes: Sequence[ir.Value]) -> ir.Value:
    if not sizes:
        return binding
    return ir.Operation.create("flow.dispatch.tie_shape", [binding.type], [binding, *sizes]).result
