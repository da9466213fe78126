"""Handles to the parts of a function whose structure is known."""

from iree.compiler import ir
from iree.compiler.dialects import transform

from dispatch_ir.mlir.use_def import SUBSPAN, Use, UseDefGraph, nested_ops, producer
from strategies.script.transforms import definer, find, split, value_handle


class HandleBuilder:
    """Emits the transform ops that lead from a function to its counterpart of an op or value.

    It follows operands up from the stores, so the prologue and the order of ops do not matter.
    Handles are reused: one locator serves one block and the blocks nested in it.
    """

    def __init__(self, use_def: UseDefGraph, function: ir.Value) -> None:
        self._use_def = use_def
        self._ops: dict[ir.Operation, ir.Value] = {use_def.function: function}
        self._operands: dict[Use, ir.Value] = {}
        self._first_uses = {use.value: use for use in reversed(use_def.uses)}

    def op(self, op: ir.Operation) -> ir.Value:
        """Gives a handle to a top-level op of the graph, or to a subspan."""
        if op not in self._ops:
            if op.name == SUBSPAN or op in self._use_def.stores:
                return self._by_name(op, self._use_def.function)
            use = next(use for use in self._use_def.uses if producer(use.value) == op)
            self._ops[op] = definer(self.operand(use))
        return self._ops[op]

    def value(self, value: ir.Value) -> ir.Value:
        """Gives a handle to a binding, or to a value that the graph uses."""
        if value in self._use_def.bindings:
            return transform.GetResultOp(value_handle(), self.op(producer(value)), [0]).result
        return self.operand(self._first_uses[value])

    def operand(self, use: Use) -> ir.Value:
        """Gives a handle to the value at one edge of the graph."""
        if use not in self._operands:
            user = self._by_name(use.user, use.owner) if use.is_capture else self.op(use.user)
            handle = transform.GetOperandOp(value_handle(), user, [use.position]).result
            self._operands[use] = handle
        return self._operands[use]

    def _by_name(self, op: ir.Operation, scope: ir.Operation) -> ir.Value:
        if op not in self._ops:
            namesakes = [other for other in nested_ops(scope) if other.name == op.name]
            handles = split(find(self.op(scope), op.name), len(namesakes))
            self._ops.update(zip(namesakes, handles, strict=True))
        return self._ops[op]
