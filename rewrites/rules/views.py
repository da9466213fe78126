"""Lets a node that is both padded and used as it is be stored only once, inside its pad."""

from dispatch_ir.loop_nest.expression import Expr
from dispatch_ir.loop_nest.nest import Attend
from rewrites.graph import Compute, Element, Graph, Node, Placed, Replacements, compute, transformed


def read_inside_pads(graph: Graph) -> Replacements:
    homes: dict[Node, Placed] = {}
    for node in graph.nodes:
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
