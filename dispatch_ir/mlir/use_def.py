"""The part of a dispatch function that is the same in every program.

A function opens with a prologue that unpacks push constants and buffer offsets, and that differs
from one program to the next. What follows is a graph from bindings and scalars to stores.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import linalg

SUBSPAN = "hal.interface.binding.subspan"
LOAD = "iree_tensor_ext.dispatch.tensor.load"
STORE = "iree_tensor_ext.dispatch.tensor.store"
CONSTANT = "arith.constant"
RELAYOUTS = (
    "tensor.pad",
    "linalg.pack",
    "linalg.unpack",
    "iree_linalg_ext.map_load",
    "iree_linalg_ext.map_store",
)


@dataclass(frozen=True)
class Use:
    """Operand ``position`` of ``user``, which is the top-level op ``owner`` or lies inside it."""

    owner: ir.Operation
    user: ir.Operation
    position: int

    @property
    def value(self) -> ir.Value:
        """The operand itself."""
        return self.user.operands[self.position]

    @property
    def is_capture(self) -> bool:
        """Whether a region reaches out for the value."""
        return bool(self.user != self.owner)


class UseDefGraph:
    """The graph of one function.

    Attributes:
        stores: The ops that write a binding, in the function's order.
        uses: Every edge, depth first from the stores. The order depends on structure alone.
        ops: The ops of the graph, stores and constants too, in the function's order.
        bindings: The subspans that the graph reaches, in the function's order.
        scalars: The values that it takes from the prologue, in the order of ``uses``.
    """

    def __init__(self, function: ir.OpView) -> None:
        self.function = function.operation
        *body, _ = (op.operation for op in self.function.regions[0].blocks[0])
        self._prologue = _prologue(body)
        self._reached: set[ir.Operation] = set()
        self.stores = [op for op in body if len(op.results) == 0]
        self.uses: list[Use] = []
        for store in self.stores:
            self._visit(store)
        reached = [op for op in body if op in self._reached]
        self.ops = [op for op in reached if op.name != SUBSPAN]
        self.bindings: list[ir.Value] = [op.result for op in reached if op.name == SUBSPAN]
        values = dict.fromkeys(use.value for use in self.uses)
        self.scalars: list[ir.Value] = [v for v in values if producer(v) in self._prologue]

    @property
    def root(self) -> ir.Operation | None:
        """The op that IREE hangs the lowering config on: the last of the most demanding kind."""
        candidates = [op for op in reversed(self.ops) if _precedence(op)]
        return max(candidates, key=_precedence, default=None)

    def _visit(self, op: ir.Operation) -> None:
        if op in self._reached or op in self._prologue:
            return
        self._reached.add(op)
        for use in _uses(op):
            self.uses.append(use)
            self._visit(producer(use.value))


def producer(value: ir.Value) -> ir.Operation:
    """Gives the op that defines a value, or whose region has it as an argument."""
    owner = value.owner
    return (owner.owner if isinstance(owner, ir.Block) else owner).operation


def block_of(value: ir.Value) -> ir.Block:
    owner = value.owner
    return owner if isinstance(owner, ir.Block) else owner.operation.block


def attribute_of(op: ir.Operation, name: str) -> ir.Attribute | None:
    """Gives ``None`` also for a tensor of complex numbers, which the bindings cannot hand out."""
    try:
        return op.attributes[name]
    except (KeyError, TypeError):
        return None


def nested_ops(op: ir.Operation) -> Iterator[ir.Operation]:
    """Yields the ops inside an op and then the op itself, as ``structured.match`` does."""
    for region in op.regions:
        for block in region:
            for child in block:
                yield from nested_ops(child.operation)
    yield op


def yielded(op: ir.Operation) -> list[ir.Value]:
    """Gives the operands of the terminator of an op's region."""
    *_, terminator = op.regions[0].blocks[0]
    return list(terminator.operands)


def dynamic_sizes(binding: ir.Value) -> list[ir.Value]:
    """Gives a subspan's value for each dynamic dimension."""
    return list(producer(binding).opview.dynamic_dims)


def reduction_loops(op: ir.Operation) -> tuple[int, ...]:
    """Gives the loops along which a structured op accumulates."""
    if "iterator_types" in op.attributes:
        kinds = op.attributes["iterator_types"]
        return tuple(loop for loop, kind in enumerate(kinds) if "reduction" in str(kind))
    output = linalg.get_indexing_maps(op)[len(op.operands) - 1].value
    kept = {expr.position for expr in output.results if isinstance(expr, ir.AffineDimExpr)}
    return tuple(loop for loop in range(output.n_dims) if loop not in kept)


def is_structured(op: ir.Operation) -> bool:
    """Tells whether an op is a ``linalg`` loop nest with indexing maps and a body."""
    return linalg.get_indexing_maps(op) is not None


def is_scalar(value: ir.Value) -> bool:
    """Tells numbers from tensors and buffers."""
    return isinstance(value.type, ir.IntegerType | ir.IndexType | ir.FloatType)


def _prologue(body: list[ir.Operation]) -> set[ir.Operation]:
    """Finds the scalar ops, other than constants, that depend on no tensor and no workgroup."""
    early: set[ir.Operation] = set()
    for op in body:
        makes_scalars = len(op.results) > 0 and all(is_scalar(result) for result in op.results)
        makes_scalars &= not op.name.startswith("hal.interface.workgroup")
        if makes_scalars and all(producer(use.value) in early for use in _uses(op)):
            early.add(op)
    return {op for op in early if op.name != CONSTANT}


def _uses(op: ir.Operation) -> Iterator[Use]:
    """Yields an op's operands and captures, but not the offset of a subspan."""
    first = len(op.operands) - len(dynamic_sizes(op.result)) if op.name == SUBSPAN else 0
    yield from (Use(op, op, position) for position in range(first, len(op.operands)))
    for user in nested_ops(op):
        for position, value in enumerate(user.operands):
            if user != op and _is_beside(value, op):
                yield Use(op, user, position)


def _is_beside(value: ir.Value, op: ir.Operation) -> bool:
    return not isinstance(value.owner, ir.Block) and bool(producer(value).parent == op.parent)


def _precedence(op: ir.Operation) -> int:
    if op.name in RELAYOUTS:
        return 1
    if is_structured(op):
        return 3 if reduction_loops(op) else 2
    return 3 if op.name.startswith("iree_linalg_ext.") else 0
