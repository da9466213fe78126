"""Replaces what a dispatch computes by a kernel that works on its buffers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import arith, iree_tensor_ext, memref, tensor, transform, util
from iree.compiler.dialects.transform import structured

from dispatch_ir.elements import byte_size
from dispatch_ir.mlir.bindings import bound_type
from dispatch_ir.mlir.use_def import STORE, UseDefGraph, dynamic_sizes
from dispatch_ir.mlir.values import is_complex, is_dynamic
from dispatch_ir.problem import RefusedError
from strategies.script.handles import HandleBuilder
from strategies.script.pointers import memref_at, pointer_type
from strategies.script.transforms import SymbolGroup, find, inline, op_handle

KERNEL_PASSES = ",".join(
    (
        "iree-codegen-erase-hal-descriptor-type-from-memref",
        "iree-codegen-iree-comprehensive-bufferize",
        "iree-codegen-inject-assume-alignment",
        "iree-codegen-canonicalize",
        "cse",
        "iree-codegen-canonicalize",
        "iree-codegen-cleanup-buffer-alloc-view",
    )
)
"""Turns the accesses to the bindings into memrefs, and leaves the kernel as it was written."""


@dataclass(frozen=True)
class Kernel:
    """What the body of a kernel starts from.

    Attributes:
        buffers: For each binding, a memref of one dimension and unit stride over all its elements.
            A complex number is two floats there.
        scalars: The value of each ``Symbol``.
    """

    buffers: list[ir.Value]
    scalars: list[ir.Value]


@contextmanager
def inject(symbols: SymbolGroup, use_def: UseDefGraph, function: ir.Value) -> Iterator[Kernel]:
    """Builds a kernel in the block, and then the transform ops that swap it in."""
    leaves = [*use_def.bindings, *use_def.scalars]
    with symbols.helper("kernel", [leaf.type for leaf in leaves]) as arguments:
        copies = dict(zip(leaves, arguments, strict=True))
        buffers = [
            _flatten(copies[binding], [_copy_of(size, copies) for size in dynamic_sizes(binding)])
            for binding in use_def.bindings
        ]
        yield Kernel(buffers, [copies[scalar] for scalar in use_def.scalars])
        util.ReturnOp([])
    handles = HandleBuilder(use_def, function)
    inputs = [handles.value(leaf) for leaf in leaves]
    _disarm_stores(symbols, use_def, handles)
    inline(symbols.name("kernel"), find(function, "func.return"), inputs=inputs)
    with ir.InsertionPoint(transform.ApplyPatternsOp(function).patterns):
        transform.ApplyCanonicalizationPatternsOp()


def _copy_of(size: ir.Value, copies: dict[ir.Value, ir.Value]) -> ir.Value:
    """A size that is no argument is a constant."""
    return copies[size] if size in copies else size.owner.clone().result


def _flatten(binding: ir.Value, sizes: list[ir.Value]) -> ir.Value:
    bound = bound_type(binding)
    dynamic = ir.ShapedType.get_dynamic_size()
    length = dynamic if sizes else math.prod(bound.shape)
    if isinstance(bound, ir.MemRefType):
        # Without an op in between, each access would divide its index into the binding's axes.
        return memref.assume_alignment(_flatten_memref(binding, length), 1)
    zeros, ones = [0] * bound.rank, [1] * bound.rank
    whole = iree_tensor_ext.DispatchTensorLoadOp(
        bound, binding, sizes, [], sizes, [], zeros, bound.shape, ones
    ).result
    vector = ir.RankedTensorType.get([length], bound.element_type)
    if bound.rank == 0:
        whole = tensor.ExpandShapeOp(vector, whole, ir.ArrayAttr.get([]), [], [1]).result
    elif bound.rank > 1:
        whole = tensor.CollapseShapeOp(vector, whole, [list(range(bound.rank))]).result
    # A buffer that is declared read-only is never a copy.
    flat = ir.MemRefType.get([length], bound.element_type, ir.StridedLayoutAttr.get(dynamic, [1]))
    in_place = {"read_only": ir.UnitAttr.get()}
    buffer = ir.Operation.create("bufferization.to_buffer", [flat], [whole], in_place).result
    # Without an op in between, a load from it would become a tensor op that ignores all stores.
    buffer = memref.assume_alignment(buffer, 1)
    return _as_floats(buffer) if is_complex(flat) else buffer


def _as_floats(numbers: ir.Value) -> ir.Value:
    """Views complex numbers as twice as many floats, for which ``memref`` has no op."""
    part, index, i64 = (
        numbers.type.element_type.element_type,
        ir.IndexType.get(),
        ir.IntegerType.get_signless(64),
    )
    _, offset, size, _ = memref.ExtractStridedMetadataOp(numbers).results
    skipped = arith.muli(offset, arith.constant(index, 2 * byte_size(str(part))))
    start = arith.addi(memref.extract_aligned_pointer_as_index(numbers), skipped)
    pointer = ir.Operation.create("llvm.inttoptr", [pointer_type()], [arith.index_cast(i64, start)])
    count = arith.index_cast(i64, arith.addi(size, size))
    return memref_at(
        pointer.result, count, ir.MemRefType.get([ir.ShapedType.get_dynamic_size()], part)
    )


def _flatten_memref(binding: ir.Value, length: int) -> ir.Value:
    """A ``reinterpret_cast`` will not do: IREE would add the subspan's offset a second time."""
    bound = binding.type
    if bound.rank == 1:
        return binding
    _, offset = bound.get_strides_and_offset()
    layout = ir.StridedLayoutAttr.get(offset, [1]) if offset else None
    flat = ir.MemRefType.get([length], bound.element_type, layout, bound.memory_space)
    if bound.rank == 0:
        return memref.ExpandShapeOp(flat, binding, ir.ArrayAttr.get([]), [], [1]).result
    axes, dynamic = [list(range(bound.rank))], ir.ShapedType.get_dynamic_size()
    if not offset or [1, *(size for size in bound.shape[1:] if size != 1)][-1] != dynamic:
        return memref.CollapseShapeOp(flat, binding, axes).result
    # MLIR forgets the stride of a dynamic last axis, since its size may be 1.
    unknown = ir.StridedLayoutAttr.get(offset, [dynamic])
    strided = ir.MemRefType.get([length], bound.element_type, unknown, bound.memory_space)
    return memref.cast(flat, memref.CollapseShapeOp(strided, binding, axes).result)


