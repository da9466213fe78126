"""Computes a convolution over an input with zeros between its pixels one phase at a time.

The outputs of one phase meet real pixels at the same taps, so each phase is a small dense
convolution, and no product has a zero in it.
"""

import itertools

from dispatch_ir.elements import ceil_div
from dispatch_ir.loop_nest.expression import Expr, Var, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Substitution, substitute
from dispatch_ir.rules import Rule, each, require
from rewrites.ir.nodes import (
    Element,
    Node,
    Part,
    Placed,
    axes,
    compute,
    new_loop,
    padded,
    variables,
)
from rewrites.ir.products import Product, product_of, times, total
from rewrites.ir.sizes import covering, floor_div, sized, typical
from rewrites.ir.windows import SlidingWindow, windows_of
from rewrites.options import Options

_MOST_PHASES = 64


_Match = tuple[Product, Element, Expr, Part]


def _over_dilated(node: Node) -> _Match | None:
    """Gives a product with its image, its other factor, and the pixels of that image."""
    product = product_of(node)
    for image, other in product.orders if product else ():
        if product and isinstance(image, Element) and (part := _dilated(image.node)):
            return product, image, other, part
    return None


def _dilated(node: Node) -> Part | None:
    """Gives the one part that is spread over zeros."""
    if not isinstance(node, Placed) or node.parts[1:] or node.background is not zero(node.element):
        return None
    return None if node.padded else node.parts[0]


def _by_phase(found: _Match, _: Options) -> Node:
    product, image, other, part = found
    windows = [w for w in windows_of(product, image) if part.strides[w.axis] > 1]
    require(
        len(windows) == sum(stride > 1 for stride in part.strides)
        and all(w.is_dense and w.output not in other.free for w in windows)
        and all(isinstance(part.offsets[w.axis], int) for w in windows),
        "no dense window slides along each dilated axis",
    )
    counts = (min(part.strides[w.axis], w.output.span[1] + 1) for w in windows)
    phases = list(itertools.product(*(range(int(count)) for count in counts)))
    require(len(phases) <= _MOST_PHASES, f"it has over {_MOST_PHASES} phases")
    # The dense input has every pixel that lies in the dilated one, or would if it were not zero.
    low = tuple(map(floor_div, part.offsets, part.strides))
    shape = tuple(
        sized(before + covering(size - offset, stride))
        for before, size, offset, stride in zip(
            low, image.node.shape, part.offsets, part.strides, strict=True
        )
    )
    dense = padded(part.node, shape, low, zero(image.element))
    parts = tuple(
        _phase(product, image, other, part, dict(zip(windows, phase, strict=True)), dense)
        for phase in phases
    )
    return Placed(product.node.shape, product.node.element, parts)


def _phase(
    product: Product,
    image: Element,
    other: Expr,
    part: Part,
    phase: dict[SlidingWindow, int],
    dense: Node,
) -> Part:
    outputs, rank = variables(product.node.shape), len(product.node.shape)
    shape, offsets, strides = list(product.node.shape), [0] * rank, [1] * rank
    for window, first in phase.items():
        axis, step = outputs.index(window.output), part.strides[window.axis]
        shape[axis], offsets[axis], strides[axis] = covering(shape[axis] - first, step), first, step
    own = axes(tuple(shape))
    values: dict[Var, Expr] = {
        var: at * s + o for var, at, s, o in zip(outputs, own, strides, offsets, strict=True)
    }
    loops, pixels, is_empty = {loop.var: loop for loop in product.reduction.loops}, {}, False
    for window, first in phase.items():
        step, start = (
            part.strides[window.axis],
            first + window.offset - typical(part.offsets[window.axis]) % part.strides[window.axis],
        )
        tap = -start % step
        count = ceil_div(window.taps - tap, step)
        loops[window.tap], is_empty = new_loop(max(count, 1)), is_empty or count <= 0
        taken = index(loops[window.tap].var if count > 1 else 0)
        values[window.tap] = taken * step + tap
        pixels[window.axis] = own[outputs.index(window.output)] + taken + (start + tap) // step
    bind = Substitution(values)
    point = [pixels.get(axis) or index(bind(at)) for axis, at in enumerate(image.point)]
    init = bind(product.reduction.inits[0])
    kept = tuple(loop for loop in loops.values() if loop.extent.constant != 1)
    summed = init if is_empty else total(kept, times(dense.at(point), bind(other)), init)
    marker = Var(product.reduction.element, "sum")
    [epilogue] = substitute([product.node.body], {product.reduction: marker})
    body = Substitution({marker: summed})(bind(epilogue))
    return Part(compute(tuple(shape), body), tuple(offsets), tuple(strides))


RULE = Rule("transposed_conv", each(_over_dilated), _by_phase, pays=True, can_lose=True)
