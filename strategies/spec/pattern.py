"""Patterns for ``transform.iree.match.cast_compatible_dag_from_root``.

That op compares a graph from one root upwards. It takes a value that a region captures as equal
only if it has already compared the value's producer, and it compares the producers of earlier
operands first. So the root is an *anchor*: an op without effects, added for the time of the match,
whose first operands are the captured values and whose last are all that the stores use.
A captured scalar of the prologue has no producer to compare, and a *stand-in* takes its place.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from iree.compiler import ir
from iree.compiler.dialects import preprocessing_transform, transform

from dispatch_ir.mlir.use_def import UseDefGraph, nested_ops
from strategies.script.transforms import value_handle

INERT = "builtin.unrealized_conversion_cast"
ANCHOR_MARK = "tuner.anchor"

_Copies = Mapping[ir.Value, ir.Value]


def captured_values(use_def: UseDefGraph) -> list[ir.Value]:
    """Lists what regions capture, each value after those that it depends on."""
    captured = {use.value for use in use_def.uses if use.is_capture}
    values = [*use_def.scalars, *use_def.bindings, *(r for op in use_def.ops for r in op.results)]
    return [value for value in values if value in captured]


def stood_in_scalars(use_def: UseDefGraph) -> list[ir.Value]:
    """Lists the scalars that need a stand-in."""
    return [value for value in captured_values(use_def) if value in use_def.scalars]


def anchored_values(use_def: UseDefGraph) -> list[ir.Value]:
    """Lists the operands of the anchor, other than those of the stores."""
    return [*captured_values(use_def), *use_def.bindings, *use_def.scalars]


def create_anchor(operands: Sequence[ir.Value]) -> None:
    """Creates the anchor, in a pattern or in the helper that puts it into a function."""
    ir.Operation.create(INERT, [ir.NoneType.get()], operands, {ANCHOR_MARK: ir.UnitAttr.get()})


def create_stand_in(use_def: UseDefGraph, scalar: ir.Value) -> ir.Value:
    """Creates an op without operands that stands for one scalar."""
    position = ir.IntegerAttr.get(ir.IndexType.get(), use_def.scalars.index(scalar))
    return ir.Operation.create(INERT, [scalar.type], [], {"tuner.scalar": position}).result


def match_graph(use_def: UseDefGraph, anchor: ir.Value) -> None:
    """Checks all that lies above the stores."""
    stood_in = stood_in_scalars(use_def)
    captures = captured_values(use_def)
    leaves = [value for value in (*use_def.bindings, *use_def.scalars) if value not in stood_in]
    with _pattern(anchor, leaves) as arguments:
        plain = dict(zip(leaves, arguments, strict=True))
        early = dict(plain)
        for scalar in stood_in:
            plain[scalar], early[scalar] = (create_stand_in(use_def, scalar) for _ in range(2))
        operands = {use.value for use in use_def.uses if not use.is_capture}
        for op in use_def.ops:
            if any(result in captures for result in op.results):
                early.update(_copy(op, plain, early))
            if any(result in operands for result in op.results):
                plain.update(_copy(op, plain, early))
        stored = [operand for store in use_def.stores for operand in store.operands]
        rest = [*anchored_values(use_def)[len(captures) :], *stored]
        create_anchor([*(early[value] for value in captures), *(plain[value] for value in rest)])


def match_store(store: ir.Operation, handle: ir.Value) -> None:
    """Checks a store itself, whatever its operands come from."""
    operands = list(dict.fromkeys(store.operands))
    with _pattern(handle, operands) as arguments:
        _copy(store, dict(zip(operands, arguments, strict=True)), {})


@contextmanager
def _pattern(root: ir.Value, leaves: Sequence[ir.Value]) -> Iterator[list[ir.Value]]:
    match = preprocessing_transform.MatchCastCompatibleDagFromRootOp(
        value_handle(), value_handle(), root
    )
    block = match.regions[0].blocks.append(*(leaf.type for leaf in leaves))
    with ir.InsertionPoint(block):
        yield list(block.arguments)
        transform.YieldOp([])


def _copy(op: ir.Operation, operands: _Copies, captures: _Copies) -> _Copies:
    """Clones an op onto copies of its operands and captures, and maps its results."""
    clone = op.clone().operation
    for user in nested_ops(clone):
        copies = operands if user == clone else captures
        for position, value in enumerate(list(user.operands)):
            if value in copies:
                user.operands[position] = copies[value]
    return dict(zip(op.results, clone.results, strict=True))
