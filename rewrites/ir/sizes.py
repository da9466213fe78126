"""Sizes: whole numbers, or polynomials of the dimensions that are known only at run time."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from propcache.api import cached_property

from dispatch_ir.loop_nest.expression import Expr, ValueRange, Var, arith, walk
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.printer import ExpressionPrinter

Size: TypeAlias = int | Index
"""A static one is always an ``int``."""
Shape = tuple[Size, ...]

_LONGEST_NAME = 40


@dataclass(frozen=True, eq=False)
class Dimension(Var):
    """An integer that the host knows when it launches a dispatch. No loop changes it.

    Attributes:
        typical: Its value in the calls that are tuned for, which guides choices and never legality.
        definition: How it follows from others, if it does but is no polynomial of them.
    """

    typical: int = 1
    definition: Expr | None = None

    @cached_property
    def free(self) -> frozenset[Var]:
        return frozenset()


@dataclass(frozen=True, eq=False)
class Axis(Var):
    """The variable of a loop that runs from 0 up to ``extent``."""

    extent: Size = 1

    @classmethod
    def over(cls, name: str, extent: Size) -> "Axis":
        extent = sized(extent)
        return cls("index", name, (0, extent - 1 if isinstance(extent, int) else math.inf), extent)


def sized(size: Size) -> Size:
    """Gives the number of a polynomial that is constant."""
    return size if isinstance(size, int) or size.constant is None else size.constant


def extent_of(var: Var) -> Size:
    assert isinstance(var, Axis)
    return var.extent


def volume(loops: Iterable[Var]) -> Size:
    return math.prod(map(extent_of, loops))


def static(sizes: Iterable[Size]) -> tuple[int, ...]:
    """Gives sizes that the caller knows to be numbers."""
    numbers = tuple(sizes)
    assert all(isinstance(size, int) for size in numbers), numbers
    return numbers  # type: ignore[return-value]


def typical(size: Size) -> int:
    if isinstance(size, int):
        return size
    return sum(w * math.prod(getattr(f, "typical") for f in p) for p, w in size.terms)  # noqa: B009


def dimensions_in(expr: Expr) -> list[Dimension]:
    return [each for each in walk([expr]) if isinstance(each, Dimension)]


def origin(at: Index) -> Size:
    """Gives the part of a subscript that no loop moves."""
    return sized(Index.sum(term for term in at.terms if not any(f.free for f in term[0])))


def derived(definition: Expr, value: int, span: ValueRange) -> Index:
    """Makes a dimension of what no polynomial can say. ``value`` is its typical one."""
    name = ExpressionPrinter([]).text(definition)
    if len(name) > _LONGEST_NAME:
        name = f"m{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    return index(Dimension("index", name, span, value, definition))


def floor_div(total: Size, part: int) -> Size:
    """Divides by a positive number. Only what is left of each weight needs a dimension."""
    terms = index(total).terms
    whole, rest = (Index.sum((p, divmod(w, part)[side]) for p, w in terms) for side in (0, 1))
    if rest.constant is not None:
        return sized(whole)
    low, high = (end if math.isinf(end) else end // part for end in rest.span)
    return whole + derived(
        arith("floordivsi", rest, index(part)), typical(rest) // part, (low, high)
    )


def covering(total: Size, part: int) -> Size:
    """Counts the parts that cover a total."""
    return floor_div(total + (part - 1), part)
