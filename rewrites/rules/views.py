"""Lets a node that is both padded and used as it is be stored only once, inside its pad."""

from collections.abc import Iterator

from dispatch_ir.loop_nest.expression import Expr, transformed
from dispatch_ir.loop_nest.nest import Attend
from dispatch_ir.rules import Rule
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import Compute, Element, Node, Placed, compute


def _users_of_padded(graph: Graph) -> Iterator[tuple[Node, Node]]:
    homes: dict[Node, Placed] = {}
    for node in graph.parts:
        if isinstance(node, Placed) and (part := node.padded) and isinstance(part.node, Compute):
            others = [user for user in graph.users[part.node] if user is not node]
            if len(node.operands) == 1 and all(
                isinstance(user, Compute) and _may_move(user) for user in others
            ):
                homes[part.node] = node

    def moved(expr: Expr) -> Expr:
        if not isinstance(expr, Element) or expr.node not in homes:
            return expr
        pad = homes[expr.node]
        return pad.at([at + low for at, low in zip(expr.point, pad.parts[0].offsets, strict=True)])

    for user in graph.computes:
        if any(operand in homes for operand in user.operands):
            yield user, compute(user.shape, transformed(user.body, moved))


def _may_move(user: Compute) -> bool:
    """Attention reads whole axes only."""
    return not any(isinstance(each, Attend) for each in user.reductions)


RULE = Rule("read_inside_pads", _users_of_padded)
