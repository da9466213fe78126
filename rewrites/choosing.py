"""Chooses among a rule's alternatives: as for the same site or a similar one, or by a guess."""

import math
import re
from dataclasses import replace

from dispatch_ir.rules import Alternatives, LayerChoice, Report
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import Compute, Node
from rewrites.ir.sizes import typical
from rewrites.options import Picks

_NUMBER = re.compile(r"(?<![\w#])\d+|(?<=\dx)\d+")
"""A size, and not the width of a type or the number of an origin."""
_SIMILAR = 2.0
"""The sizes of similar sites differ by at most this factor, all together."""


def choose_option(
    picks: Picks, report: Report, rule: str, offer: Alternatives, old: Node, graph: Graph
) -> str:
    """Also notes the choice in a report."""
    site, options = offer.site or site_of(old), tuple(offer.options)
    usable = {at: x for (name, at), x in picks.items() if name == rule and x in options}
    ratios = {at: ratio for at in usable if (ratio := _ratio(site, at)) <= _SIMILAR}
    option = usable[min(ratios, key=ratios.__getitem__)] if ratios else options[0]
    if options[1:]:
        known = report.choices.get((rule, site), LayerChoice(rule, site, option, options))
        layers = dict.fromkeys((*known.layers, *graph.layers.get(old, ())))
        report.choices[rule, site] = replace(known, layers=tuple(layers), facts=offer.facts)
    return option


def site_of(node: Node) -> str:
    """Gives a text such as ``14x14x256xf32 of 3x3x256``: a result, and the loops of its sums."""
    sums = node.reductions if isinstance(node, Compute) else ()
    loops = "x".join(str(typical(loop.extent)) for each in sums for loop in each.loops)
    shape = "x".join([*(str(size) for size in node.typical_shape if size != 1), node.element])
    return f"{shape} of {loops}" if loops else shape


def _ratio(first: str, second: str) -> float:
    if _NUMBER.sub("", first) != _NUMBER.sub("", second):
        return math.inf
    pairs = zip(*(map(int, _NUMBER.findall(each)) for each in (first, second)), strict=True)
    return math.prod(max(*pair, 1) / max(min(pair), 1) for pair in pairs)
