"""Loops, reductions over them, and the nest that a whole dispatch comes to."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from propcache.api import cached_property

from dispatch_ir.graph import Edge
from dispatch_ir.loop_nest.expression import UNBOUNDED, Change, Expr, Value, Var, walk
from dispatch_ir.loop_nest.index import Index, index, smaller
from dispatch_ir.loop_nest.memory import InBounds, Memory, Read, Write

E = TypeVar("E", bound=Expr)


@dataclass(frozen=True)
class Loop:
    """A variable that runs from 0 up to ``extent``."""

    var: Var
    extent: Index

    @classmethod
    def over(cls, name: str, extent: Index) -> Loop:
        """Makes a loop whose variable knows its range."""
        last = math.inf if extent.constant is None else max(extent.constant - 1, 0)
        return cls(Var("index", name, (0, last)), extent)

    @property
    def name(self) -> str:
        """What knobs call the loop."""
        return self.var.name

    def block(self, start: Index, size: int) -> Loop:
        """Gives the loop over the block at ``start``, of which only the last may be shorter."""
        is_even = self.extent.constant and self.extent.constant % size == 0
        return Loop(self.var, index(size) if is_even else smaller(index(size), self.extent - start))


def symbol(position: int, element: str = "index") -> Value:
    """Stands for one of the dispatch's run-time scalars."""
    return Value(element, f"s{position}", UNBOUNDED)


def accumulator(element: str, name: str) -> Var:
    """Stands for the running value of a reduction."""
    return Var(element, f"{name}.so_far", UNBOUNDED)


@dataclass(frozen=True, eq=False)
class Reduction(Expr):
    """Runs ``carried = updates`` over loops, from ``inits``; its value is the first of them."""

    loops: tuple[Loop, ...]
    carried: tuple[Var, ...]
    inits: tuple[Expr, ...]
    updates: tuple[Expr, ...]

    @property
    def parts(self) -> tuple[Expr, ...]:
        return *self.updates, *self.inits, *(loop.extent for loop in self.loops)

    def map(self, change: Change) -> Reduction:
        loops = tuple(Loop(loop.var, index(change(loop.extent))) for loop in self.loops)
        inits, updates = tuple(map(change, self.inits)), tuple(map(change, self.updates))
        return Reduction(self.element, loops, self.carried, inits, updates)

    @cached_property
    def free(self) -> frozenset[Var]:
        inside = frozenset().union(*(part.free for part in self.parts))
        return inside - {*self.carried, *(loop.var for loop in self.loops)}


def fold(loops: Sequence[Loop], carried: Var, init: Expr, update: Expr) -> Reduction:
    """Makes a reduction with one accumulator."""
    return Reduction(carried.element, tuple(loops), (carried,), (init,), (update,))


@dataclass(frozen=True, eq=False)
class Attend(Expr):
    """``softmax(query . key + bias) . value``, with ``loops`` over the head and over the keys."""

    loops: tuple[Loop, ...]
    query: Expr
    key: Expr
    value: Expr
    bias: Expr
    edges: frozenset[Edge] = frozenset()

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.query, self.key, self.value, self.bias

    def map(self, change: Change) -> Attend:
        query, key, value, bias = map(change, self.parts)
        return Attend(self.element, self.loops, query, key, value, bias, self.edges)

    @cached_property
    def free(self) -> frozenset[Var]:
        inside = frozenset().union(*(part.free for part in self.parts))
        return inside - {loop.var for loop in self.loops}


@dataclass(frozen=True)
class Nest:
    """Writes that take place at every point of some parallel loops, in any order."""

    loops: tuple[Loop, ...]
    writes: tuple[Write, ...]

    @cached_property
    def parts(self) -> list[Expr]:
        """Every expression, users first."""
        return list(walk(self.writes))

    @cached_property
    def reductions(self) -> list[Reduction]:
        """Every reduction, outermost first."""
        return [expr for expr in self.parts if isinstance(expr, Reduction)]

    @cached_property
    def reads(self) -> list[Read]:
        """Every read."""
        return [expr for expr in self.parts if isinstance(expr, Read)]

    @cached_property
    def attentions(self) -> list[Attend]:
        """Every attention."""
        return [expr for expr in self.parts if isinstance(expr, Attend)]

    @property
    def in_place(self) -> bool:
        """Whether it reads what it writes, so that no point may be visited twice."""
        written = {write.buffer for write in self.writes}
        return any(read.buffer in written for read in self.reads)

    def varying(self, expr: Expr) -> set[Var]:
        """Gives the parallel loops' variables that an expression depends on."""
        return {loop.var for loop in self.loops if loop.var in expr.free}

    def substituted(self, changes: Mapping[Any, Any]) -> Nest:
        """Puts expressions in the place of others, or another nest in the place of this one."""
        return changes.get(self) or Nest(self.loops, tuple(substitute(self.writes, changes)))

    def label(self, part: object) -> str:
        return type(part).__name__.lower()

    def loop(self, name: object) -> Loop:
        """Finds a parallel loop by name."""
        return next(loop for loop in self.loops if loop.name == name)


class Substitution:
    """Gives variables values throughout expressions.

    Args:
        tail: A variable that may run past its loop's end, and the condition that it does not.
            Every access that depends on the variable gets that condition.
    """

    def __init__(
        self, values: Mapping[Var, Expr], tail: tuple[Var, InBounds] | None = None
    ) -> None:
        self._vars = frozenset(values)
        self._done: dict[Expr, Expr] = dict(values.items())
        self._tail = tail

    def __call__(self, expr: Expr) -> Expr:
        if self._vars.isdisjoint(expr.free):
            return expr
        if expr not in self._done:
            bound = expr.map(self)
            if self._tail and isinstance(expr, Memory) and isinstance(bound, Memory):
                var, condition = self._tail
                if var in expr.address.free and not expr.buffer.is_tiled:
                    bound = bound.masked(condition)
            self._done[expr] = bound
        return self._done[expr]

    def each(self, exprs: Iterable[E]) -> list[E]:
        """Binds expressions that are more than a variable, and so keep their class."""
        return [cast(E, self(expr)) for expr in exprs]


def substitute(exprs: Iterable[E], changes: Mapping[Expr, Expr]) -> list[E]:
    """Puts expressions in the place of others."""
    done = dict(changes)

    def change(expr: Expr) -> Expr:
        if expr not in done:
            done[expr] = expr.map(change)
        return done[expr]

    return [cast(E, change(expr)) for expr in exprs] if changes else list(exprs)


def is_bound(expr: Expr) -> bool:
    """Tells whether generated code defines all that an expression needs."""
    return not any(type(var) is Var for var in expr.free)
