"""Writes one dispatch: an executable of one function, and its call."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import flow, func, iree_tensor_ext

from dispatch_ir.loop_nest.index import Index
from dispatch_ir.mlir.locations import location_of
from rewrites.ir.nodes import Compute, Node, Part, elements_in, variables
from rewrites.ir.sizes import extent_of
from rewrites.mlir.extents import Extents
from rewrites.mlir.kernels import KernelWriter, stored_shape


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
        bodies = [part.node.body for part in parts if isinstance(part.node, Compute)]
        self.operands = list(dict.fromkeys(element.node for element in elements_in(bodies)))
        self.sizes: list[Index] = []
        self._extents = Extents(cache(self._new_size))
        executable = flow.ExecutableOp(name, sym_visibility="private")
        with ir.InsertionPoint(executable.regions[0].blocks.append()):
            export = flow.ExecutableExportOp(name, name)
            inner = ir.Operation.create("builtin.module", regions=1)
            flow.ExecutableEndOp()
        with ir.InsertionPoint(inner.regions[0].blocks.append()):
            function = func.FuncOp(name, ([self._bound(e, "readonly") for e in self.operands], []))
        self._block = function.add_entry_block()
        with ir.InsertionPoint(self._block):
            loops = [var for var in variables(parts[0].node.shape) if extent_of(var) != 1]
            tensors = KernelWriter(self._load, self._extents).tensors(bodies, loops)
            self._store(node, parts, tensors, "readwrite" if is_tied else "writeonly")
            func.ReturnOp([])
        kind = ir.FunctionType.get([each.type for each in self._block.arguments], [])
        function.attributes["function_type"] = ir.TypeAttr.get(kind)
        index = ir.IndexType.get()
        with ir.InsertionPoint(
            block := export.regions[0].blocks.append(*[index] * len(self.sizes))
        ):
            count = iree_tensor_ext.DispatchWorkgroupCountFromSliceOp.OPERATION_NAME
            flow.ReturnOp(ir.Operation.create(count, [index] * 3, list(block.arguments)).results)

    def _new_size(self, size: Index) -> ir.Value:
        self.sizes.append(size)
        argument = self._block.add_argument(ir.IndexType.get(), ir.Location.unknown())
        with ir.InsertionPoint.at_block_begin(self._block):
            return iree_tensor_ext.dispatch_workload_ordinal(argument, len(self.sizes) - 1)

    def _bound(self, node: Node, access: str) -> ir.Type:
        kind = self._extents.type(stored_shape(node), node.element)
        return ir.Type.parse(f"!iree_tensor_ext.dispatch.tensor<{access}:{kind}>")

    def _load(self, node: Node) -> ir.Value:
        extents, shape = self._extents, stored_shape(node)
        sizes = extents.dynamic(shape)
        binding = _shaped(self._block.arguments[self.operands.index(node)], sizes)
        window: Any = [], sizes, [], [0] * len(shape), extents.static(shape), [1] * len(shape)
        kind = extents.type(shape, node.element)
        return iree_tensor_ext.dispatch_tensor_load(kind, binding, sizes, *window)

    def _store(
        self, node: Node, parts: Sequence[Part], tensors: Sequence[ir.Value], access: str
    ) -> None:
        extents, windows = self._extents, []
        for part in parts:
            offsets, sizes, strides = (
                [n for n, size in zip(side, node.shape, strict=True) if size != 1]
                for side in (part.offsets, part.node.shape, part.strides)
            )
            dynamic: Any = extents.dynamic(offsets), extents.dynamic(sizes), []
            windows.append((*dynamic, extents.static(offsets), extents.static(sizes), strides))
        whole = extents.dynamic(stored_shape(node))
        argument = self._block.add_argument(self._bound(node, access), ir.Location.unknown())
        binding = _shaped(argument, whole)
        for value, window in zip(tensors, windows, strict=True):
            iree_tensor_ext.dispatch_tensor_store(value, binding, whole, *window)


def _shaped(binding: ir.Value, sizes: Sequence[ir.Value]) -> ir.Value:
    if not sizes:
        return binding
    return ir.Operation.create("flow.dispatch.tie_shape", [binding.type], [binding, *sizes]).result
