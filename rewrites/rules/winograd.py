"""Computes dense 3x3 convolutions in ``f32`` by Winograd's minimal filtering.

A tile of 4x4 outputs takes 36 products in place of 144, and one of 2x2 takes 16 in place of 36.
The filters are transformed at compile time and grow, so they pay only if enough tiles reuse them.
Each output of a tile rounds as its largest input does, so an uneven tile takes the direct sum.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from dispatch_ir.elements import ceil_div
from dispatch_ir.loop_nest.expression import Expr, Literal, arith, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Substitution, substitute
from dispatch_ir.rules import Alternatives, Rule, each, require
from rewrites.ir.evaluation import tabulated
from rewrites.ir.nodes import (
    Element,
    Node,
    Part,
    Placed,
    axes,
    compute,
    is_constant,
    new_loop,
    padded,
    variables,
    weights,
)
from rewrites.ir.products import Product, innermost, product_of, times, total
from rewrites.ir.sizes import Size, covering, extent_of, static, typical, volume
from rewrites.ir.windows import SlidingWindow, at_pixel, windows_of
from rewrites.options import Options
from rewrites.rules.uneven_tiles import uneven_tiles

_Matrix = Sequence[Sequence[float]]
_POINTS = {2: (0, 1, -1), 3: (0, 1, -1, 2), 4: (0, 1, -1, 2, -2)}
"""By the side of a tile: where its polynomials are evaluated, beside infinity."""
_TRANSFORM_COST = 36
"""Of one element of a transformed tile, in and out of memory. The unit is one multiply-add."""
_WEIGHT_COST = 12
"""Of bringing one weight from memory."""
_WORTH_IT = 0.9
_NEAR = 1.6


_Match = tuple[Product, Element, list[SlidingWindow]]


def _three_by_three(node: Node) -> _Match | None:
    product = product_of(node)
    if product and isinstance(image := product.left, Element) and is_constant(product.right):
        windows = windows_of(product, image)
        if image.element == "f32" and [window.taps for window in windows] == [3, 3]:
            return product, image, windows
    return None


def _is_plain(found: _Match, _: Options) -> None:
    product, image, windows = found
    channels = [var for var in product.reduced if all(var is not w.tap for w in windows)]
    own = {*product.own_loops(product.left), *product.own_loops(product.right)}
    require(all(window.is_dense for window in windows), "it has a stride or a dilation")
    require(product.node.is_static and image.node.is_static, "its sizes are dynamic")
    require(
        len(channels) == 1
        and image.stride(channels[0]) == 1
        and product.own_loops(product.right) == [innermost(product.node)]
        and own == {var for var in variables(product.node.shape) if extent_of(var) != 1},
        "it has not one axis of channels, last on both sides",
    )


def _tiles_or_none(found: _Match, _: Options) -> Alternatives:
    """Offers what its estimate puts near the best, the likeliest first."""
    costs = _costs(found[0], found[2])
    sides = [
        n for n in sorted(costs, key=costs.__getitem__) if costs[n] < _NEAR * min(costs.values())
    ]
    require(any(sides), "its transforms would cost more than they save")
    return Alternatives(
        {f"{n}x{n}" if n else "direct": partial(_in_tiles, found, n) if n else None for n in sides}
    )


def _in_tiles(found: _Match, side: int) -> Node:
    product, image, windows = found
    sizes = [side * covering(extent_of(window.output), side) + 2 for window in windows]
    source = _extended(image, windows, sizes)
    quick = total((), _convolved(product, source, windows, side), product.reduction.inits[0])
    [direct] = substitute([product.reduction], {image: source})
    is_uneven = uneven_tiles(product, image, source, windows, side)
    return product.node.changed({product.reduction: arith("select", is_uneven, direct, quick)})


def _costs(product: Product, windows: Sequence[SlidingWindow]) -> dict[int, float]:
    """Estimates the work by the side of a tile, where 0 is the direct sum."""
    filters = typical(volume(product.own_loops(product.right)))
    channels = typical(volume(product.reduced)) // 9
    sizes = static(extent_of(window.output) for window in windows)
    images = product.node.size // filters // math.prod(sizes)

    def cost(side: int) -> float:
        tiles = images * math.prod(ceil_div(size, side) for size in sizes)
        products = channels * filters * (tiles + _WEIGHT_COST)
        return (side + 2) ** 2 * (products + _TRANSFORM_COST * tiles * (channels + filters))

    direct = 9 * channels * (product.node.size + _WEIGHT_COST * filters)
    return {0: _WORTH_IT * direct, **{side: cost(side) for side in _POINTS}}


def _matrices(side: int) -> tuple[_Matrix, _Matrix, _Matrix]:
    """Gives the transforms of inputs, filters and outputs, by Toom-Cook interpolation."""
    points, poly = _POINTS[side], np.polynomial.polynomial
    others = [[q for q in points if q != p] for p in points]
    inputs = [[*poly.polyfromroots(roots), 0] for roots in others] + [[*poly.polyfromroots(points)]]
    scales = [math.prod(p - q for q in roots) for p, roots in zip(points, others, strict=True)]
    filters = [[p**k / scale for k in range(3)] for p, scale in zip(points, scales, strict=True)]
    outputs = [[*(p**k for p in points), k == side - 1] for k in range(side)]
    return inputs, [*filters, [0, 0, 1]], outputs


def _combined(row: Sequence[float], values: Sequence[Expr]) -> Expr:
    """Adds the odd and the even terms apart, since rows for opposite points share those sums."""
    halves = []
    for parity in (0, 1):
        terms = [
            (float(w), value)
            for w, value in zip(row[parity::2], values[parity::2], strict=True)
            if w
        ]
        sign = math.copysign(1, terms[-1][0]) if terms else 0
        scaled = [(sign * w, value) for w, value in reversed(terms)]
        halves += [(sign, _weighted(scaled))] if terms else []
    return _weighted(sorted(halves, key=lambda half: -half[0]))


def _weighted(terms: Sequence[tuple[float, Expr]]) -> Expr:
    (weight, result), *others = terms
    result = result if weight == 1 else times(result, Literal("f32", weight))
    for weight, value in others:
        term = value if abs(weight) == 1 else times(value, Literal("f32", abs(weight)))
        result = arith("addf" if weight > 0 else "subf", result, term)
    return result


def _transformed(matrix: _Matrix, tile: Sequence[Sequence[Expr]]) -> list[list[Expr]]:
    """Gives ``matrix . tile . transpose(matrix)``."""
    half = [[_combined(row, values) for row in matrix] for values in tile]
    return [[_combined(row, column) for column in zip(*half, strict=True)] for row in matrix]


def _convolved(product: Product, source: Expr, windows: Sequence[SlidingWindow], side: int) -> Expr:
    inputs, filters, outputs = _matrices(side)
    [channel] = (var for var in product.reduced if all(var is not w.tap for w in windows))
    [column], span = product.own_loops(product.right), side + 2
    batch = [
        var for var in product.own_loops(product.left) if all(var is not w.output for w in windows)
    ]
    tiles = (*map(extent_of, batch), *(covering(extent_of(w.output), side) for w in windows))

    # Each tile's transform lies in one run: tiles, then the 36 or 16 places, then channels.
    shape = (*tiles, 1, extent_of(channel))
    *at_batch, down, across, _, at_channel = axes(shape)
    fixed = {**dict(zip(batch, at_batch, strict=True)), channel: at_channel}
    tile = [
        [
            Substitution({**fixed, **at_pixel(windows, (down * side + y, across * side + x))})(
                source
            )
            for x in range(span)
        ]
        for y in range(span)
    ]
    places = enumerate(itertools.chain(*_transformed(inputs, tile)))
    parts = (
        Part(compute(shape, value), (*[0] * len(tiles), n, 0), (1,) * len(shape))
        for n, value in places
    )
    spread = Placed((*tiles, span * span, shape[-1]), "f32", tuple(parts))

    taps = tabulated(product.right, [*(w.tap for w in windows), channel, column])
    grown = np.einsum("ay,bx,yxcf->abcf", filters, filters, taps, optimize=True).astype(np.float32)
    grown_weights = weights(grown.reshape(span * span, *taps.shape[2:]), "f32")
    shape, depth = (span * span, *tiles, extent_of(column)), new_loop(extent_of(channel))
    place, *at_tile, at_column = axes(shape)
    factors = (
        spread.at([*at_tile, place, index(depth.var)]),
        grown_weights.at([place, index(depth.var), at_column]),
    )
    multiplied = compute(shape, total((depth,), times(*factors)))

    shape = (*tiles, extent_of(column))
    tile = [[multiplied.at([y * span + x, *axes(shape)]) for x in range(span)] for y in range(span)]
    strides = (*[1] * len(batch), side, side, 1)
    parts = (
        Part(compute(shape, value), (*[0] * len(batch), y, x, 0), strides)
        for y, row in enumerate(_transformed(outputs, tile))
        for x, value in enumerate(row)
    )
    result = Placed(tuple(n * s for n, s in zip(shape, strides, strict=True)), "f32", tuple(parts))
    return result.at([index(var) for var in (*batch, *(w.output for w in windows), column)])


def _extended(image: Element, windows: Sequence[SlidingWindow], sizes: Sequence[Size]) -> Expr:
    """Pads an image at its far edges, so that it covers whole tiles."""
    node, shape = image.node, list(image.node.shape)
    for window, size in zip(windows, sizes, strict=True):
        shape[window.axis] = max(static([shape[window.axis], window.offset + size]))
    return padded(node, tuple(shape), (0,) * len(shape), zero("f32")).at(image.point)


RULE = Rule("winograd", each(_three_by_three), _tiles_or_none, _is_plain, rounds=True, pays=True)
