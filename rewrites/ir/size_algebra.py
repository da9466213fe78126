"""Turns the integer arithmetic that computes a size into a polynomial, as far as it is one."""

import math
from collections import Counter

from dispatch_ir.loop_nest.expression import UNBOUNDED, Expr, Literal, Op, ValueRange, cast
from dispatch_ir.loop_nest.index import Index, Monomial, index
from rewrites.ir.evaluation import Evaluator
from rewrites.ir.sizes import derived, floor_div

WORDS = ("index", "i64", "i32")
"""The types in which sizes are computed."""
_CASTS = ("index_cast", "index_castui", "extsi", "trunci")
_GAPS = {
    "eq": (0, 0),
    "lt": (-math.inf, -1),
    "le": (-math.inf, 0),
    "gt": (1, math.inf),
    "ge": (0, math.inf),
}
"""For each comparison, the differences at which it holds."""


def as_size(expr: Expr) -> Index:
    """Views a folded integer as a polynomial."""
    match expr:
        case Index() | Literal():
            return index(expr)
        case Op(name="arith.index_cast", operands=(Index() as size,)):
            return size
    value = int(Evaluator().value(expr, {}, 0))
    return derived(cast("index_cast", expr, "index"), value, _span(expr))


def typed(size: Index, element: str) -> Expr:
    """The inverse of ``as_size``."""
    is_known = size.constant is not None
    return Literal(element, size.offset) if is_known else cast("index_cast", size, element)


def folded(expr: Expr) -> Expr:
    """Simplifies an op whose operands are folded."""
    match expr:
        case Op(name="arith.select", operands=(Literal(value=holds), first, second)):
            return first if holds else second
        case Op(operands=operands) if all(each.element in WORDS for each in operands):
            name, sizes = expr.name.removeprefix("arith."), list(map(as_size, operands))
            if expr.predicate:
                return _compared(expr.predicate, *sizes) or expr
            if expr.element in WORDS and (size := _computed(name, sizes[0], sizes[-1])):
                return typed(size, expr.element)
    return expr


def _computed(name: str, left: Index, right: Index) -> Index | None:
    least, most = (left - right).span
    match name:
        case "addi" | "subi" | "muli":
            return (
                left + right if name == "addi" else left - right if name == "subi" else left * right
            )
        case "minsi" | "maxsi" if least >= 0 or most <= 0:
            return left if (least >= 0) == (name == "maxsi") else right
        case "floordivsi" | "ceildivsi" | "divsi" | "divui" if whole := exact_quotient(left, right):
            return whole
        case "floordivsi" | "ceildivsi" | "divsi" | "divui" if right.span[0] == right.span[1] > 0:
            if left.span[0] >= 0 or not name.startswith("div"):
                return index(floor_div(left + (right - 1) * int(name == "ceildivsi"), right.offset))
    return left if name in _CASTS else None


def exact_quotient(total: Index, part: Index) -> Index | None:
    """Divides polynomials, if nothing is left over."""

    def highest(size: Index) -> tuple[Monomial, int]:
        return max(size.terms, key=lambda term: (len(term[0]), [f.order for f in term[0]]))

    whole = index(0)
    while total.terms and part.terms:
        (factors, weight), (others, by) = highest(total), highest(part)
        if weight % by or Counter(others) - Counter(factors):
            return None
        term = Index.sum([(tuple((Counter(factors) - Counter(others)).elements()), weight // by)])
        whole, total = whole + term, total - term * part
    return whole if part.terms else None


def _compared(predicate: str, left: Index, right: Index) -> Expr | None:
    if predicate.startswith("u") and min(left.span[0], right.span[0]) < 0:
        return None
    (least, most), (low, high) = (left - right).span, _GAPS.get(predicate[-2:], _GAPS["eq"])
    always, never = low <= least and most <= high, most < low or high < least
    return Literal("i1", int(always != (predicate == "ne"))) if always or never else None


def _span(expr: Expr) -> ValueRange:
    match expr:
        case Op(name="arith.minsi" | "arith.maxsi" | "arith.select", operands=(*_, left, right)):
            lows, highs = zip(as_size(left).span, as_size(right).span, strict=True)
            return (max if "max" in expr.name else min)(lows), (min if "min" in expr.name else max)(
                highs
            )
    return UNBOUNDED