def _disarm_stores(symbols: SymbolGroup, use_def: UseDefGraph, handles: HandleBuilder) -> None:
    """Makes each store write nothing new, so that it folds away with all that it depends on."""
    written = [store.operands[0 if store.name == STORE else -1] for store in use_def.stores]
    if len(set(written)) < len(written):
        raise RefusedError("one value is stored twice")
    edges = [[use for use in use_def.uses if use.user == store] for store in use_def.stores]
    operands = [[handles.operand(use) for use in uses] for uses in edges]
    places = [handles.op(_first_user(use_def, store)) for store in use_def.stores]
    for position, store in enumerate(use_def.stores):
        disarm = _store_back if store.name == STORE else _copy_to_scratch
        disarm(symbols, f"disarm_{position}", store, places[position], operands[position])


def _first_user(use_def: UseDefGraph, store: ir.Operation) -> ir.Operation:
    """Finds the op in front of which a stand-in for the stored value has to go."""
    if store.name != STORE:
        return store
    users = {use.owner for use in use_def.uses if use.value == store.operands[0]}
    return next(op.operation for op in store.block.operations if op.operation in users)


def _store_back(
    symbols: SymbolGroup, role: str, store: ir.Operation, at: ir.Value, operands: Sequence[ir.Value]
) -> None:
    stored, *place = (operand.type for operand in store.operands)
    with symbols.helper(role, place, [stored]) as arguments:
        attributes = {name: store.attributes[name] for name in store.attributes}
        _, *segments = attributes["operandSegmentSizes"]
        attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get(segments)
        load = iree_tensor_ext.DispatchTensorLoadOp.OPERATION_NAME
        util.ReturnOp([ir.Operation.create(load, [stored], arguments, attributes).result])
    inline(symbols.name(role), at, inputs=operands[1:], replacing=operands[:1])


def _copy_to_scratch(
    symbols: SymbolGroup, role: str, copy: ir.Operation, at: ir.Value, operands: Sequence[ir.Value]
) -> None:
    view = copy.operands[-1].type
    with symbols.helper(role, [], [view]):
        one = arith.constant(ir.IndexType.get(), 1)
        strides, offset = view.get_strides_and_offset()
        is_strided = isinstance(view.layout, ir.StridedLayoutAttr)
        dynamic = sum(map(is_dynamic, [*strides, offset])) if is_strided else 0
        scratch = memref.AllocaOp(view, [one] * sum(map(is_dynamic, view.shape)), [one] * dynamic)
        util.ReturnOp([scratch.result])
    inline(symbols.name(role), at, replacing=operands[-1:])
    structured.ConvertToLoopsOp(op_handle(), at)
