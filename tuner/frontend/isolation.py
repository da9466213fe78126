"""Builds a program, at the ``flow`` phase, that holds one dispatch and calls it once."""

from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import arith, flow, hal, iree_tensor_ext, stream, util

from dispatch_ir.graph import Binding, Dispatch, Load, Shape, Symbol, Window
from dispatch_ir.mlir.bindings import bound_type
from dispatch_ir.mlir.use_def import UseDefGraph, producer
from dispatch_ir.mlir.values import is_complex
from tuner.frontend.modules import bytecode_of, symbol_name

_EXECUTABLE = "isolated"
_AFFINITY = "stream.affinity.default"


def isolate(view: ir.Module, function: ir.OpView, dispatch: Dispatch, groups: int = 0) -> bytes:
    """Copies a function out of a program's spec view, under the ``@main`` that ``Task`` describes.

    Each binding gets a buffer of its own, and each scalar becomes an argument.

    Args:
        groups: The workgroups of a function that has its own loops.
    """
    with view.context, ir.Location.unknown():
        module = ir.Module.create()
        module.operation.attributes[_AFFINITY] = view.operation.attributes[_AFFINITY]
        with ir.InsertionPoint(module.body):
            next(filter(_is_device, view.body)).operation.clone()
            _build_executable(function, dispatch, groups)
            _build_main(symbol_name(function), dispatch)
    return bytecode_of(module)


def _is_device(op: ir.OpView) -> bool:
    return isinstance(op, util.GlobalOp) and str(op.type_.value) == "!hal.device"


def _build_executable(function: ir.OpView, dispatch: Dispatch, groups: int) -> None:
    name, index = symbol_name(function), ir.IndexType.get()
    executable = stream.ExecutableOp(_EXECUTABLE, sym_visibility="private")
    with ir.InsertionPoint(executable.regions[0].blocks.append()):
        export = stream.ExecutableExportOp(name, name)
        count = export.regions[0].blocks.append(*[index] * dispatch.scalars.count("index"))
        with ir.InsertionPoint(count):
            grid = [arith.constant(index, size) for size in (groups, 1, 1) if groups]
            derived = iree_tensor_ext.DispatchWorkgroupCountFromSliceOp.OPERATION_NAME
            stream.ReturnOp(
                grid or ir.Operation.create(derived, [index] * 3, list(count.arguments)).results
            )
        inner = ir.Operation.create("builtin.module", regions=1)
        with ir.InsertionPoint(inner.regions[0].blocks.append()):
            copy = function.operation.clone()
        _rebind(copy, dispatch)
        stream.ExecutableEndOp()


def _rebind(function: ir.OpView, dispatch: Dispatch) -> None:
    """Replaces a function's prologue and subspans by arguments."""
    use_def = UseDefGraph(function)
    block = function.regions[0].blocks[0]
    *old_ops, _ = block
    buffers, arguments = _add_arguments(function, dispatch)
    with ir.InsertionPoint.at_block_begin(block):
        ordinals = iter(range(len(arguments)))
        scalars = [
            iree_tensor_ext.dispatch_workload_ordinal(each, next(ordinals))
            if isinstance(each.type, ir.IndexType)
            else each
            for each in arguments
        ]
        zero = arith.constant(ir.IndexType.get(), 0)
        subspans = [
            stream.binding_subspan(
                _bound_type(each, old), buffer, zero, _values(each.shape, scalars)
            )
            for each, old, buffer in zip(dispatch.bindings, use_def.bindings, buffers, strict=True)
        ]
    if any(isinstance(binding.type, ir.MemRefType) for binding in use_def.bindings):
        with ir.InsertionPoint.at_block_terminator(block):
            _build_copies(dispatch, subspans, scalars)
        kept = set()
    else:
        for old, new in zip(use_def.bindings + use_def.scalars, subspans + scalars, strict=True):
            old.replace_all_uses_with(new)
        kept = set(use_def.ops) - {producer(binding) for binding in use_def.bindings}
    for op in reversed(old_ops):
        if op.operation not in kept:
            op.erase()


def _add_arguments(
    function: ir.OpView, dispatch: Dispatch
) -> tuple[list[ir.Value], list[ir.Value]]:
    """Adds arguments in a dispatch's order: buffers that are read, scalars, and other buffers."""
    block = function.regions[0].blocks[0]

    def add(kind: str) -> ir.Value:
        return block.add_argument(ir.Type.parse(kind), ir.Location.unknown())

    read = {i: add("!stream.binding") for i, each in enumerate(dispatch.bindings) if _is_read(each)}
    scalars = [add(element) for element in dispatch.scalars]
    buffers = [read.get(i) or add("!stream.binding") for i in range(len(dispatch.bindings))]
    kind = ir.FunctionType.get([each.type for each in block.arguments], [])
    function.attributes["function_type"] = ir.TypeAttr.get(kind)
    return buffers, scalars


