"""Chooses the order of each node's axes, so that channels lie side by side from end to end.

A product with weights puts the axis that only the weights have last. Any other node follows its
largest operand. Users read through the permutation, so no transpose is left between them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from dispatch_ir.loop_nest.expression import Var, walk
from dispatch_ir.loop_nest.nest import Attend, Reduction
from dispatch_ir.rules import Alternatives, Rule
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import (
    Compute,
    Element,
    Node,
    Part,
    Placed,
    Reshaped,
    Weights,
    axes,
    compute,
    is_constant,
    variables,
)
from rewrites.ir.products import product_of
from rewrites.options import Options

_Order = list[int]
_Item = TypeVar("_Item")


def _reordered(graph: Graph) -> Iterator[tuple[Node, Node]]:
    orders: dict[Node, _Order] = {}
    for node in graph.parts:
        if isinstance(node, Placed):
            order = _placed_order(node, orders, graph.users[node])
        elif isinstance(node, Compute):
            order = _order(node, orders)
        else:
            continue
        orders[node] = order
        moved = [axis for axis in order if node.shape[axis] != 1]
        if moved != sorted(moved) and not (isinstance(node, Compute) and node.is_view):
            point = axes(node.shape)
            yield (
                node,
                compute(node.shape, _permuted(node, order).at([point[axis] for axis in order])),
            )


def _order(node: Compute, orders: dict[Node, _Order]) -> _Order:
    loops, product = variables(node.shape), product_of(node)
    reads = [each for each in node.elements if not isinstance(each.node, Weights)]
    last: Sequence[Var] = ()
    if product and is_constant(product.right):
        last = product.own_loops(product.right)
    elif isinstance(attend := next(iter(node.reductions), None), Attend):
        reads = [each for each in walk([attend.query]) if isinstance(each, Element)]
        last = list(attend.value.free - attend.query.free - attend.key.free)
    elif product and product.is_contraction and product.own_loops(product.left):
        reads = []
    main = max(reads, key=lambda each: (len(each.free & set(loops)), each.node.size), default=None)
    if main is None:
        return sorted(range(len(loops)), key=lambda axis: loops[axis] in last)
    order = orders.get(main.node, range(len(main.point)))
    shape = tuple(main.node.shape[axis] for axis in order)
    laid_out = Element(main.element, Node(shape, main.element), tuple(main.point[a] for a in order))
    ranked = iter(
        sorted((var for var in loops if var in main.free), key=laid_out.stride, reverse=True)
    )
    chosen = [next(ranked) if var in main.free else var for var in loops]
    return [loops.index(var) for var in sorted(chosen, key=lambda var: var in last)]


def _placed_order(node: Placed, orders: dict[Node, _Order], users: Sequence[Node | None]) -> _Order:
    """Follows the largest part, but keeps the axes that a window slides along out of the lanes."""
    plain = list(range(len(node.shape)))
    if any(user is None or isinstance(user, Reshaped) for user in users):
        return plain
    order = orders.get(max((part.node for part in node.parts), key=lambda part: part.size), plain)
    sliding = {
        axis
        for user in users
        if isinstance(user, Compute) and any(isinstance(r, Reduction) for r in user.reductions)
        for read in user.elements
        for axis, at in enumerate(read.point)
        if read.node is node and len(at.free) > 1
    }
    proper = [axis for axis in order if node.shape[axis] != 1]
    channels = [axis for axis in proper if axis not in sliding][-1:]
    return sorted(order, key=lambda axis: axis in channels) if sliding & set(proper[-1:]) else order


def _permuted(node: Node, order: _Order, *, is_part: bool = False) -> Node:
    """Gives a node whose axis ``n`` is axis ``order[n]`` of another. A part's is only a view."""

    def arranged(values: Sequence[_Item]) -> tuple[_Item, ...]:
        return tuple(values[axis] for axis in order)

    shape = arranged(node.shape)
    point = [axes(shape)[order.index(axis)] for axis in range(len(order))]
    if is_part:
        return compute(shape, node.at(point))
    if isinstance(node, Compute):
        return compute(shape, node.inlined(point))
    assert isinstance(node, Placed)
    parts = (
        Part(
            _permuted(part.node, order, is_part=True),
            arranged(part.offsets),
            arranged(part.strides),
        )
        for part in node.parts
    )
    return replace(node, shape=shape, parts=tuple(parts))


def _all_or_none(new: Node, _: Options) -> Alternatives:
    """Each node's order follows from that of its operands, so there is one choice for all."""
    return Alternatives({"channels last": lambda: new, "the model's": None}, "all layers")


RULE = Rule("layouts", _reordered, _all_or_none)
