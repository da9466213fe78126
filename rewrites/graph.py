"""A function as a graph of tensors, each defined by an expression for one of its elements.

The expressions are those of ``dispatch_ir.loop_nest``, with ``Element`` in place of reads of
memory. A node that only moves elements is a view: its users read through it.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from propcache.api import cached_property

from dispatch_ir.loop_nest.expression import Change, Expr, Literal, Var, walk
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.nest import Attend, Loop, Reduction, Substitution, substitute
from dispatch_ir.sample import Array

Shape = tuple[int, ...]
Point = tuple[Index, ...]

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Node:
    """A tensor that lies in memory in row-major order. See ``sizes`` for dynamic shapes."""

    shape: Shape
    element: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def operands(self) -> tuple[Node, ...]:
        """The nodes that it is made from."""
        return ()

    def rebuilt(self, new: Callable[[Node], Node]) -> Node:
        """Gives the same definition over other operands."""
        return self

    def at(self, point: Sequence[Index | int]) -> Expr:
        """Reads one element."""
        indices = (index(0 if n == 1 else i) for i, n in zip(point, self.shape, strict=True))
        return Element(self.element, self, tuple(indices))


@dataclass(frozen=True, eq=False)
class Element(Expr):
    """One element of a node."""

    node: Node
    point: Point

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.point

    def map(self, change: Change) -> Expr:
        return Element(self.element, self.node, tuple(index(change(at)) for at in self.point))

    @cached_property
    def is_affine(self) -> bool:
        """Whether its place is a linear function of the loops, and so needs no gather."""
        products = (product for at in self.point for product, _ in at.terms if product)
        return all(len(product) == 1 and isinstance(product[0], Var) for product in products)

    def stride(self, var: Var) -> int:
        """Gives about how far in memory a step of a loop moves it."""
        steps = [(step.constant or 0) if (step := at.stride(var)) else 1 for at in self.point]
        return sum(
            abs(step) * math.prod(self.node.shape[axis + 1 :]) for axis, step in enumerate(steps)
        )


@dataclass(frozen=True, eq=False)
class Source(Node):
    """A value that the function gets, or computes by an op that no rule knows."""

    value: object = field(repr=False)


@dataclass(frozen=True, eq=False)
class Dimension(Source):
    """An ``index`` that follows from the sizes of the function's arguments."""

    value: Index = field(repr=False)


@dataclass(frozen=True, eq=False)
class Weights(Node):
    """A constant."""

    array: Array = field(repr=False)


@dataclass(frozen=True, eq=False)
class Narrow(Weights):
    """Weights, or their scales, that only a kernel may widen."""


@dataclass(frozen=True, eq=False)
class Packed(Weights):
    """Weights that lie in tiles, as ``linalg.pack`` would lay them out. ``array`` is not tiled.

    Attributes:
        tiles: An axis and the size of its tile, with the axis that varies fastest last.
    """

    tiles: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Compute(Node):
    """Has ``body`` at the point ``axes(shape)``. Unless it is a view, it becomes one dispatch."""

    body: Expr = field(repr=False)

    @cached_property
    def elements(self) -> list[Element]:
        return elements_in([self.body])

    @cached_property
    def operands(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(element.node for element in self.elements))

    @cached_property
    def reductions(self) -> list[Reduction | Attend]:
        return [expr for expr in walk([self.body]) if isinstance(expr, Reduction | Attend)]

    @property
    def subscripts(self) -> list[Index]:
        """All its index arithmetic, but not the extents of its sums."""
        extents = {loop.extent for each in self.reductions for loop in each.loops}
        return [e for e in walk([self.body]) if isinstance(e, Index) and e not in extents]

    @property
    def is_view(self) -> bool:
        body = self.body
        return isinstance(body, Literal) or (isinstance(body, Element) and body.is_affine)

    def rebuilt(self, new: Callable[[Node], Node]) -> Node:
        return compute(self.shape, redirected(self.body, new))

    def at(self, point: Sequence[Index | int]) -> Expr:
        return self.inlined(point) if self.is_view else super().at(point)

    def inlined(self, point: Sequence[Index | int]) -> Expr:
        """Gives the expression for one element."""
        values = zip(variables(self.shape), map(index, point), strict=True)
        return Substitution({var: at for var, at in values if at is not index(var)})(self.body)

    def changed(self, changes: Mapping[Expr, Expr]) -> Node:
        """Puts expressions in the place of others."""
        return compute(self.shape, substitute([self.body], changes)[0])


@dataclass(frozen=True)
class Part:
    """A node, and the strided window of another that it fills."""

    node: Node
    offsets: Shape
    strides: Shape


@dataclass(frozen=True, eq=False)
class Placed(Node):
    """Parts that do not overlap, on a background if they leave gaps: a pad or a concatenation."""

    parts: tuple[Part, ...]
    background: Expr | None = None

    @cached_property
    def operands(self) -> tuple[Node, ...]:
        scalars = elements_in([self.background] if self.background else [])
        return tuple(dict.fromkeys(each.node for each in (*self.parts, *scalars)))  # type: ignore[attr-defined]

    @property
    def padded(self) -> Part | None:
        """Its one part, if it is a plain pad."""
        first, *others = self.parts
        return first if not others and set(first.strides) <= {1} else None

    def rebuilt(self, new: Callable[[Node], Node]) -> Node:
        parts = tuple(replace(part, node=new(part.node)) for part in self.parts)
        background = self.background and redirected(self.background, new)
        return replace(self, parts=parts, background=background)


