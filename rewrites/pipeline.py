"""The rules in the order in which they run, and the loop that checks each replacement."""

from collections import Counter
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass, field
from functools import partial

from rewrites.checking import difference
from rewrites.graph import Compute, Graph, Node, Replacements, Weights, upstream
from rewrites.options import Options
from rewrites.rules.attention import attention
from rewrites.rules.constants import fold_constants, fold_operands
from rewrites.rules.fusion import fuse
from rewrites.rules.integer_products import integer_products
from rewrites.rules.layouts import layouts
from rewrites.rules.merge_columns import merge_columns
from rewrites.rules.narrow_weights import narrow_weights
from rewrites.rules.order_sums import order_sums
from rewrites.rules.packing import pack_weights
from rewrites.rules.requantize import requantize
from rewrites.rules.sharing import share_kernels
from rewrites.rules.transposed_conv import transposed_conv
from rewrites.rules.views import read_inside_pads
from rewrites.rules.winograd import winograd
from rewrites.sizes import Sizes

Rule = Callable[[Graph, Options], Replacements]


def _plain(rule: Callable[[Graph], Replacements]) -> Rule:
    return lambda graph, _: rule(graph)


def _static(rule: Rule) -> Rule:
    """For a rule that computes with sizes, which the numbers for dynamic ones would not survive."""

    def restricted(graph: Graph, options: Options) -> Replacements:
        for old, new in rule(graph, options):
            if not any(options.sizes.is_dynamic(*node.shape) for node in (old, *old.operands)):
                yield old, new

    return restricted


PIPELINE: tuple[tuple[str, Rule], ...] = (
    ("integer_products", integer_products),
    ("narrow_weights", narrow_weights),
    ("fold_constants", fold_constants),
    ("attention", attention),
    ("layouts", _plain(layouts)),
    ("fuse", _plain(fuse)),
    ("merge_columns", _plain(merge_columns)),
    ("order_sums", order_sums),
    ("requantize", _plain(requantize)),
    ("transposed_conv", _static(_plain(transposed_conv))),
    ("winograd", _static(winograd)),
    ("fold_operands", fold_operands),
    ("pack_weights", pack_weights),
    ("pack_weights_narrow", partial(pack_weights, is_narrow=True)),
    ("read_inside_pads", _plain(read_inside_pads)),
    ("share_kernels", _plain(share_kernels)),
)


@dataclass
class Report:
    """What the rules did.

    Attributes:
        applied: How many nodes each rule replaced.
        failures: For each rule of which a replacement was taken back, the reason.
    """

    applied: Counter[str] = field(default_factory=Counter)
    failures: dict[str, str] = field(default_factory=dict)


def rewrite(graph: Graph, names: Collection[str], options: Options, report: Report) -> Graph:
    """Runs the rules of some names. A replacement that fails its check is left out."""
    for name, rule in PIPELINE:
        nodes, replacements = set(graph.nodes), {}
        for old, new in rule(graph, options) if name in names else ():
            if options.sizes.polynomials and _fixes_a_size(new, nodes, options.sizes):
                continue
            if fault := difference(old, new, nodes):
                report.failures.setdefault(name, fault)
            else:
                replacements[old] = new
                report.applied[name] += 1
        graph = graph.replaced(replacements) if replacements else graph
    return graph


def _fixes_a_size(new: Node, graph: Container[Node], sizes: Sizes) -> bool:
    """Tells whether a replacement is right only for the number that stands for a dynamic size."""
    added = [node for node in upstream([new], lambda node: node not in graph) if node not in graph]
    tables = (node for node in added if isinstance(node, Weights))
    subscripts = (at for node in added if isinstance(node, Compute) for at in node.subscripts)
    return any(sizes.is_dynamic(*table.shape) for table in tables) or sizes.occur_in(subscripts)
