"""Joins neighbouring axes of a node that it treats as one, such as the heads of a projection."""

from dispatch_ir.loop_nest.index import index
from rewrites.graph import Compute, Graph, Replacements, axes, compute, reshaped
from rewrites.products import product_of


def merge_columns(graph: Graph) -> Replacements:
    """Gives a product one axis of columns, so that its weights can be cut into any panels."""
    for product in filter(None, map(product_of, graph.nodes)):
        node, users = product.node, graph.users[product.node]
        if len(product.own_loops(product.right)) < 2 or len(node.shape) < 2:
            continue
        *outer, rows, columns = node.shape
        shape = (*outer, rows * columns)
        merged = Compute(
            shape, node.element, node.inlined([*axes(shape)[:-1], index(0), axes(shape)[-1]])
        )
        *before, row, column = axes(node.shape)
        point = [*before, row * columns + column]
        if merged.inlined(point) is node.body:
            is_read = all(isinstance(user, Compute) for user in users)
            yield (
                node,
                compute(node.shape, merged.at(point)) if is_read else reshaped(merged, node.shape),
            )
