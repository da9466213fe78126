"""Orders the loops of each sum as its data lies in memory, so that the innermost is contiguous."""

from dataclasses import replace

from dispatch_ir.loop_nest.algebra import combiner
from dispatch_ir.loop_nest.expression import Expr
from dispatch_ir.loop_nest.nest import Reduction
from rewrites.graph import Graph, Replacements, Weights, compute, elements_in, transformed
from rewrites.options import Options


def order_sums(graph: Graph, options: Options) -> Replacements:
    def ordered(expr: Expr) -> Expr:
        join = combiner(expr) if isinstance(expr, Reduction) else None
        if not isinstance(expr, Reduction) or not join or (join.rounds and options.strict_fp):
            return expr
        reads = (read for read in elements_in([join.term]) if not isinstance(read.node, Weights))
        if not (data := max(reads, key=lambda read: read.node.size, default=None)):
            return expr
        return replace(
            expr, loops=tuple(sorted(expr.loops, key=lambda loop: -data.stride(loop.var)))
        )

    for node in graph.computes:
        if node.reductions and (body := transformed(node.body, ordered)) is not node.body:
            yield node, compute(node.shape, body)
