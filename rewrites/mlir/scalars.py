"""Writes scalar expressions as ops, in a kernel's body or on the host."""

from collections.abc import Callable
from functools import cache, reduce

from iree.compiler import ir
from iree.compiler.dialects import arith

from dispatch_ir.elements import is_float
from dispatch_ir.loop_nest.expression import Expr, Literal, Op
from dispatch_ir.loop_nest.index import Index
from dispatch_ir.mlir.scalars import predicate_of

ScalarWriter = Callable[[Expr], ir.Value]


def number(literal: Literal) -> ir.Value:
    kind = ir.Type.parse(literal.element)
    return arith.constant(
        kind, float(literal.value) if is_float(literal.element) else int(literal.value)
    )


def scalar_writer(leaf: Callable[[Expr], ir.Value | None]) -> ScalarWriter:
    """Gives a function that writes each expression once. ``leaf`` has the first say."""

    @cache
    def value(expr: Expr) -> ir.Value:
        if (given := leaf(expr)) is not None:
            return given
        if isinstance(expr, Literal):
            return number(expr)
        if isinstance(expr, Index):
            total = number(Literal("index", expr.offset))
            for factors, weight in (term for term in expr.terms if term[0]):
                start = number(Literal("index", weight))
                total = arith.addi(total, reduce(arith.muli, map(value, factors), start))
            return total
        assert isinstance(expr, Op)
        operands, kind = list(map(value, expr.operands)), ir.Type.parse(expr.element)
        attributes = predicate_of(expr.name, expr.predicate)
        return ir.Operation.create(expr.name, [kind], operands, attributes).result

    return value
