"""Lets a narrow pad of a node be read inside a wider one, which saves a fill and a copy."""

from collections.abc import Iterator

from dispatch_ir.loop_nest.index import index
from dispatch_ir.rules import Rule, require
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import Compute, Node, Placed, axes, compute
from rewrites.options import Options

_Match = tuple[Placed, Placed]


def _pads_of_one_node(graph: Graph) -> Iterator[tuple[Node, _Match]]:
    for node, users in graph.users.items():
        pads = [x for x in users if isinstance(x, Placed) and x.padded and x.padded.node is node]
        for pad in pads:
            widest = max(pads, key=lambda other: other.size)
            if pad is not widest and all(isinstance(x, Compute) for x in graph.users[pad]):
                yield pad, (pad, widest)


def _inside(found: _Match, _: Options) -> Node:
    narrow, wide = found
    require(narrow.background is wide.background, "the pads have different values")
    point = []
    for axis, at in enumerate(axes(narrow.shape)):
        start = index(wide.parts[0].offsets[axis]) - narrow.parts[0].offsets[axis]
        room = index(wide.shape[axis]) - narrow.shape[axis] - start
        require(min(start.span[0], room.span[0]) >= 0, "neither pad holds the other")
        point.append(at + start)
    return compute(narrow.shape, wide.at(point))


RULE = Rule("share_pads", _pads_of_one_node, _inside)
