"""Orders the loops of each sum as its data lies in memory, so that the innermost is contiguous."""

from dataclasses import replace

from dispatch_ir.loop_nest.algebra import combiner
from dispatch_ir.loop_nest.nest import Reduction
from dispatch_ir.rules import Rule, each, require
from rewrites.ir.nodes import Compute, Node, Weights, elements_in
from rewrites.options import Options

_Match = tuple[Compute, Reduction, Reduction]


def _sum_out_of_order(node: Node) -> _Match | None:
    for old in node.reductions if isinstance(node, Compute) else ():
        reads = [read for read in elements_in([old]) if not isinstance(read.node, Weights)]
        if isinstance(node, Compute) and isinstance(old, Reduction) and combiner(old) and reads:
            data = max(reads, key=lambda read: (not read.free <= old.free, read.node.size))
            loops = tuple(sorted(old.loops, key=lambda loop: -data.stride(loop.var)))
            if loops != old.loops:
                return node, old, replace(old, loops=loops)
    return None


def _may_reorder(found: _Match, options: Options) -> None:
    join = combiner(found[1])
    require(not (join and join.rounds and options.strict_fp), "--strict-fp forbids it")


def _reordered(found: _Match, _: Options) -> Node:
    node, old, new = found
    return node.changed({old: new})


RULE = Rule("order_sums", each(_sum_out_of_order), _reordered, _may_reorder, repeats=True)
