"""Offers attention with its queries, keys and values in ``bf16``, under ``--max-error``."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from dispatch_ir.isa import dot_of
from dispatch_ir.loop_nest.expression import Expr, cast
from dispatch_ir.loop_nest.nest import Attend, substitute
from dispatch_ir.mlir.locations import origins
from dispatch_ir.rules import Alternatives, Rule, require
from rewrites.choosing import site_of
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import Compute, Node, axes, compute, elements_in
from rewrites.options import Options
from rewrites.rules.precision import EXACT, PRECISION
from rewrites.rules.rounding import BF16_NOISE

_ROUNDINGS = 6
"""Of the queries, twice, the keys, the weights and the values, as noise on the queries."""

_Match = tuple[Compute, Attend, str, Callable[[Node], Node]]


def _attentions(graph: Graph) -> Iterator[tuple[Node, _Match]]:
    narrowed = cache(lambda x: compute(x.shape, cast("truncf", x.at(axes(x.shape)), "bf16")))
    for node in graph.parts:
        if isinstance(node, Compute) and (own := origins(graph.layers.get(node, ()))):
            for attend in (each for each in node.reductions if isinstance(each, Attend)):
                yield node, (node, attend, f"{min(own)} {site_of(node)}", narrowed)


def _exact_or_halved(found: _Match, options: Options) -> Alternatives:
    require(dot_of("bf16", options.target), "the target has no instruction for bf16")
    site = found[2]
    if not options.ranges:
        return Alternatives({EXACT: None, "calibrated": None}, site, {"axes": []})
    require(site in options.ranges, "the samples do not reach it")
    noise = {"noise": [0.0, _ROUNDINGS * BF16_NOISE]}
    return Alternatives({EXACT: None, "bf16": partial(_halved, found)}, site, noise)


def _halved(found: _Match) -> Node:
    node, attend, _, narrowed = found
    reads = elements_in([attend.query, attend.key, attend.value])
    changes: dict[Expr, Expr] = {
        read: cast("extf", narrowed(read.node).at(read.point), "f32") for read in reads
    }
    return node.changed({attend: substitute([attend], changes)[0]})


RULE = Rule(PRECISION, _attentions, _exact_or_halved, rounds=True, approximates=True)
