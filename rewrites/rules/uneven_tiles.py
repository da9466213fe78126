"""Finds, at run time, the outputs of a convolution that Winograd's transforms would spoil.

A pixel's weight is the sum of its channels' magnitudes, each counted as strongly as the filters
read it. An output is safe if no pixel of its tile far outweighs its own window, and none is huge.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, arith, compare, zero
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.nest import Substitution, accumulator, fold
from dispatch_ir.sample import Array
from rewrites.ir.evaluation import tabulated
from rewrites.ir.nodes import Element, Node, Placed, axes, compute, new_loop, reshaped, weights
from rewrites.ir.products import Product, times, total
from rewrites.ir.sizes import Shape, covering, extent_of
from rewrites.ir.windows import SlidingWindow, at_pixel

_WIDEST_RATIO = Literal("f32", 32.0)
_HEAVIEST = Literal("f32", 2.0**80)
_WEAKEST_CHANNEL = 2.0**-20
"""Below these two, no transform overflows."""
_PADDING = Literal("f32", -(2.0**-100))
"""Marks a pixel, and adds nothing to a sum."""
_HALF = Literal("f32", 0.5)


def uneven_tiles(
    product: Product, image: Element, source: Expr, windows: Sequence[SlidingWindow], side: int
) -> Expr:
    """Gives the test for each output. ``source`` reads the image where it covers whole tiles."""
    outputs = [window.output for window in windows]
    batch = [var for var in product.own_loops(image) if var not in outputs]
    sizes, (down, across) = (
        tuple(map(extent_of, batch)),
        (covering(extent_of(x), side) for x in outputs),
    )
    pixels = _pixel_weights(
        product, image, source, windows, batch, (*sizes, down * side + 2, across * side + 2)
    )
    shape = (*sizes, down, side, across, side)
    *at_batch, row, y, column, x = axes(shape)

    def weight(down: Index, across: Index) -> Expr:
        return pixels.at([*at_batch, row * side + down, column * side + across])

    def real(i: Index, j: Index) -> Expr:
        own = weight(y + i, x + j)
        return arith("select", _compare("oeq", own, _PADDING), Literal("f32", math.inf), own)

    def seen(i: Index, j: Index) -> Expr:
        return times(weight(y + i, x + j), taps.at([i, j]))

    # The heaviest pixel of a window may be an outlier that meets a zero, so it does not count.
    taps = weights(_tap_strengths(product, windows), "f32")
    others = arith("subf", _folded("addf", 0.0, 3, seen), _folded("maximumf", 0.0, 3, seen))
    window = arith("maximumf", _folded("minimumf", math.inf, 3, real), times(others, _HALF))
    limit = arith("minimumf", times(window, _WIDEST_RATIO), _HEAVIEST)
    excess = compute(shape, arith("subf", _folded("maximumf", 0.0, side + 2, weight), limit))
    each = reshaped(excess, (*sizes, down * side, across * side))
    return _compare("ugt", each.at([index(var) for var in (*batch, *outputs)]), zero("f32"))


def _folded(name: str, start: float, side: int, value: Callable[[Index, Index], Expr]) -> Expr:
    loops = new_loop(side), new_loop(side)
    so_far, each = accumulator("f32", loops[0].name), value(*(index(x.var) for x in loops))
    return fold(loops, so_far, Literal("f32", start), arith(name, so_far, each))


def _tap_strengths(product: Product, windows: Sequence[SlidingWindow]) -> Array:
    """Gives for each tap the least share that it has of a filter's strongest one."""
    taps = [window.tap for window in windows]
    [channel], [column] = {*product.reduced} - {*taps}, product.own_loops(product.right)
    sums = np.abs(tabulated(product.right, [*taps, column, channel])).sum(axis=-1)
    strongest = sums.max(axis=(0, 1))
    shares = np.divide(sums, strongest, out=np.ones_like(sums), where=strongest > 0)
    return np.asarray(shares.min(axis=-1), np.float32)


def _pixel_weights(
    product: Product,
    image: Element,
    source: Expr,
    windows: Sequence[SlidingWindow],
    batch: Sequence[Var],
    shape: Shape,
) -> Node:
    [channel] = (var for var in product.reduced if all(var is not w.tap for w in windows))
    filters = tabulated(product.right, [channel, *(product.right.free - {channel})])
    strengths = np.abs(filters).reshape(len(filters), -1).max(axis=1)
    strengths = np.maximum(strengths / (strengths.max() or 1), _WEAKEST_CHANNEL, dtype=np.float32)
    *at_batch, y, x = axes(shape)
    loop = new_loop(extent_of(channel))
    place = {
        **dict(zip(batch, at_batch, strict=True)),
        channel: loop.var,
        **at_pixel(windows, (y, x)),
    }
    magnitude = Op("f32", "math.absf", (Substitution(place)(source),))
    weight = total((loop,), times(magnitude, weights(strengths, "f32").at([index(loop.var)])))
    is_real = arith("andi", *map(_is_in_image, (image, image), windows, (y, x)))
    return compute(shape, arith("addf", weight, arith("select", is_real, zero("f32"), _PADDING)))


def _is_in_image(image: Element, window: SlidingWindow, at: Index) -> Expr:
    """Tells the image from the zeros around it, which would make each tile at an edge uneven."""
    node, at = image.node, at + window.offset
    if isinstance(node, Placed) and node.background is zero("f32") and (part := node.padded):
        node, at = part.node, at - part.offsets[window.axis]
    return compare("ult", at, index(node.shape[window.axis]))


def _compare(predicate: str, left: Expr, right: Expr) -> Expr:
    return Op("i1", "arith.cmpf", (left, right), predicate)
