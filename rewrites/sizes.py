"""Dynamic sizes, each of which stands in a graph as a number with a prime factor of its own.

Rules therefore see only whole numbers, and products of sizes need no algebra. The number is turned
back into a polynomial of the arguments' sizes when the graph is written.
"""

import itertools
import math
import random
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from dispatch_ir.loop_nest.expression import Expr, Var
from dispatch_ir.loop_nest.index import Index, index, quotient
from dispatch_ir.loop_nest.nest import Substitution

Axis = TypeVar("Axis")

_LEAST_PRIME = 101
_STAND_INS = range(_LEAST_PRIME, 300)
_ATTEMPTS = 2000


@dataclass(frozen=True)
class Sizes:
    """The numbers that stand for the dynamic sizes of one function.

    Attributes:
        symbols: That of each size from which the others follow.
        polynomials: What a number stands for. Any multiple of it is dynamic too.
    """

    symbols: Mapping[Var, int] = field(default_factory=dict)
    polynomials: Mapping[int, Index] = field(default_factory=dict)

    @classmethod
    def choose(
        cls, symbols: Collection[Var], sizes: Collection[Index], static: Collection[int]
    ) -> "Sizes | None":
        """Finds numbers by which all sizes are told from each other, and from static ones."""
        draw = random.Random(0)
        for _ in range(_ATTEMPTS):
            polynomials: dict[int, Index] = {}
            found = cls({symbol: draw.choice(_STAND_INS) for symbol in symbols}, polynomials)
            taken = {number for number in static if number}
            for size in sorted(sizes, key=found.number):
                if found.number(size) > 0 and found.polynomial(found.number(size)) is not size:
                    simplest = quotient(size, math.gcd(*(weight for _, weight in size.terms)))
                    prime = _largest_prime_in(number := found.number(simplest))
                    if prime >= _LEAST_PRIME and all(other % prime for other in taken):
                        polynomials[number] = simplest
                        taken.add(number)
            if all(found.number(s) > 0 and found.polynomial(found.number(s)) is s for s in sizes):
                return found
        return None

    def number(self, size: Index) -> int:
        values: dict[Var, Expr] = {symbol: index(n) for symbol, n in self.symbols.items()}
        return index(Substitution(values)(size)).offset

    def polynomial(self, number: int) -> Index:
        for factor, size in self.polynomials.items():
            if number and number % factor == 0:
                return size * self.polynomial(number // factor)
        return index(number)

    def is_dynamic(self, *numbers: int) -> bool:
        """Tells whether any of them is."""
        return any(n and n % factor == 0 for n in numbers for factor in self.polynomials)

    def occur_in(self, exprs: Iterable[Expr]) -> bool:
        """Tells whether a subscript is computed with a dynamic size, as none may be."""
        subscripts = (expr for expr in exprs if isinstance(expr, Index))
        return any(self.is_dynamic(*(weight for _, weight in at.terms)) for at in subscripts)


STATIC = Sizes()


def relations(sizes: Mapping[Axis, tuple[int, ...]]) -> dict[Axis, tuple[Axis, ...]]:
    """Gives each axis as a sum of free ones, from its size in each of some calls.

    An axis follows another if they are always equal, and two if it is always their sum.
    """
    found: dict[Axis, tuple[Axis, ...]] = {}
    known: dict[tuple[int, ...], tuple[Axis, ...]] = {}
    for axis in sorted(sizes, key=lambda each: sum(sizes[each])):
        free = [each for each, parts in found.items() if parts == (each,)]
        sums = (
            pair
            for pair in itertools.combinations(free, 2)
            if sizes[axis][1:]
            and sizes[axis] == tuple(map(sum, zip(*map(sizes.__getitem__, pair), strict=True)))
        )
        found[axis] = known.setdefault(sizes[axis], known.get(sizes[axis]) or next(sums, (axis,)))
    return found


def _largest_prime_in(number: int) -> int:
    factor = next((n for n in range(2, math.isqrt(number) + 1) if number % n == 0), None)
    return _largest_prime_in(number // factor) if factor else number
