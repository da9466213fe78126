"""Replaces what a dispatch computes by a kernel that works on its buffers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import arith, iree_tensor_ext, memref, tensor, transform, util
from iree.compiler.dialects.transform import structured

from search_spaces.space import RefusedError
from strategies.anatomy import STORE, Anatomy, dynamic_sizes
from strategies.locator import Locator
from strategies.reading.bindings import bound_type
from strategies.reading.values import is_dynamic
from strategies.section import Section
from strategies.transforms import find, inline, op_handle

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
        scalars: The value of each ``Symbol``.
    """

    buffers: list[ir.Value]
    scalars: list[ir.Value]


@contextmanager
def inject(section: Section, anatomy: Anatomy, function: ir.Value) -> Iterator[Kernel]:
    """Builds a kernel in the block, and then the transform ops that swap it in."""
    leaves = [*anatomy.bindings, *anatomy.scalars]
    with section.helper("kernel", [leaf.type for leaf in leaves]) as arguments:
        copies = dict(zip(leaves, arguments, strict=True))
        buffers = [
            _flatten(copies[binding], [_copy_of(size, copies) for size in dynamic_sizes(binding)])
            for binding in anatomy.bindings
        ]
        yield Kernel(buffers, [copies[scalar] for scalar in anatomy.scalars])
        util.ReturnOp([])
    locator = Locator(anatomy, function)
    inputs = [locator.value(leaf) for leaf in leaves]
    _disarm_stores(section, anatomy, locator)
    inline(section.name("kernel"), find(function, "func.return"), inputs=inputs)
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
        return _flatten_memref(binding, length)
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
    return memref.assume_alignment(buffer, 1)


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
    return memref.CollapseShapeOp(flat, binding, [list(range(bound.rank))]).result


def _disarm_stores(section: Section, anatomy: Anatomy, locator: Locator) -> None:
    """Makes each store write nothing new, so that it folds away with all that it depends on."""
    written = [store.operands[0 if store.name == STORE else -1] for store in anatomy.stores]
    if len(set(written)) < len(written):
        raise RefusedError("one value is stored twice")
    edges = [[use for use in anatomy.uses if use.user == store] for store in anatomy.stores]
    handles = [[locator.operand(use) for use in uses] for uses in edges]
    places = [locator.op(_first_user(anatomy, store)) for store in anatomy.stores]
    for position, store in enumerate(anatomy.stores):
        disarm = _store_back if store.name == STORE else _copy_to_scratch
        disarm(section, f"disarm_{position}", store, places[position], handles[position])


def _first_user(anatomy: Anatomy, store: ir.Operation) -> ir.Operation:
    """Finds the op in front of which a stand-in for the stored value has to go."""
    if store.name != STORE:
        return store
    users = {use.owner for use in anatomy.uses if use.value == store.operands[0]}
    return next(op.operation for op in store.block.operations if op.operation in users)


def _store_back(
    section: Section, role: str, store: ir.Operation, at: ir.Value, operands: Sequence[ir.Value]
) -> None:
    stored, *place = (operand.type for operand in store.operands)
    with section.helper(role, place, [stored]) as arguments:
        attributes = {name: store.attributes[name] for name in store.attributes}
        _, *segments = attributes["operandSegmentSizes"]
        attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get(segments)
        load = iree_tensor_ext.DispatchTensorLoadOp.OPERATION_NAME
        util.ReturnOp([ir.Operation.create(load, [stored], arguments, attributes).result])
    inline(section.name(role), at, inputs=operands[1:], replacing=operands[:1])


def _copy_to_scratch(
    section: Section, role: str, copy: ir.Operation, at: ir.Value, operands: Sequence[ir.Value]
) -> None:
    view = copy.operands[-1].type
    with section.helper(role, [], [view]):
        one = arith.constant(ir.IndexType.get(), 1)
        strides, offset = view.get_strides_and_offset()
        is_strided = isinstance(view.layout, ir.StridedLayoutAttr)
        symbols = sum(map(is_dynamic, [*strides, offset])) if is_strided else 0
        scratch = memref.AllocaOp(view, [one] * sum(map(is_dynamic, view.shape)), [one] * symbols)
        util.ReturnOp([scratch.result])
    inline(section.name(role), at, replacing=operands[-1:])
    structured.ConvertToLoopsOp(op_handle(), at)
