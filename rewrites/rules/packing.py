"""Lays the weights of each contraction out at compile time, in the panels that its kernel reads.

A panel has the columns of one register tile for every step of the sum. For a dot instruction, the
steps of one group lie side by side.
"""

from dispatch_ir.elements import is_float
from dispatch_ir.loop_nest.expression import Expr, Op, Var
from dispatch_ir.loop_nest.index import index
from rewrites.evaluation import tabulated
from rewrites.graph import (
    Element,
    Graph,
    Narrow,
    Packed,
    Replacements,
    Weights,
    elements_in,
    extent_of,
    variables,
)
from rewrites.options import Options
from rewrites.products import Product, innermost, product_of


def pack_weights(graph: Graph, options: Options, *, is_narrow: bool = False) -> Replacements:
    """``is_narrow`` takes the second choice of a panel's width, where there is one."""
    for product in filter(None, map(product_of, graph.nodes)):
        column, reads = innermost(product.node), elements_in([product.right])
        if not column or column not in product.own_loops(product.right):
            continue
        width, group = _panel(product, column, options, is_narrow), _group(product, options)
        tables = [read for read in reads if isinstance(read.node, Narrow) and column in read.free]
        changes = {
            read: packed
            for read in tables or filter(None, [_weights_in(product.right)])
            if (packed := _packed(read, product, column, width, group))
        }
        if changes:
            yield product.node, product.node.changed(dict(changes.items()))


def _packed(read: Element, product: Product, column: Var, width: int, group: int) -> Expr | None:
    batch = [v for v in variables(product.node.shape) if v in read.free and v is not column]
    reduced = [var for var in product.reduced if var in read.free]
    loops = [*batch, column, *reduced] if width else [*batch, *reduced, column]
    tiles = [(loops.index(column), width)] if width else []
    if group and reduced[-1:] == product.reduced[-1:]:
        tiles.append((loops.index(reduced[-1]), group))
    if not tiles:
        return None
    array = tabulated(read, loops)
    return Packed(array.shape, read.element, array, tuple(tiles)).at(list(map(index, loops)))


def _weights_in(factor: Expr) -> Element | None:
    while isinstance(factor, Op) and len(factor.operands) == 1:
        factor = factor.operands[0]
    is_weights = isinstance(factor, Element) and isinstance(factor.node, Weights)
    return factor if is_weights and isinstance(factor, Element) and factor.is_affine else None


def _panel(product: Product, column: Var, options: Options, is_narrow: bool) -> int:
    """Gives the columns of a panel, or 0 if there are too few for two."""
    target, columns, lanes = options.target, extent_of(column), options.lanes
    vectors: tuple[int, ...]
    if not product.own_loops(product.left):  # One row: a kernel streams several narrow panels.
        vectors = (3, 2, 4, 1)
    elif target.registers >= 32:
        vectors = (4, 3, 2, 1)
    else:  # An integer product needs a register of its own.
        vectors = (3, 2, 1) if is_float(product.reduction.element) else (2, 3, 1)
    even = [count * lanes for count in vectors if columns % (count * lanes) == 0]
    if columns <= max(vectors[:2]) * lanes and not (is_narrow and even[1:]):
        return 0
    wide = [width for width in even if width > lanes]
    return (wide[is_narrow:] or even or [2 * lanes])[0]


def _group(product: Product, options: Options) -> int:
    dot, steps = options.dot, extent_of(product.reduced[-1])
    has_dot = dot and product.reduction.element == "i32" and product.own_loops(product.left)
    return dot.group if dot and has_dot and steps % dot.group == 0 else 0
