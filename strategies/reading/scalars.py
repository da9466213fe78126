"""Reads scalar expressions, in the body of an op or between ops."""

from collections.abc import Mapping

from iree.compiler import ir
from iree.compiler.dialects import arith

from search_spaces.dispatch import Apply, Extract, LoopIndex, Number, Scalar, Symbol
from strategies.anatomy import CONSTANT, is_scalar, producer
from strategies.reading.affine import expand_apply, expand_delinearize
from strategies.reading.values import UnreadableError, Values, read_size

_PREDICATES = {"arith.cmpf": arith.CmpFPredicate, "arith.cmpi": arith.CmpIPredicate}


class ScalarReader:
    """Reads the scalars of one block. Those of the blocks around it are left to ``values``."""

    def __init__(self, block: ir.Block, known: Mapping[ir.Value, Scalar], values: Values) -> None:
        self._owner = block.owner.operation
        self._known: dict[ir.Value, Scalar] = dict(known)
        self._values = values

    def read(self, value: ir.Value) -> Scalar:
        """Gives the same node each time that it is asked for a value."""
        if value not in self._known:
            if not is_scalar(value):
                raise UnreadableError(f"{value.type} is no integer or float")
            if isinstance(value.owner, ir.Block):
                raise UnreadableError(f"{producer(value).name} uses an argument of its region")
            is_local = producer(value).parent == self._owner
            self._known[value] = self._compute(value) if is_local else self._values.scalar(value)
        return self._known[value]

    def _compute(self, value: ir.Value) -> Scalar:
        op, element = producer(value), str(value.type)
        if op.name == CONSTANT:
            return read_number(op.attributes["value"])
        if op.name == "linalg.index":
            return LoopIndex(op.attributes["dim"].value)
        if op.name == "tensor.dim":
            return self._dimension(op)
        if op.name == "tensor.extract":
            source, *indices = op.operands
            return Extract(element, self._values.tensor(source), tuple(map(self.read, indices)))
        if op.name == "affine.apply":
            return expand_apply(op, self._operands(op))
        if op.name == "affine.delinearize_index":
            return expand_delinearize(op, list(op.results).index(value), self._operands(op))
        if _is_plain_arithmetic(op):
            return Apply(element, op.name, self._operands(op), _predicate(op))
        raise UnreadableError(f"{op.name} is not supported")

    def _operands(self, op: ir.Operation) -> tuple[Scalar, ...]:
        return tuple(map(self.read, op.operands))

    def _dimension(self, op: ir.Operation) -> Scalar:
        axis = read_size(op.operands[1], self._values)
        if isinstance(axis, Symbol):
            raise UnreadableError("tensor.dim has a dynamic axis")
        size = self._values.tensor(op.operands[0]).shape[axis]
        return size if isinstance(size, Symbol) else Number("index", size)


def read_number(attribute: ir.Attribute) -> Number:
    """Reads an integer, boolean or float attribute."""
    if isinstance(attribute, ir.BoolAttr):
        return Number("i1", int(attribute.value))
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr):
        return Number(str(attribute.type), attribute.value)
    raise UnreadableError(f"the constant {attribute} is no number")


def _is_plain_arithmetic(op: ir.Operation) -> bool:
    known = op.name.startswith(("arith.", "math."))
    return known and len(op.results) == 1 and "roundingmode" not in op.attributes


def _predicate(op: ir.Operation) -> str | None:
    predicates = _PREDICATES.get(op.name)
    return str(predicates(op.attributes["predicate"].value)) if predicates else None