def _build_copies(dispatch: Dispatch, subspans: list[ir.Value], scalars: list[ir.Value]) -> None:
    """Turns a dispatch that only copies, which a spec sees on memrefs, back into tensor ops."""

    def access(binding: int, window: Window) -> list[object]:
        dims = _values(dispatch.bindings[binding].shape, scalars)
        boxes = (window.offsets, window.sizes, window.strides)
        dynamic = [_values(each, scalars) for each in boxes]
        return [subspans[binding], dims, *dynamic, *map(_static, boxes)]

    for store in dispatch.stores:
        load = store.tensor
        assert isinstance(load, Load)
        kind = _tensor_type(load.shape, load.element)
        value = iree_tensor_ext.dispatch_tensor_load(kind, *access(load.binding, load.window))
        iree_tensor_ext.dispatch_tensor_store(value, *access(store.binding, store.window))


def _build_main(name: str, dispatch: Dispatch) -> None:
    view = ir.Type.parse("!hal.buffer_view")
    read = [each for each in dispatch.bindings if _is_read(each)]
    written = [each for each in dispatch.bindings if each.access != "readonly"]
    numbers = [ir.Type.parse(element.replace("index", "i64")) for element in dispatch.scalars]
    kind = ir.FunctionType.get([view] * len(read) + numbers, [view] * len(written))
    main = util.FuncOp("main", ir.TypeAttr.get(kind))
    main.attributes["iree.reflection"] = _reflection(read)
    block = main.regions[0].blocks.append(*kind.inputs)
    with ir.InsertionPoint(block):
        scalars = [
            arith.index_cast(ir.IndexType.get(), value) if element == "index" else value
            for element, value in zip(dispatch.scalars, block.arguments[len(read) :], strict=True)
        ]
        tensors = []
        for each, argument in zip(read, block.arguments, strict=False):
            tensor, dims = _tensor_type(each.shape, each.element), _values(each.shape, scalars)
            consume = each.access == "readwrite"
            tensors.append(hal.tensor_import(tensor, argument, tensor, dims, consume=consume))
        results = _build_call(name, read, written, tensors, scalars)
        util.ReturnOp(
            [
                hal.tensor_export(view, result, result.type, _values(each.shape, scalars))
                for each, result in zip(written, results, strict=True)
            ]
        )


def _reflection(read: Sequence[Binding]) -> ir.Attribute:
    """Declares the tensors as IREE's own entry points do, which tells a caller how to pack them."""
    types = (_tensor_type(each.shape, each.element) for each in read)
    inputs = ", ".join(f"%input{position}: {kind}" for position, kind in enumerate(types))
    return ir.DictAttr.get({"iree.abi.declaration": ir.StringAttr.get(f"func @main({inputs})")})


def _build_call(
    name: str,
    read: Sequence[Binding],
    written: Sequence[Binding],
    tensors: list[ir.Value],
    scalars: list[ir.Value],
) -> Sequence[ir.Value]:
    updated = (position for position, each in enumerate(read) if each.access == "readwrite")
    ties = [next(updated) if _is_read(each) else -1 for each in written]
    call = flow.DispatchOp(
        [_tensor_type(each.shape, each.element) for each in written],
        [each for each in scalars if isinstance(each.type, ir.IndexType)],
        ir.ArrayAttr.get([ir.SymbolRefAttr.get([_EXECUTABLE, name])]),
        tensors + scalars,
        [dim for each in read for dim in _values(each.shape, scalars)],
        [dim for each in written for dim in _values(each.shape, scalars)],
        tied_operands=ir.ArrayAttr.get([ir.IntegerAttr.get(ir.IndexType.get(), t) for t in ties]),
    )
    return list(call.results)


def _is_read(binding: Binding) -> bool:
    return binding.access != "writeonly"


def _values(shape: Shape, scalars: Sequence[ir.Value]) -> list[ir.Value]:
    return [scalars[size.position] for size in shape if isinstance(size, Symbol)]


def _static(shape: Shape) -> list[int]:
    dynamic = ir.ShapedType.get_dynamic_size()
    return [dynamic if isinstance(size, Symbol) else size for size in shape]


def _tensor_type(shape: Shape, element: str) -> ir.Type:
    return ir.RankedTensorType.get(_static(shape), ir.Type.parse(element))


def _bound_type(binding: Binding, old: ir.Value) -> ir.Type:
    tensor = _tensor_type(binding.shape, binding.element)
    if is_complex(bound := bound_type(old)):
        tensor = _tensor_type(binding.shape[:-1], str(bound.element_type))
    return ir.Type.parse(f"!iree_tensor_ext.dispatch.tensor<{binding.access}:{tensor}>")
