"""Scales the weights of an ``f32`` product to about 1, so that its kernel can sum in pairs.

Winograd's inner product adds weights to inputs, so both must be of one size. The rows' factors move
to the input and the columns' to the result. All are powers of two, which change no digit.
"""

from functools import partial

import numpy as np

from dispatch_ir.graph import BALANCED
from dispatch_ir.loop_nest.algebra import guards_of
from dispatch_ir.loop_nest.expression import Expr, Op, Var, arith, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.rules import Alternatives, Rule, each, require
from dispatch_ir.sample import Array
from rewrites.ir.evaluation import tabulated
from rewrites.ir.nodes import Element, Narrow, Node, is_constant, variables, weights
from rewrites.ir.products import Product, innermost, product_of, times, total
from rewrites.ir.sizes import extent_of, static, typical, volume
from rewrites.options import Options

_LEAST_ROWS = 16
"""With fewer, the weights do not come from memory fast enough."""
_LEAST_DEPTH = 24
_ROW_COST, _INPUT_COST, _OUTPUT_COST = 200, 5, 4
"""Of scaling a row, an element of it, and a result. The unit is one multiply-add."""
_WORTH_IT, _NEAR = 0.88, 0.97
_TINY, _TINY_SHARE = 2.0**-12, 1 / 200
_WIDEST = 2.0**40


def _product_with_weights(node: Node) -> Product | None:
    product = product_of(node)
    right = product.right if product and product.is_contraction else None
    is_plain = isinstance(right, Element) and not isinstance(right.node, Narrow)
    return product if right and is_plain and right.element == "f32" and is_constant(right) else None


def _balanced_or_not(product: Product, options: Options) -> Alternatives:
    columns, left = product.own_loops(product.right), product.left
    require(options.target.has_spare_adders, "the CPU cannot add beside its multiply-adds")
    require(not guards_of([product.reduction], [product.node.body]), "its sum is rarely taken")
    require(columns == [innermost(product.node)], "its columns are not the result's last axis")
    require(typical(volume(product.own_loops(left))) >= _LEAST_ROWS, "it has few rows")
    require(set(product.reduced) <= left.free & product.right.free, "a factor is constant in it")
    require(typical(extent_of(product.reduced[-1])) >= _LEAST_DEPTH, "its sum is short")
    depth, width = (typical(volume(loops)) for loops in (product.reduced, columns))
    cost = 2 / 3 + (_INPUT_COST + _ROW_COST / depth) / width + _OUTPUT_COST / depth
    require(cost < _NEAR, "scaling its rows would cost more than pairs save")
    both = {"in pairs": partial(_balanced, product), "term by term": None}
    pays = cost < _WORTH_IT and options.target.adds_from_memory
    return Alternatives(both if pays else dict(reversed(both.items())))


def _balanced(product: Product) -> Node:
    [column] = product.own_loops(product.right)
    batch = [x for x in variables(product.node.shape) if x in product.right.free - {column}]
    loops = [*batch, *product.reduced, column]
    table = tabulated(product.right, loops)
    depth = typical(volume(product.reduced))
    even, by_row, by_column = _evened(table.reshape(-1, depth, table.shape[-1]))
    left = times(product.left, _read(by_row, loops[:-1]))
    term = Op("f32", "arith.mulf", (left, _read(even, loops)), BALANCED)
    scaled = times(total(product.reduction.loops, term), _read(by_column, [*batch, column]))
    [init] = product.reduction.inits
    return product.node.changed(
        {product.reduction: scaled if init is zero("f32") else arith("addf", scaled, init)}
    )


def _read(array: Array, loops: list[Var]) -> Expr:
    return weights(array.reshape(static(map(extent_of, loops))), "f32").at(list(map(index, loops)))


def _evened(matrices: Array) -> tuple[Array, Array, Array]:
    """Gives weights of about 1, and the factors of their rows and of their columns.

    Rows get signs at random, so that the products of neighbours cancel whatever the input is.
    """
    peak = max(matrices.max(), -matrices.min())
    require(1 / _WIDEST < peak < _WIDEST, "its weights are too large or too small to square")
    squares = np.square(matrices, dtype=np.float64)
    rough = _root(squares.mean(axis=1))
    rows = _root(np.einsum("bkn,bn->bk", squares, _inverse(rough) ** 2) / rough.shape[1])
    columns = _root(np.einsum("bkn,bk->bn", squares, _inverse(rows) ** 2) / rows.shape[1])
    usual = _root(np.median(columns[columns > 0]) ** 2)
    rows *= usual * np.random.default_rng(0).choice([-1, 1], rows.shape)
    columns /= usual
    down, across = (_inverse(each).astype(np.float32) for each in (rows, columns))
    even = matrices * down[:, :, None]
    even *= across[:, None, :]
    tiny = (np.abs(even) < _TINY).sum(axis=1) - (down == 0).sum(axis=1, keepdims=True)
    require(
        tiny.max(where=across != 0, initial=0) <= 2 + _TINY_SHARE * rows.shape[1],
        "some outputs do not depend on all inputs, which would spoil them",
    )
    return even, rows.astype(np.float32), columns.astype(np.float32)


def _root(squares: Array) -> Array:
    """Gives the nearest powers of two that are not too small to invert, and 0 for 0."""
    exponents = np.rint(np.log2(np.maximum(squares, _WIDEST**-4)) / 2)
    return np.where(squares > 0, np.exp2(exponents), 0)


def _inverse(factors: Array) -> Array:
    return np.divide(1, factors, out=np.zeros_like(factors), where=factors != 0)


RULE = Rule(
    "balance_weights", each(_product_with_weights), _balanced_or_not, rounds=True, pays=True
)
