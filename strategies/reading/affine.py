"""Reads affine maps as subscripts, and affine ops as plain arithmetic."""

import math
from collections.abc import Sequence

from iree.compiler import ir

from search_spaces.dispatch import Apply, Number, Scalar, Subscript
from strategies.reading.values import UnreadableError, is_dynamic

_ARITHMETIC = {
    ir.AffineAddExpr: "addi",
    ir.AffineMulExpr: "muli",
    ir.AffineFloorDivExpr: "floordivsi",
    ir.AffineCeilDivExpr: "ceildivsi",
}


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
