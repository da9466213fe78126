"""The nodes whose elements no expression can give: sorts, scatters and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from propcache.api import cached_property

from dispatch_ir.loop_nest.expression import Expr, Var
from dispatch_ir.loop_nest.nest import accumulator
from dispatch_ir.rules import require
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import Compute, Node


@dataclass(frozen=True, eq=False)
class WholeOp(Node):
    """A result of an op.

    Attributes:
        kept: The function's own value for it, which stays unless a rule makes a better node.
    """

    inputs: tuple[Node, ...]
    kept: object = field(repr=False)

    @property
    def is_sum(self) -> bool:
        return True

    @cached_property
    def operands(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(self.inputs))

    def rebuilt(self, new: Callable[[Node], Node]) -> Node:
        return replace(self, inputs=tuple(map(new, self.inputs)))


@dataclass(frozen=True, eq=False)
class Sorted(WholeOp):
    """The start of each row of its input, in a stable order in which NaN is the greatest.

    Attributes:
        is_place: Whether this is where each value was, and not the value.
    """

    axis: int
    descends: bool
    is_place: bool


@dataclass(frozen=True, eq=False)
class Spectrum(WholeOp):
    """The real or the imaginary part of the Fourier transform of each row of its input."""

    is_imaginary: bool


@dataclass(frozen=True, eq=False)
class Scattered(WholeOp):
    """Its last input, with updates from its first. The second has their coordinates in its rows.

    Attributes:
        combined: A place's value after an update, in terms of ``update_and_old``.
        op: The op that it was read from.
    """

    combined: Expr
    op: object = field(repr=False)


def update_and_old(element: str) -> tuple[Var, Var]:
    return accumulator(element, "update"), accumulator(element, "old")


Results = TypeVar("Results", Sorted, Spectrum)


@dataclass(frozen=True)
class RowStart(Generic[Results]):
    """One user of a sort or a transform, and how much of each row all of its users read."""

    user: Node
    results: tuple[Results, ...]
    count: float

    @property
    def reader(self) -> Compute:
        require(self.count < float("inf"), "all of each row may be used")
        assert isinstance(self.user, Compute)
        return self.user


def row_starts(graph: Graph, kind: type[Results]) -> Iterator[tuple[Node, RowStart[Results]]]:
    ops: dict[object, list[Results]] = {}
    for node in graph.parts:
        if isinstance(node, kind) and node.kept is not None:
            ops.setdefault(getattr(node.kept, "owner", node.kept), []).append(node)
    for results in ops.values():
        axis = getattr(results[0], "axis", -1)
        users = dict.fromkeys(user or node for node in results for user in graph.users[node])
        computes = [user for user in users if isinstance(user, Compute)]
        ends = (e.point[axis].span[1] for c in computes for e in c.elements if e.node in results)
        count = max(ends) + 1 if len(computes) == len(users) else float("inf")
        yield from ((user, RowStart(user, tuple(results), count)) for user in users)
