"""Lays the weights of each contraction out at compile time, in the panels that its kernel reads.

A panel has the columns of one register tile for every step of the sum. For a dot instruction, the
steps of one group lie side by side.
"""

from functools import partial

from dispatch_ir.elements import is_float
from dispatch_ir.isa import dot_of
from dispatch_ir.loop_nest.algebra import balanced_factor, guards_of
from dispatch_ir.loop_nest.expression import Expr, Op, Var
from dispatch_ir.loop_nest.index import index
from dispatch_ir.problem import RefusedError
from dispatch_ir.rules import Alternatives, Rule, each, require
from rewrites.ir.evaluation import tabulated
from rewrites.ir.nodes import (
    Element,
    Narrow,
    Node,
    Packed,
    elements_in,
    is_constant,
    variables,
)
from rewrites.ir.products import Product, innermost, product_of
from rewrites.ir.sizes import extent_of, typical, volume
from rewrites.options import Options

_FEW_ROWS = range(7, 19)
"""So few have time to prefetch only a narrow panel while they work on the one before."""


def _product_with_weights(node: Node) -> Product | None:
    product = product_of(node)
    return product if product and product.is_contraction and _tables(product) else None


def _tables(product: Product) -> list[Element]:
    """Lists the reads of weights that a kernel streams."""
    columns, reads = set(product.own_loops(product.right)), elements_in([product.right])
    narrow = [read for read in reads if isinstance(read.node, Narrow) and columns & read.free]
    factor = product.right
    while isinstance(factor, Op) and len(factor.operands) == 1:
        factor = factor.operands[0]
    return narrow or [x for x in reads if x is factor and x.is_affine and is_constant(x)]


def _panel_widths(product: Product, options: Options) -> Alternatives:
    require(not guards_of([product.reduction], [product.node.body]), "its sum is rarely taken")
    column = innermost(product.node)
    if not column or column not in product.own_loops(product.right):
        raise RefusedError("the columns of its weights are not the last axis of its result")
    group = _group(product, options)
    return Alternatives(
        {
            f"panels of {width}" if width else "one panel": partial(
                _in_panels, product, column, width, group
            )
            for width in _widths(product, column, options)
        }
    )


def _in_panels(product: Product, column: Var, width: int, group: int) -> Node:
    changes: dict[Expr, Expr] = {
        read: packed
        for read in _tables(product)
        if column in read.free and (packed := _packed(read, product, column, width, group))
    }
    require(changes, "one panel holds all its columns")
    return product.node.changed(changes)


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


def _widths(product: Product, column: Var, options: Options) -> list[int]:
    """Lists the columns that a panel may have, the likeliest first. 0 is all of them."""
    target, columns, lanes = options.target, typical(extent_of(column)), options.lanes
    vectors: tuple[int, ...]
    if balanced_factor(product.reduction) and target.adds_from_memory:
        return [lanes]  # With one vector, each input is an operand in memory.
    if not product.own_loops(product.left):  # One row: a kernel streams several narrow panels.
        vectors = (3, 2, 4, 1)
    elif target.registers >= 32:
        rows = volume(product.own_loops(product.left))
        is_few = isinstance(rows, int) and rows in _FEW_ROWS and columns > 4 * lanes
        vectors = (2, 4, 3, 1) if is_few else (4, 3, 2, 1)
    else:  # An integer product needs a register of its own.
        vectors = (3, 2, 1) if is_float(product.reduction.element) else (2, 3, 1)
    even = [count * lanes for count in vectors if columns % (count * lanes) == 0]
    wide = [width for width in even if lanes < width < columns]
    if columns <= max(vectors[:2]) * lanes:
        return [0, *wide]
    return wide or list(dict.fromkeys([*even, 2 * lanes, vectors[0] * lanes]))


def _group(product: Product, options: Options) -> int:
    left, right = (x.parts[0] if isinstance(x, Op) else x for x in (product.left, product.right))
    dot = options.dot if product.reduction.element == "i32" else None
    if left.element == "i16" or (left.element == right.element == "bf16" and not options.strict_fp):
        dot = dot_of(left.element, options.target)
    has_rows = bool(product.own_loops(product.left))
    is_used = dot and dot.result == product.reduction.element and (has_rows or dot.element == "i8")
    steps = typical(extent_of(product.reduced[-1]))
    return dot.group if dot and is_used and steps % dot.group == 0 else 0


RULE = Rule("pack_weights", each(_product_with_weights), _panel_widths, pays=True)
