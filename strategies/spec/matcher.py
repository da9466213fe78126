"""The sequence that tells whether a function is a given dispatch, in each form that it takes."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from iree.compiler import ir
from iree.compiler.dialects import preprocessing_transform, transform, util
from iree.compiler.dialects.transform import structured

from dispatch_ir.mlir.use_def import (
    CONSTANT,
    LOAD,
    STORE,
    UseDefGraph,
    is_scalar,
    nested_ops,
    producer,
)
from dispatch_ir.mlir.values import is_dynamic
from dispatch_ir.rules import require
from strategies.script import transforms
from strategies.script.handles import HandleBuilder
from strategies.script.transforms import (
    SymbolGroup,
    attempt,
    definer,
    expect_count,
    find,
    inline,
    merge,
    op_handle,
)
from strategies.spec import pattern

_ALWAYS_COUNTED = (LOAD, STORE, "tensor.extract", "linalg.generic")
_MOST_BUFFERS = 5
"""Each may lie at an offset or not, and so doubles the forms."""


def build_matcher(symbols: SymbolGroup, use_def: UseDefGraph) -> str:
    """Adds a sequence that yields the function it is given if that is this dispatch, else nothing.

    The function computes afterwards as it did before. The cheapest checks come first.

    Returns:
        The name of the sequence.
    """
    with symbols.sequence("match", results=1) as function:
        outer = transform.SequenceOp(transforms.PROPAGATE, [op_handle()], function)
        with ir.InsertionPoint(outer.body):
            handles = HandleBuilder(use_def, function)
            _check_types(use_def.bindings, handles)
            _check_op_count(use_def, function)
            for store in use_def.stores:
                pattern.match_store(store, handles.op(store))
            _check_leaves(use_def, handles, function)
            _check_result_positions(use_def, handles)
            _mark_unpacks_as_parsed(use_def, handles)
            with _anchored(symbols, use_def, handles, function) as anchor, attempt(function) as hit:
                pattern.match_graph(use_def, anchor)
            transform.YieldOp([hit])
        transform.YieldOp([outer.result])
    return symbols.name("match")


def _check_types(values: list[ir.Value], handles: HandleBuilder) -> None:
    for value in values:
        preprocessing_transform.MatchCastCompatibleTypesOp(handles.value(value), value.type)


def _check_op_count(use_def: UseDefGraph, function: ir.Value) -> None:
    """Rules out further stores, and scalars that are computed from tensors."""
    names = {op.name for op in use_def.ops if not any(map(is_scalar, op.results))}
    names = (names | set(_ALWAYS_COUNTED)) - {CONSTANT}
    count = sum(op.name in names for op in nested_ops(use_def.function))
    expect_count(find(function, *sorted(names)), count)


def _check_leaves(use_def: UseDefGraph, handles: HandleBuilder, function: ir.Value) -> None:
    """Checks that the anchor can be built, and that scalars are distinct and not constant."""
    inner = list(dict.fromkeys([*pattern.captured_values(use_def), *use_def.scalars]))
    if inner:
        _check_types(inner, handles)
        values = merge([handles.value(value) for value in inner], distinct=True)
        expect_count(values, len(inner))
        parents = transform.GetParentOp(op_handle(), definer(values)).result
        expect_count(merge([function, parents], distinct=True), 1)
    if use_def.scalars:
        sources = definer(merge([handles.value(scalar) for scalar in use_def.scalars]))
        expect_count(transform.SelectOp(op_handle(), sources, CONSTANT).result, 0)


def _check_result_positions(use_def: UseDefGraph, handles: HandleBuilder) -> None:
    """A pattern does not tell one result of an op from another of the same type."""
    for use in use_def.uses:
        types = [result.type for result in producer(use.value).results]
        if use.value not in use_def.scalars and types.count(use.value.type) > 1:
            actual = handles.operand(use)
            position = list(producer(use.value).results).index(use.value)
            expected = transform.GetResultOp(actual.type, definer(actual), [position]).result
            expect_count(merge([actual, expected], distinct=True), 1)


def _mark_unpacks_as_parsed(use_def: UseDefGraph, handles: HandleBuilder) -> None:
    """The parser gives an unpack, and so a pattern's, an idle attribute that a built one lacks."""
    for op in use_def.ops:
        if op.name == "linalg.unpack":
            segments = ir.DenseI32ArrayAttr.get([1, 1, len(op.operands) - 2, 0])
            transforms.annotate(handles.op(op), "operandSegmentSizes", segments)


