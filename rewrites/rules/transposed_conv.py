"""Computes a convolution over an input with zeros between its pixels one phase at a time.

The outputs of one phase meet real pixels at the same taps, so each phase is a small dense
convolution, and no product has a zero in it.
"""

import itertools
from collections.abc import Sequence

from dispatch_ir.elements import ceil_div
from dispatch_ir.loop_nest.expression import Expr, Var, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Substitution, substitute
from rewrites.graph import (
    Element,
    Graph,
    Node,
    Part,
    Placed,
    Replacements,
    axes,
    compute,
    extent_of,
    new_loop,
    padded,
    variables,
)
from rewrites.products import Product, product_of, times, total
from rewrites.windows import Window, windows_of

_MOST_PHASES = 64


def transposed_conv(graph: Graph) -> Replacements:
    for product in filter(None, map(product_of, graph.nodes)):
        for image, other in (product.left, product.right), (product.right, product.left):
            if isinstance(image, Element) and (part := _dilated(image.node)):
                windows = [w for w in windows_of(product, image) if part.strides[w.axis] > 1]
                is_covered = len(windows) == sum(stride > 1 for stride in part.strides)
                if is_covered and all(w.is_dense and w.output not in other.free for w in windows):
                    yield from _by_phase(product, image, other, part, windows)
                    break


def _dilated(node: Node) -> Part | None:
    """Looks through plain pads for the part that is spread over zeros."""
    if not isinstance(node, Placed) or node.parts[1:] or node.background is not zero(node.element):
        return None
    [part] = node.parts
    if not node.padded:
        return part
    inner = _dilated(part.node)
    offsets = inner and tuple(a + b for a, b in zip(inner.offsets, part.offsets, strict=True))
    return Part(inner.node, offsets, inner.strides) if inner and offsets else None


def _by_phase(
    product: Product, image: Element, other: Expr, part: Part, windows: Sequence[Window]
) -> Replacements:
    node, steps = product.node, [part.strides[window.axis] for window in windows]
    phases = list(
        itertools.product(
            *(range(min(step, extent_of(w.output))) for step, w in zip(steps, windows, strict=True))
        )
    )
    if len(phases) > _MOST_PHASES:
        return
    # The dense input has every pixel that lies in the dilated one, or would if it were not zero.
    low = tuple(offset // stride for offset, stride in zip(part.offsets, part.strides, strict=True))
    shape = tuple(
        before + ceil_div(size - offset, stride)
        for before, size, offset, stride in zip(
            low, image.node.shape, part.offsets, part.strides, strict=True
        )
    )
    dense = padded(part.node, shape, low, zero(image.element))
    parts = tuple(
        _phase(product, image, other, part, dict(zip(windows, phase, strict=True)), dense)
        for phase in phases
    )
    yield node, Placed(node.shape, node.element, parts)


def _phase(
    product: Product, image: Element, other: Expr, part: Part, phase: dict[Window, int], dense: Node
) -> Part:
    outputs, rank = variables(product.node.shape), len(product.node.shape)
    shape, offsets, strides = list(product.node.shape), [0] * rank, [1] * rank
    for window, first in phase.items():
        axis, step = outputs.index(window.output), part.strides[window.axis]
        shape[axis], offsets[axis], strides[axis] = ceil_div(shape[axis] - first, step), first, step
    own = axes(tuple(shape))
    values: dict[Var, Expr] = {
        var: at * s + o for var, at, s, o in zip(outputs, own, strides, offsets, strict=True)
    }
    loops, pixels, is_empty = {loop.var: loop for loop in product.reduction.loops}, {}, False
    for window, first in phase.items():
        step, start = (
            part.strides[window.axis],
            first + window.offset - part.offsets[window.axis] % part.strides[window.axis],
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
    kept = tuple(loop for loop in loops.values() if loop.extent.offset > 1)
    summed = init if is_empty else total(kept, times(dense.at(point), bind(other)), init)
    marker = Var(product.reduction.element, "sum")
    [epilogue] = substitute([product.node.body], {product.reduction: marker})
    body = Substitution({marker: summed})(bind(epilogue))
    return Part(compute(tuple(shape), body), tuple(offsets), tuple(strides))
