"""Reads scalar expressions, with affine ops as plain arithmetic and affine maps as subscripts."""

import math
from collections.abc import Callable, Mapping, Sequence

from iree.compiler import ir
from iree.compiler.dialects import arith

from dispatch_ir.graph import BALANCED, Apply, Extract, LoopIndex, Number, Scalar, Subscript, Symbol
from dispatch_ir.mlir.use_def import CONSTANT, is_scalar, producer
from dispatch_ir.mlir.values import UnreadableError, Values, is_complex, is_dynamic, read_size

_PREDICATES = {"arith.cmpf": arith.CmpFPredicate, "arith.cmpi": arith.CmpIPredicate}

_ARITHMETIC = {
    ir.AffineAddExpr: "addi",
    ir.AffineMulExpr: "muli",
    ir.AffineFloorDivExpr: "floordivsi",
    ir.AffineCeilDivExpr: "ceildivsi",
}


def _arith(name: str, *operands: Scalar) -> Scalar:
    return Apply(operands[-1].element, f"arith.{name}", operands)


_COMPLEX: dict[str, Callable[..., Sequence[Scalar]]] = {
    "complex.create": lambda a, b: (a, b),
    "complex.neg": lambda a, b: (_arith("negf", a), _arith("negf", b)),
    "complex.conj": lambda a, b: (a, _arith("negf", b)),
    "complex.add": lambda a, b, c, d: (_arith("addf", a, c), _arith("addf", b, d)),
    "complex.sub": lambda a, b, c, d: (_arith("subf", a, c), _arith("subf", b, d)),
    "complex.mul": lambda a, b, c, d: (
        _arith("subf", _arith("mulf", a, c), _arith("mulf", b, d)),
        _arith("addf", _arith("mulf", b, c), _arith("mulf", a, d)),
    ),
    "arith.select": lambda test, a, b, c, d: (
        _arith("select", test, a, c),
        _arith("select", test, b, d),
    ),
}
"""Ops on ``a + bi`` and ``c + di``. MLIR divides by a method that guards against overflow."""


class ScalarReader:
    """Reads the scalars of one block. Those of the blocks around it are left to ``values``."""

    def __init__(
        self,
        block: ir.Block,
        known: Mapping[ir.Value, Scalar],
        values: Values,
        known_complex: Mapping[ir.Value, Sequence[Scalar]] | None = None,
    ) -> None:
        self._owner = block.owner.operation
        self._complex: dict[ir.Value, Sequence[Scalar]] = dict(known_complex or {})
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

    def parts(self, value: ir.Value) -> Sequence[Scalar]:
        """Reads a real number, or both parts of a complex one."""
        if not is_complex(value.type):
            return [self.read(value)]
        if value not in self._complex:
            op = producer(value)
            if op.name in ("complex.constant", CONSTANT):
                self._complex[value] = list(map(read_number, op.attributes["value"]))
            elif op.name in _COMPLEX:
                operands = (part for each in op.operands for part in self.parts(each))
                self._complex[value] = _COMPLEX[op.name](*operands)
            else:
                raise UnreadableError(f"{op.name} is not supported on complex numbers")
        return self._complex[value]

    def _compute(self, value: ir.Value) -> Scalar:
        op, element = producer(value), str(value.type)
        if op.name in ("complex.re", "complex.im"):
            return self.parts(op.operands[0])[int(op.name == "complex.im")]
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
    if BALANCED in op.attributes:
        return BALANCED
    predicates = _PREDICATES.get(op.name)
    return str(predicates(op.attributes["predicate"].value)) if predicates else None


def read_subscripts(indexing_map: ir.AffineMap) -> tuple[Subscript, ...]:
    """Reads an indexing map, which must be linear."""
    return tuple(_linear(expr, indexing_map.n_dims) for expr in indexing_map.results)


def expand_apply(op: ir.Operation, operands: Sequence[Scalar]) -> Scalar:
    """Expands ``affine.apply``."""
    affine_map = op.attributes["map"].value
    dims = affine_map.n_dims
    return _expand(affine_map.results[0], operands[:dims], operands[dims:])


def expand_delinearize(op: ir.Operation, position: int, operands: Sequence[Scalar]) -> Scalar:
    """Expands one result of ``affine.delinearize_index``."""
    basis = list(op.attributes["static_basis"])
    inner = basis[len(basis) - len(op.results) + 1 :]
    if any(map(is_dynamic, inner)):
        raise UnreadableError("an index is delinearized by a dynamic basis")
    quotient = index_op("floordivsi", operands[0], Number("index", math.prod(inner[position:])))
    return _modulo(quotient, Number("index", inner[position - 1])) if position else quotient


def index_op(name: str, *operands: Scalar) -> Scalar:
    """Applies an ``arith`` op whose result is an index."""
    return Apply("index", f"arith.{name}", operands)


def _modulo(value: Scalar, modulus: Scalar) -> Scalar:
    multiple = index_op("muli", index_op("floordivsi", value, modulus), modulus)
    return index_op("subi", value, multiple)


def _expand(expr: ir.AffineExpr, dims: Sequence[Scalar], symbols: Sequence[Scalar]) -> Scalar:
    if isinstance(expr, ir.AffineConstantExpr):
        return Number("index", expr.value)
    if isinstance(expr, ir.AffineDimExpr):
        return dims[int(expr.position)]
    if isinstance(expr, ir.AffineSymbolExpr):
        return symbols[int(expr.position)]
    left, right = (_expand(side, dims, symbols) for side in (expr.lhs, expr.rhs))
    if isinstance(expr, ir.AffineModExpr):
        return _modulo(left, right)
    return index_op(_ARITHMETIC[type(expr)], left, right)


def _linear(expr: ir.AffineExpr, loops: int) -> Subscript:
    if isinstance(expr, ir.AffineConstantExpr):
        return Subscript((0,) * loops, expr.value)
    if isinstance(expr, ir.AffineDimExpr):
        return Subscript(tuple(int(loop == expr.position) for loop in range(loops)))
    if isinstance(expr, ir.AffineAddExpr):
        left, right = _linear(expr.lhs, loops), _linear(expr.rhs, loops)
        weights = tuple(a + b for a, b in zip(left.weights, right.weights, strict=True))
        return Subscript(weights, left.offset + right.offset)
    if isinstance(expr, ir.AffineMulExpr) and isinstance(expr.rhs, ir.AffineConstantExpr):
        left, factor = _linear(expr.lhs, loops), expr.rhs.value
        return Subscript(tuple(weight * factor for weight in left.weights), left.offset * factor)
    raise UnreadableError(f"the subscript {expr} is not linear")


def predicate_of(name: str, predicate: str | None) -> dict[str, ir.Attribute]:
    """Gives the attributes that an op with this predicate, or with none, is built with."""
    if predicate is None or predicate == BALANCED:
        return {BALANCED: ir.UnitAttr.get()} if predicate else {}
    number = next(int(each) for each in _PREDICATES[name] if str(each) == predicate)
    return {"predicate": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), number)}
