"""Scalar expressions over loop variables.

Expressions are interned: equal ones are one object. Common subexpressions therefore merge by
themselves, and identity is the only comparison that is ever needed.

Several threads make them. Python 3.11's own ``cached_property`` has one lock for each property, and
would deadlock on nested expressions.
"""

from __future__ import annotations

import itertools
import math
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from propcache.api import cached_property

ValueRange = tuple[float, float]
"""The least and the greatest value of an integer. Either may be infinite."""

UNBOUNDED: ValueRange = (-math.inf, math.inf)
NATURAL: ValueRange = (0, math.inf)

_instances: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
_interning = threading.RLock()
_serials = itertools.count()


class _Interned(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        is_plain = not kwargs and not isinstance(args[-1], float)
        if is_plain and (known := _instances.get((cls, *args))) is not None:
            return known
        made = super().__call__(*args, **kwargs)
        # As floats, 0.0 equals -0.0 and NaN differs from itself.
        fields = (repr(each) if isinstance(each, float) else each for each in vars(made).values())
        with _interning:
            return _instances.setdefault((cls, *fields), made)


@dataclass(frozen=True, eq=False)
class Expr(metaclass=_Interned):
    """A value of one element type. It is a vector when it depends on a ``Lane``."""

    element: str

    @property
    def parts(self) -> tuple[Expr, ...]:
        """The expressions that this one is made of."""
        return ()

    def map(self, change: Change) -> Expr:
        """Rebuilds the expression from changed parts."""
        return self

    @cached_property
    def free(self) -> frozenset[Var]:
        """The variables that the value depends on."""
        return frozenset().union(*(part.free for part in self.parts))

    @cached_property
    def lanes(self) -> tuple[Lane, ...]:
        """The axes of the vector, slowest first."""
        return tuple(sorted((v for v in self.free if isinstance(v, Lane)), key=lambda v: v.name))

    @cached_property
    def order(self) -> str:
        """A key that puts the factors of a product into one order."""
        return f"~{next(_serials):012}"


Change = Callable[[Expr], Expr]


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    """A constant."""

    value: int | float


@dataclass(frozen=True, eq=False)
class Var(Expr):
    """A loop index or an accumulator that no generated code defines yet."""

    name: str
    span: ValueRange = NATURAL

    @cached_property
    def free(self) -> frozenset[Var]:
        return frozenset([self])

    @cached_property
    def order(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Lane(Var):
    """The position in a vector."""

    @property
    def width(self) -> int:
        """How many positions there are."""
        return int(self.span[1]) + 1


@dataclass(frozen=True, eq=False)
class Value(Var):
    """Something that generated code defines: a run-time scalar, a loop's index or its result."""

    axes: tuple[Lane, ...] = ()

    @cached_property
    def free(self) -> frozenset[Var]:
        return frozenset([self, *self.axes])


def lane(width: int, *, inner: bool = False) -> Lane:
    """Makes a vector axis. Where both occur, the inner one varies fastest."""
    return Lane("index", "|inner" if inner else "|across", (0, width - 1))


@dataclass(frozen=True, eq=False)
class Op(Expr):
    """An ``arith`` or ``math`` op, by its full name."""

    name: str
    operands: tuple[Expr, ...]
    predicate: str | None = None

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.operands

    def map(self, change: Change) -> Expr:
        operands = tuple(map(change, self.operands))
        return (
            self
            if operands == self.operands
            else Op(self.element, self.name, operands, self.predicate)
        )


def arith(name: str, *operands: Expr) -> Op:
    """Applies an ``arith`` op whose result has the type of its last operand."""
    return Op(operands[-1].element, f"arith.{name}", operands, None)


def plus(left: Expr, right: Expr) -> Op:
    """Adds integers or floats."""
    return arith("addi" if right.element.startswith("i") else "addf", left, right)


def cast(name: str, operand: Expr, element: str) -> Expr:
    """Applies an ``arith`` conversion, unless the type is already right."""
    return operand if operand.element == element else Op(element, f"arith.{name}", (operand,))


def compare(predicate: str, left: Expr, right: Expr) -> Op:
    """Compares two integers."""
    return Op("i1", "arith.cmpi", (left, right), predicate)


def zero(element: str) -> Literal:
    """Gives the zero of a type."""
    return Literal(element, 0 if element.startswith("i") else 0.0)


def transformed(expr: Expr, change: Change) -> Expr:
    """Changes each subexpression, after its parts."""
    visit: Change = cache(lambda part: change(part.map(visit)))
    return visit(expr)


def walk(roots: Iterable[Expr], enter: Callable[[Expr], bool] = lambda _: True) -> Iterator[Expr]:
    """Yields each subexpression once, users first, looking inside those that ``enter`` accepts."""
    seen: set[Expr] = set()
    pending = list(roots)[::-1]
    while pending:
        expr = pending.pop()
        if expr not in seen:
            seen.add(expr)
            yield expr
            if enter(expr):
                pending += expr.parts[::-1]
