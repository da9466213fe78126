"""The tensors of a graph, most of them defined by an expression for one of their elements.

The expressions are those of ``dispatch_ir.loop_nest``, with ``Element`` in place of reads of
memory. A node that only moves elements is a view: its users read through it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import add

from propcache.api import cached_property

from dispatch_ir.loop_nest.expression import Change, Expr, Literal, Var, transformed, walk
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.nest import Attend, Loop, Reduction, Substitution, substitute
from dispatch_ir.printer import ExpressionPrinter
from dispatch_ir.sample import Array
from rewrites.ir.sizes import (
    Axis,
    Dimension,
    Shape,
    Size,
    extent_of,
    origin,
    sized,
    static,
    typical,
)

Point = tuple[Index, ...]

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Node:
    """A tensor that lies in memory in row-major order."""

    shape: Shape
    element: str

    @cached_property
    def typical_shape(self) -> tuple[int, ...]:
        return tuple(max(typical(size), 1) for size in self.shape)

    @property
    def size(self) -> int:
        """How many elements it typically has."""
        return math.prod(self.typical_shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @property
    def is_sum(self) -> bool:
        """Whether an element takes a whole loop over others, as that of a product or a sort."""
        return False

    @property
    def type(self) -> str:
        texts = (ExpressionPrinter([]).text(index(size)) for size in self.shape)
        return "x".join(
            [*(text if text.isdigit() else f"({text})" for text in texts), self.element]
        )

    @cached_property
    def operands(self) -> tuple[Node, ...]:
        """The nodes that it is made from."""
        return ()

    def rebuilt(self, new: Callable[[Node], Node]) -> Node:
        """Gives the same definition over other operands."""
        return self

    def at(self, point: Sequence[Size]) -> Expr:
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
        point = tuple(index(change(at)) for at in self.point)
        return self if point == self.point else Element(self.element, self.node, point)

    @cached_property
    def is_affine(self) -> bool:
        """Whether its place is a linear function of the loops, and so needs no gather."""
        return all(map(_is_linear, self.point))

    def stride(self, var: Var) -> int:
        """Gives about how far in memory a step of a loop moves it."""
        steps = [(step.constant or 0) if (step := at.stride(var)) else 1 for at in self.point]
        return sum(
            abs(step) * math.prod(self.node.typical_shape[axis + 1 :])
            for axis, step in enumerate(steps)
        )


def _is_linear(at: Index) -> bool:
    """It may start at a dynamic place, if it rises from there."""
    moving = [term for term in at.terms if term[0] and not all(map(_is_dimension, term[0]))]
    is_plain = all(len(product) == 1 and isinstance(product[0], Axis) for product, _ in moving)
    return is_plain and (isinstance(origin(at), int) or all(weight > 0 for _, weight in moving))


def _is_dimension(expr: Expr) -> bool:
    return isinstance(expr, Dimension)


@dataclass(frozen=True, eq=False)
class Source(Node):
    """A value that the function gets, or computes by an op that no rule knows."""

    value: object = field(repr=False)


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
    def is_sum(self) -> bool:
        return bool(self.reductions)

    @property
    def is_view(self) -> bool:
        body = self.body
        return isinstance(body, Literal) or (isinstance(body, Element) and body.is_affine)

    def rebuilt(self, new: Callable[[Node], Node]) -> Node:
        return compute(self.shape, redirected(self.body, new))

    def at(self, point: Sequence[Size]) -> Expr:
        return self.inlined(point) if self.is_view else super().at(point)

    def inlined(self, point: Sequence[Size]) -> Expr:
        """Gives the expression for one element."""
        values = zip(variables(self.shape), map(index, point), strict=True)
        return Substitution({var: at for var, at in values if at is not index(var)})(self.body)

    def with_body(self, body: Expr) -> Node:
        return self if body is self.body else compute(self.shape, body)

    def changed(self, changes: Mapping[Expr, Expr]) -> Node:
        """Puts expressions in the place of others."""
        return self.with_body(substitute([self.body], changes)[0])


@dataclass(frozen=True)
class Part:
    """A node, and the strided window of another that it fills."""

    node: Node
    offsets: Shape
    strides: tuple[int, ...]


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

    @property
    def has_margins(self) -> bool:
        """Whether it is a pad whose margins the dispatch of its part can write."""
        part = self.padded
        if not part or not isinstance(self.background, Literal) or self.element == "i1":
            return False
        is_static = all(isinstance(n, int) for n in (*self.shape, *part.offsets, *part.node.shape))
        sizes = zip(self.typical_shape, part.node.shape, strict=True)
        return is_static and all(own != 0 and (own != 1 or whole == 1) for whole, own in sizes)

    def rebuilt(self, new: Callable[[Node], Node]) -> Node:
        parts = tuple(replace(part, node=new(part.node)) for part in self.parts)
        background = self.background and redirected(self.background, new)
        placed = replace(self, parts=parts, background=background)
        return placed._taken_apart() or placed

    def _taken_apart(self) -> Node | None:
        """Gives the node that its parts are all of, each from the place that it is put back in."""
        wholes = self.parts[0].node.operands
        if self.background or len(wholes) != 1 or wholes[0].shape != self.shape:
            return None
        for part in self.parts:
            point = axes(part.node.shape)
            places = zip(point, part.strides, part.offsets, strict=True)
            if part.node.at(point) is not wholes[0].at([a * s + o for a, s, o in places]):
                return None
        return wholes[0]


@dataclass(frozen=True, eq=False)
class Reshaped(Node):
    """The memory of another node under another shape."""

    source: Node

    @cached_property
    def operands(self) -> tuple[Node, ...]:
        return (self.source,)

    def rebuilt(self, new: Callable[[Node], Node]) -> Node:
        return reshaped(new(self.source), self.shape)


@dataclass(frozen=True, eq=False)
class Stage(Reshaped):
    """Is computed by the one dispatch that reads it, and never stored whole."""

    def rebuilt(self, new: Callable[[Node], Node]) -> Node:
        return replace(self, source=new(self.source))


@lru_cache(maxsize=1024)
def variables(shape: Shape) -> tuple[Var, ...]:
    """Gives the loop of each axis. A body never has that of an axis of size 1."""
    return tuple(Axis.over(f"d{axis:02}", size) for axis, size in enumerate(shape))


@lru_cache(maxsize=1024)
def axes(shape: Shape) -> Point:
    """Gives the point that a body of some shape is written for."""
    return tuple(index(var if var.span[1] else 0) for var in variables(shape))


def new_loop(extent: Size) -> Loop:
    """Makes a loop to reduce over, whose name no other has."""
    return Loop(Axis.over(f"k{next(_serials):06}", extent), index(extent))


def compute(shape: Shape, body: Expr) -> Node:
    """Makes a node, unless it would be a plain copy of another."""
    if isinstance(body, Element) and (body.node.shape, body.point) == (shape, axes(shape)):
        return body.node
    return Compute(shape, body.element, body)


def tensor_of(loops: Sequence[Var], body: Expr) -> Node:
    """Gives a node to an expression, with an axis for each of some loops."""
    shape = tuple(map(extent_of, loops))
    return compute(shape, Substitution(dict(zip(loops, axes(shape), strict=True)))(body))


def over(loops: Sequence[Var], body: Expr) -> Expr:
    """Reads an expression from a node of its own."""
    return tensor_of(loops, body).at([index(var) for var in loops])


def weights(array: Array, element: str) -> Node:
    """Makes a constant. One of equal elements needs no memory."""
    words = array.reshape(-1).view(f"u{array.itemsize}")
    if (words[:64] == words[0]).all() and (words == words[0]).all():
        return Compute(array.shape, element, Literal(element, array.flat[0].item() * 1))
    return Weights(array.shape, element, array)


def reshaped(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    if isinstance(node, Weights) and all(isinstance(size, int) for size in shape):
        return Weights(shape, node.element, node.array.reshape(static(shape)))
    return (
        reshaped(node.source, shape)
        if isinstance(node, Reshaped)
        else Reshaped(shape, node.element, node)
    )


def padded(node: Node, shape: Shape, low: Shape, background: Expr) -> Node:
    """Surrounds a node, which starts at ``low``. Two pads of one value become one."""
    if shape == node.shape:
        return node
    if isinstance(node, Placed) and node.background is background:
        moved = (
            replace(x, offsets=tuple(map(sized, map(add, x.offsets, low)))) for x in node.parts
        )
        return replace(node, shape=shape, parts=tuple(moved))
    return Placed(shape, node.element, (Part(node, low, (1,) * len(shape)),), background)


def elements_in(exprs: Iterable[Expr]) -> list[Element]:
    return [expr for expr in walk(exprs) if isinstance(expr, Element)]


def is_constant(expr: Expr) -> bool:
    """Tells whether an expression needs only weights and static loops, and so has a table."""
    parts = walk([expr])
    return all(isinstance(var, Axis) and isinstance(var.extent, int) for var in expr.free) and all(
        isinstance(part.node, Weights) if isinstance(part, Element) else not _is_dimension(part)
        for part in parts
    )


def opened(expr: Expr) -> Expr:
    """Gives what defines an element."""
    while isinstance(expr, Element) and isinstance(expr.node, Compute):
        expr = expr.node.inlined(expr.point)
    return expr


def redirected(expr: Expr, new: Callable[[Node], Node]) -> Expr:
    """Has an expression read other nodes."""
    return transformed(expr, lambda e: new(e.node).at(e.point) if isinstance(e, Element) else e)
