"""The symbols of which sizes and subscripts are polynomials."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from propcache.api import cached_property

from dispatch_ir.loop_nest.expression import (
    UNBOUNDED,
    Expr,
    ValueRange,
    Var,
    arith,
    walk,
)
from dispatch_ir.loop_nest.index import Index, index


@dataclass(frozen=True, eq=False)
class Position(Var):
    """The index of a loop over a tensor."""

    extent: Any = 0


@dataclass(frozen=True, eq=False)
class Given(Var):
    """A value that the function has, in a block that lies ``depth`` regions deep."""

    value: Any = field(default=None, repr=False)
    depth: int = 0


@dataclass(frozen=True, eq=False)
class Derived(Var):
    """An index that is no polynomial of others, or that comes from data. The host computes it."""

    definition: Any = field(default=None, repr=False)

    @cached_property
    def order(self) -> str:
        return str(self.definition.order)

    @cached_property
    def depth(self) -> int:
        return depth_of(self.definition)


def depth_of(expr: Expr) -> int:
    """Gives that of the innermost region that it needs a value of."""
    return max(getattr(part, "depth", 0) for part in walk([expr]))


def as_symbol(expr: Expr, bounds: ValueRange) -> Index:
    """Makes a symbol of an index that no loop changes, which keeps its bounds."""
    is_varying = any(isinstance(var, Position) for var in expr.free)
    return index(expr if is_varying else Derived("index", "", bounds, expr))


def extreme(pick: Callable[..., Any], a: Index, b: Index) -> Index:
    least, most = (a - b).span
    if least >= 0 or most <= 0:
        return a if (least >= 0) == (pick is max) else b
    low, high = map(pick, a.span, b.span)
    return as_symbol(arith(f"{pick.__name__}si", a, b), (low, high))


def floor_quotient(total: Index, part: Index) -> Index:
    """Takes out what divides evenly, so that equal quotients have one form."""
    if exact := _exact_quotient(total, part):
        return exact
    if (step := part.constant) is None or step <= 0:
        is_natural = total.span[0] >= 0 and part.span[0] >= 0
        name = "divui" if is_natural else "floordivsi"
        return as_symbol(arith(name, total, part), (0, total.span[1]) if is_natural else UNBOUNDED)
    rest = Index.sum((p, w if p else w % step) for p, w in total.terms if w % step)
    whole = Index.sum((product, weight // step) for product, weight in (total - rest).terms)
    low, high = (end // step if math.isfinite(end) else end for end in rest.span)
    if low == high:
        return whole + int(low)
    name = "divui" if low >= 0 else "floordivsi"
    return whole + as_symbol(arith(name, rest, part), (low, high))


def _exact_quotient(total: Index, part: Index) -> Index | None:
    """Divides polynomials by long division."""

    def leading(polynomial: Index) -> tuple[tuple[Expr, ...], int]:
        return max(polynomial.terms, key=lambda t: (len(t[0]), [each.order for each in t[0]]))

    quotient = index(0)
    while total.terms and part.terms:
        (product, weight), (factors, step) = leading(total), leading(part)
        if weight % step or any(product.count(each) < factors.count(each) for each in factors):
            return None
        rest = list(product)
        for each in factors:
            rest.remove(each)
        term = Index.sum([(tuple(rest), weight // step)])
        quotient, total = quotient + term, total - term * part
    return quotient if part.terms else None