@dataclass(frozen=True, eq=False)
class Reshaped(Node):
    """The memory of another node under another shape."""

    source: Node

    @cached_property
    def operands(self) -> tuple[Node, ...]:
        return (self.source,)

    def rebuilt(self, new: Callable[[Node], Node]) -> Node:
        return reshaped(new(self.source), self.shape)


def variables(shape: Shape) -> list[Var]:
    """Gives the loop of each axis. A body never has that of an axis of size 1."""
    return [Var("index", f"d{axis:02}", (0, size - 1)) for axis, size in enumerate(shape)]


def axes(shape: Shape) -> Point:
    """Gives the point that a body of some shape is written for."""
    return tuple(index(var if var.span[1] else 0) for var in variables(shape))


def extent_of(var: Var) -> int:
    return int(var.span[1]) + 1


def new_loop(extent: int) -> Loop:
    """Makes a loop to reduce over, whose name no other has."""
    return Loop.over(f"k{next(_serials):06}", index(extent))


def compute(shape: Shape, body: Expr) -> Node:
    """Makes a node, unless it would be a plain copy of another."""
    if isinstance(body, Element) and (body.node.shape, body.point) == (shape, axes(shape)):
        return body.node
    return Compute(shape, body.element, body)


def over(loops: Sequence[Var], body: Expr) -> Expr:
    """Gives a node to an expression, with an axis for each of some loops, and reads that."""
    shape = tuple(map(extent_of, loops))
    node = compute(shape, Substitution(dict(zip(loops, axes(shape), strict=True)))(body))
    return node.at([index(var) for var in loops])


def weights(array: Array, element: str) -> Node:
    """Makes a constant. One of equal elements needs no memory."""
    words = array.reshape(-1).view(f"u{array.itemsize}")
    if (words[:64] == words[0]).all() and (words == words[0]).all():
        return Compute(array.shape, element, Literal(element, array.flat[0].item() * 1))
    return Weights(array.shape, element, array)


def reshaped(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    if isinstance(node, Weights):
        return Weights(shape, node.element, node.array.reshape(shape))
    return (
        reshaped(node.source, shape)
        if isinstance(node, Reshaped)
        else Reshaped(shape, node.element, node)
    )


def padded(node: Node, shape: Shape, low: Shape, background: Expr) -> Node:
    """Surrounds a node, which starts at ``low``."""
    if shape == node.shape:
        return node
    return Placed(shape, node.element, (Part(node, low, (1,) * len(shape)),), background)


def elements_in(exprs: Iterable[Expr]) -> list[Element]:
    return [expr for expr in walk(exprs) if isinstance(expr, Element)]


def is_constant(expr: Expr) -> bool:
    """Tells whether an expression reads nothing but weights, and no running sum."""
    is_closed = all(var.element == "index" for var in expr.free)
    return is_closed and all(isinstance(each.node, Weights) for each in elements_in([expr]))


def transformed(expr: Expr, change: Change) -> Expr:
    """Changes each subexpression, after its parts."""
    done: dict[Expr, Expr] = {}

    def visit(part: Expr) -> Expr:
        if part not in done:
            done[part] = change(part.map(visit))
        return done[part]

    return visit(expr)


def redirected(expr: Expr, new: Callable[[Node], Node]) -> Expr:
    """Has an expression read other nodes."""
    return transformed(expr, lambda e: new(e.node).at(e.point) if isinstance(e, Element) else e)


def upstream(roots: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """Lists some nodes and those that they are made from, producers first."""
    order: dict[Node, None] = {}
    pending: list[tuple[Node, Iterator[Node]]] = []
    for root in roots:
        pending.append((root, iter(root.operands if enter(root) else ())))
        while pending:
            operand = next((each for each in pending[-1][1] if each not in order), None)
            if operand is None:
                order[pending.pop()[0]] = None
            else:
                pending.append((operand, iter(operand.operands if enter(operand) else ())))
    return list(order)


@dataclass(frozen=True)
class Graph:
    """All that leads to ``results``, which are the values that the rest of the function uses."""

    results: tuple[Node, ...]

    @cached_property
    def nodes(self) -> list[Node]:
        """Producers come first."""
        return upstream(self.results)

    @cached_property
    def computes(self) -> list[Compute]:
        return [node for node in self.nodes if isinstance(node, Compute)]

    @cached_property
    def users(self) -> Mapping[Node, list[Node | None]]:
        """The users of each node. ``None`` stands for the rest of the function."""
        users: dict[Node, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
        for node in self.results:
            users[node].append(None)
        return users

    def replaced(self, replacements: Mapping[Node, Node]) -> Graph:
        final: dict[Node, Node] = {}

        def settle(node: Node) -> None:
            is_same = all(final[operand] is operand for operand in node.operands)
            final[node] = node if is_same else node.rebuilt(final.__getitem__)

        def finish(root: Node) -> None:
            for node in upstream(
                [root], lambda each: each not in final and each not in replacements
            ):
                if node in replacements and node not in final:
                    finish(replacements[node])
                    final[node] = final[replacements[node]]
                elif node not in final:
                    settle(node)

        for node in self.nodes:
            finish(node)
        return Graph(tuple(final[node] for node in self.results))


Replacements = Iterator[tuple[Node, Node]]
