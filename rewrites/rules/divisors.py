"""Moves the divisor of a quantization into the scales of the sum of integers that it follows."""

from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, transformed, walk
from dispatch_ir.loop_nest.nest import Reduction
from dispatch_ir.rules import Rule, each
from rewrites.ir.nodes import Node, is_constant
from rewrites.ir.products import product_of


def _without_divisions(node: Node) -> Node | None:
    product = product_of(node)
    if not product or product.reduction.element != "i32":
        return None
    new = product.node.with_body(transformed(product.node.body, _folded))
    return None if new is node else new


def _folded(expr: Expr) -> Expr:
    match expr:
        case Op("f32", "arith.divf", (value, Literal() as by)) if 2.0**-40 < by.value < 2.0**40:
            return _divided(value, by) or expr
    return expr


def _divided(value: Expr, by: Expr) -> Expr | None:
    """Gives ``None`` unless it is a scaled sum, perhaps with a bias."""
    match value:
        case Op(name="arith.addf", operands=(scaled, bias)) if is_constant(bias):
            inner = _divided(scaled, by)
            return inner and arith("addf", inner, arith("divf", bias, by))
        case Op(name="arith.mulf", operands=(Op(name="arith.sitofp") as whole, scale)):
            inside = walk(whole.operands, lambda expr: expr.element == "i32")
            if is_constant(scale) and any(isinstance(each, Reduction) for each in inside):
                return arith("mulf", whole, arith("divf", scale, by))
    return None


RULE = Rule("fold_divisors", each(_without_divisions), rounds=True)
