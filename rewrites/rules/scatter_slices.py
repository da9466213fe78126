"""Scatters whole slices, where a model lists the coordinates of every element.

An element that goes to its own place on the last axes needs no coordinate for them.
"""

from dataclasses import replace

from dispatch_ir.loop_nest.expression import Expr, cast, zero
from dispatch_ir.rules import Rule, each, require
from rewrites.ir.nodes import Compute, Node, Part, Placed, axes, opened, variables
from rewrites.ir.whole_ops import Scattered
from rewrites.options import Options

_Match = tuple[Scattered, list[Expr]]


def _with_columns(node: Node) -> _Match | None:
    """Gives a scatter of single elements, and each of their coordinates."""
    if not isinstance(node, Scattered) or not isinstance(table := node.inputs[1], Placed):
        return None
    columns = [opened(part.node.at(axes(part.node.shape))) for part in table.parts]
    places = [(part.node.shape, part.offsets[-1]) for part in table.parts]
    wanted = [((*node.inputs[0].shape, 1), axis) for axis in range(len(node.shape))]
    return (node, columns) if places == wanted and table.shape[-1] == len(wanted) else None


def _has_its_rank(found: _Match, _: Options) -> None:
    require(len(found[0].inputs[0].shape) == len(found[1]), "its updates are flattened")


def _by_slices(found: _Match, _: Options) -> Node:
    node, columns = found
    updates, table, original = node.inputs
    loops, point, depth = variables(updates.shape), axes(updates.shape), len(columns)
    while depth > 1 and updates.shape[last := depth - 1] == original.shape[last]:
        own = cast("index_cast", point[last], table.element)
        is_own = columns[last] is own or (
            updates.shape[last] == 1 and columns[last] is zero(table.element)
        )
        if not is_own or any(loops[last] in column.free for column in columns[:last]):
            break
        depth = last
    shape = (*updates.shape[:depth], 1)
    parts = tuple(
        Part(Compute(shape, table.element, column), (*[0] * depth, axis), (1,) * len(shape))
        for axis, column in enumerate(columns[:depth])
    )
    rows = Placed((*shape[:-1], depth), table.element, parts)
    return replace(node, inputs=(updates, rows, original), kept=None)


RULE = Rule("scatter_slices", each(_with_columns), _by_slices, _has_its_rank, pays=True)