@contextmanager
def _anchored(
    symbols: SymbolGroup, use_def: UseDefGraph, handles: HandleBuilder, function: ir.Value
) -> Iterator[ir.Value]:
    """Puts the anchor and the stand-ins into the function for the time of the block."""
    values = pattern.anchored_values(use_def)
    stored = [use for store in use_def.stores for use in use_def.uses if use.user == store]
    types = [value.type for value in (*values, *(use.value for use in stored))]
    with symbols.helper("anchor", types) as arguments:
        pattern.create_anchor(arguments)
        util.ReturnOp([])
    inputs = [*map(handles.value, values), *map(handles.operand, stored)]
    inline(symbols.name("anchor"), find(function, "func.return"), inputs=inputs)
    marked = {pattern.ANCHOR_MARK: ir.UnitAttr.get()}
    anchor = structured.MatchOp(op_handle(), function, op_attrs=marked).result
    scalars = pattern.stood_in_scalars(use_def)
    for position, scalar in enumerate(scalars):
        _stand_in(symbols, f"stand_in_{position}", use_def, scalar, handles.value(scalar))
    yield anchor
    for position, scalar in enumerate(scalars):
        stand_in = transform.GetOperandOp(transforms.value_handle(), anchor, [position]).result
        _restore(symbols, f"restore_{position}", scalar, handles.value(scalar), stand_in)
    transform.ApplyDeadCodeEliminationOp(function)


def _stand_in(
    symbols: SymbolGroup, role: str, use_def: UseDefGraph, scalar: ir.Value, handle: ir.Value
) -> None:
    with symbols.helper(role, [], [scalar.type]):
        util.ReturnOp([pattern.create_stand_in(use_def, scalar)])
    inline(symbols.name(role), definer(handle), replacing=[handle], after=True)


def _restore(
    symbols: SymbolGroup, role: str, scalar: ir.Value, handle: ir.Value, stand_in: ir.Value
) -> None:
    with symbols.helper(role, [scalar.type], [scalar.type]) as arguments:
        util.ReturnOp(arguments)
    inline(symbols.name(role), definer(handle), inputs=[handle], replacing=[stand_in], after=True)


def layouts(use_def: UseDefGraph) -> Iterator[None]:
    """Retypes the function in place, and pauses at each of its forms."""
    buffers = [binding for binding in use_def.bindings if isinstance(binding.type, ir.MemRefType)]
    require(len(buffers) <= _MOST_BUFFERS, "it copies between too many buffers to be matched")
    for shifts in itertools.product((False, True), repeat=len(buffers)):
        for buffer, shifted in zip(buffers, shifts, strict=True):
            _retype(buffer, _layout(None, _dense_strides(buffer.type.shape)) if shifted else None)
        yield


def _retype(view: ir.Value, layout: ir.Attribute | None) -> None:
    old = view.type
    view.set_type(ir.MemRefType.get(old.shape, old.element_type, layout, old.memory_space))
    for use in view.uses:
        user = use.owner.operation
        if user.name == "memref.assume_alignment":
            _retype(user.result, layout)
        elif user.name == "memref.subview":
            strides, _ = user.result.type.get_strides_and_offset()
            _retype(user.result, _layout(_offset(user.result), strides))


def _layout(offset: int | None, strides: list[int]) -> ir.Attribute:
    dynamic = ir.ShapedType.get_dynamic_stride_or_offset()
    return ir.StridedLayoutAttr.get(dynamic if offset is None else offset, strides)


def _dense_strides(shape: list[int]) -> list[int]:
    dense = ir.MemRefType.get(shape, ir.IndexType.get())
    return list(dense.get_strides_and_offset()[0])


def _offset(subview: ir.Value) -> int | None:
    """Gives the offset at which a subview starts, if it is static."""
    op = producer(subview)
    strides, base = op.operands[0].type.get_strides_and_offset()
    steps = zip(op.attributes["static_offsets"], strides, strict=True)
    terms = [(base, 1), *((offset, stride) for offset, stride in steps if offset != 0)]
    if any(is_dynamic(factor) for term in terms for factor in term):
        return None
    return int(sum(offset * stride for offset, stride in terms))
