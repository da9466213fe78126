"""The sequence that tells whether a function is a given dispatch."""

from collections.abc import Iterator
from contextlib import contextmanager

from iree.compiler import ir
from iree.compiler.dialects import preprocessing_transform, transform, util
from iree.compiler.dialects.transform import structured

from strategies import transforms
from strategies.anatomy import CONSTANT, LOAD, STORE, Anatomy, is_scalar, nested_ops, producer
from strategies.locator import Locator
from strategies.matching import pattern
from strategies.section import Section
from strategies.transforms import attempt, definer, expect_count, find, inline, merge, op_handle

_ALWAYS_COUNTED = (LOAD, STORE, "tensor.extract", "linalg.generic")


def build_matcher(section: Section, anatomy: Anatomy) -> str:
    """Adds a sequence that yields the function it is given if that is this dispatch, else nothing.

    The function computes afterwards as it did before. The cheapest checks come first.

    Returns:
        The name of the sequence.
    """
    with section.sequence("match", results=1) as function:
        outer = transform.SequenceOp(transforms.PROPAGATE, [op_handle()], function)
        with ir.InsertionPoint(outer.body):
            locator = Locator(anatomy, function)
            _check_types(anatomy.bindings, locator)
            _check_op_count(anatomy, function)
            for store in anatomy.stores:
                pattern.match_store(store, locator.op(store))
            _check_leaves(anatomy, locator, function)
            _check_result_positions(anatomy, locator)
            _mark_unpacks_as_parsed(anatomy, locator)
            with _anchored(section, anatomy, locator, function) as anchor, attempt(function) as hit:
                pattern.match_graph(anatomy, anchor)
            transform.YieldOp([hit])
        transform.YieldOp([outer.result])
    return section.name("match")


def _check_types(values: list[ir.Value], locator: Locator) -> None:
    for value in values:
        preprocessing_transform.MatchCastCompatibleTypesOp(locator.value(value), value.type)


def _check_op_count(anatomy: Anatomy, function: ir.Value) -> None:
    """Rules out further stores, and scalars that are computed from tensors."""
    names = {op.name for op in anatomy.ops if not any(map(is_scalar, op.results))}
    names = (names | set(_ALWAYS_COUNTED)) - {CONSTANT}
    count = sum(op.name in names for op in nested_ops(anatomy.function))
    expect_count(find(function, *sorted(names)), count)


def _check_leaves(anatomy: Anatomy, locator: Locator, function: ir.Value) -> None:
    """Checks that the anchor can be built, and that scalars are distinct and not constant."""
    inner = list(dict.fromkeys([*pattern.captured_values(anatomy), *anatomy.scalars]))
    if inner:
        _check_types(inner, locator)
        values = merge([locator.value(value) for value in inner], distinct=True)
        expect_count(values, len(inner))
        parents = transform.GetParentOp(op_handle(), definer(values)).result
        expect_count(merge([function, parents], distinct=True), 1)
    if anatomy.scalars:
        sources = definer(merge([locator.value(scalar) for scalar in anatomy.scalars]))
        expect_count(transform.SelectOp(op_handle(), sources, CONSTANT).result, 0)


def _check_result_positions(anatomy: Anatomy, locator: Locator) -> None:
    """A pattern does not tell one result of an op from another of the same type."""
    for use in anatomy.uses:
        types = [result.type for result in producer(use.value).results]
        if use.value not in anatomy.scalars and types.count(use.value.type) > 1:
            actual = locator.operand(use)
            position = list(producer(use.value).results).index(use.value)
            expected = transform.GetResultOp(actual.type, definer(actual), [position]).result
            expect_count(merge([actual, expected], distinct=True), 1)


def _mark_unpacks_as_parsed(anatomy: Anatomy, locator: Locator) -> None:
    """The parser gives an unpack, and so a pattern's, an idle attribute that a built one lacks."""
    for op in anatomy.ops:
        if op.name == "linalg.unpack":
            segments = ir.DenseI32ArrayAttr.get([1, 1, len(op.operands) - 2, 0])
            transforms.annotate(locator.op(op), "operandSegmentSizes", segments)


@contextmanager
def _anchored(
    section: Section, anatomy: Anatomy, locator: Locator, function: ir.Value
) -> Iterator[ir.Value]:
    """Puts the anchor and the stand-ins into the function for the time of the block."""
    values = pattern.anchored_values(anatomy)
    stored = [use for store in anatomy.stores for use in anatomy.uses if use.user == store]
    types = [value.type for value in (*values, *(use.value for use in stored))]
    with section.helper("anchor", types) as arguments:
        pattern.create_anchor(arguments)
        util.ReturnOp([])
    inputs = [*map(locator.value, values), *map(locator.operand, stored)]
    inline(section.name("anchor"), find(function, "func.return"), inputs=inputs)
    marked = {pattern.ANCHOR_MARK: ir.UnitAttr.get()}
    anchor = structured.MatchOp(op_handle(), function, op_attrs=marked).result
    scalars = pattern.stood_in_scalars(anatomy)
    for position, scalar in enumerate(scalars):
        _stand_in(section, f"stand_in_{position}", anatomy, scalar, locator.value(scalar))
    yield anchor
    for position, scalar in enumerate(scalars):
        stand_in = transform.GetOperandOp(transforms.value_handle(), anchor, [position]).result
        _restore(section, f"restore_{position}", scalar, locator.value(scalar), stand_in)
    transform.ApplyDeadCodeEliminationOp(function)


def _stand_in(
    section: Section, role: str, anatomy: Anatomy, scalar: ir.Value, handle: ir.Value
) -> None:
    with section.helper(role, [], [scalar.type]):
        util.ReturnOp([pattern.create_stand_in(anatomy, scalar)])
    inline(section.name(role), definer(handle), replacing=[handle], after=True)


def _restore(
    section: Section, role: str, scalar: ir.Value, handle: ir.Value, stand_in: ir.Value
) -> None:
    with section.helper(role, [scalar.type], [scalar.type]) as arguments:
        util.ReturnOp(arguments)
    inline(section.name(role), definer(handle), inputs=[handle], replacing=[stand_in], after=True)
