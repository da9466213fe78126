"""Index arithmetic, kept as polynomials so that strides and bounds can be read off."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from propcache.api import cached_property

from dispatch_ir.loop_nest.expression import (
    UNBOUNDED,
    Change,
    Expr,
    Literal,
    Op,
    ValueRange,
    Var,
    arith,
)

Monomial = tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Index(Expr):
    """A polynomial with integer weights: an address, a subscript or an extent."""

    terms: tuple[tuple[Monomial, int], ...]

    @classmethod
    def sum(cls, terms: Iterable[tuple[Monomial, int]]) -> Index:
        """Adds weighted products up, into the one form that each polynomial has."""
        weights: dict[Monomial, int] = {}
        for product, weight in terms:
            weights[product] = weights.get(product, 0) + weight
        kept = [term for term in weights.items() if term[1]]
        return cls("index", tuple(sorted(kept, key=lambda term: [f.order for f in term[0]])))

    def __add__(self, other: Expr | int) -> Index:
        return Index.sum(self.terms + index(other).terms)

    def __sub__(self, other: Expr | int) -> Index:
        return self + index(other) * -1

    def __mul__(self, other: Expr | int) -> Index:
        return Index.sum(
            (tuple(sorted(left + right, key=lambda factor: factor.order)), first * second)
            for left, first in self.terms
            for right, second in index(other).terms
        )

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: int) -> Index:
        return index(other) - self

    @cached_property
    def parts(self) -> tuple[Expr, ...]:
        return tuple(factor for product, _ in self.terms for factor in product)

    def map(self, change: Change) -> Index:
        products = [tuple(map(change, product)) for product, _ in self.terms]
        if all(new == old for new, (old, _) in zip(products, self.terms, strict=True)):
            return self
        terms: list[tuple[Monomial, int]] = []
        for changed, (product, weight) in zip(products, self.terms, strict=True):
            if changed == product:
                terms.append((product, weight))
            elif len(changed) == 1:
                terms += ((inner, weight * own) for inner, own in index(changed[0]).terms)
            else:
                terms += math.prod(map(index, changed), start=index(weight)).terms
        return Index.sum(terms)

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms[0][1] if self.terms and not self.terms[0][0] else 0

    @cached_property
    def constant(self) -> int | None:
        """The value, if it is known when compiling."""
        return None if self.terms and self.terms[-1][0] else self.offset

    def stride(self, var: Var) -> Index | None:
        """Gives the step for each unit of ``var``, or None if it does not rise linearly."""
        terms = [term for term in self.terms if any(var in factor.free for factor in term[0])]
        if any([f for f in product if var in f.free] != [var] for product, _ in terms):
            return None
        return Index.sum((tuple(f for f in p if f is not var), weight) for p, weight in terms)

    @cached_property
    def span(self) -> ValueRange:
        """Bounds on the value, from those of the variables."""
        least, most = 0.0, 0.0
        for product, weight in self.terms:
            spans = [f.span if isinstance(f, Var) else UNBOUNDED for f in product]
            if any(low < 0 for low, _ in spans):
                return UNBOUNDED
            ends = [
                0 if 0 in side else weight * math.prod(side) for side in zip(*spans, strict=True)
            ]
            least, most = least + min(ends, default=weight), most + max(ends, default=weight)
        return least, most


def index(value: Expr | int) -> Index:
    """Views a number or an expression of type ``index`` as a polynomial."""
    match value:
        case Index():
            return value
        case int():
            return Index("index", (((), value),) if value else ())
        case Literal():
            return index(int(value.value))
        case Op(name="arith.addi", operands=(left, right)):
            return index(left) + right
        case Op(name="arith.subi", operands=(left, right)):
            return index(left) - right
        case Op(name="arith.muli", operands=(left, right)):
            return index(left) * right
    return Index("index", (((value,), 1),))


def smaller(left: Index, right: Index) -> Index:
    """Gives the minimum, with no code where it is evident."""
    least, most = (right - left).span
    return left if least >= 0 else right if most <= 0 else index(arith("minsi", left, right))


def quotient(total: Index, part: int) -> Index:
    """Divides a non-negative polynomial, rounding down."""
    if all(weight % part == 0 for product, weight in total.terms if product):
        return Index.sum((product, weight // part) for product, weight in total.terms)
    return index(arith("divui", total, index(part)))
