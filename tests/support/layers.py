"""Builds graphs of layers as importers give them, and computes them with the evaluator."""

import numpy as np

from dispatch_ir.loop_nest.expression import Literal, Op, arith, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import accumulator, fold
from dispatch_ir.rules import Report, rewrite
from dispatch_ir.storage import element_of
from dispatch_ir.target import Target
from rewrites.ir.checking import difference
from rewrites.ir.evaluation import Evaluator
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import Part, Placed, Source, axes, compute, new_loop, padded, weights
from rewrites.ir.products import times, total
from rewrites.ir.sizes import Dimension, floor_div, sized
from rewrites.options import Options
from rewrites.recipes import USUAL, rules_of
from tests.support.lowering import AVX2

_X86 = "x86_64-unknown-linux"
AVX512 = Target("avx512", _X86, "znver4", ("avx512f", "avx512bw", "avx512vl", "avx512vnni"), 1, 64)
NEON = Target("neon", "aarch64-unknown-linux", "cortex-a76", ("neon", "dotprod"), 1, 16)
TARGETS = (AVX2, AVX512, NEON)


def given_as(array, dynamic=()):
    """Gives a source whose value is an array. The sizes of some axes are symbols."""
    shape = tuple(
        index(Dimension("index", f"n{size}", (0, 1 << 40), size)) if axis in dynamic else size
        for axis, size in enumerate(array.shape)
    )
    return Source(shape, element_of(array.dtype), array)


def constant(array):
    return weights(np.ascontiguousarray(array), element_of(array.dtype))


def mapped(function, *nodes):
    """Applies a function of expressions. Axes of size 1 are broadcast."""
    shape = tuple(
        next((n for n in sizes if n != 1), 1)
        for sizes in zip(*(x.shape for x in nodes), strict=True)
    )
    return compute(shape, function(*(node.at(axes(shape)) for node in nodes)))


def transposed(node, order):
    shape = tuple(node.shape[axis] for axis in order)
    return compute(shape, node.at([axes(shape)[order.index(axis)] for axis in range(len(order))]))


def summed(extents, term):
    loops = list(map(new_loop, extents))
    point = [index(0 if loop.extent.constant == 1 else loop.var) for loop in loops]
    return total(tuple(loop for loop in loops if loop.extent.constant != 1), term(*point))


def matmul(left, right):
    shape = (*left.shape[:-1], right.shape[-1])
    *batch, row, column = axes(shape)
    own = batch[: len(right.shape) - 2]
    return compute(
        shape,
        summed(
            left.shape[-1:], lambda k: times(left.at([*batch, row, k]), right.at([*own, k, column]))
        ),
    )


def convolved(image, filters, strides=(1, 1), pads=(0, 0, 0, 0), is_depthwise=False):
    """Takes channels first. ``pads`` has both starts and then both ends."""
    (batch, _, *sizes), (count, depth, *taps) = image.shape, filters.shape
    sizes = [size + low + high for size, low, high in zip(sizes, pads, pads[2:], strict=False)]
    image = padded(image, (*image.shape[:2], *sizes), (0, 0, *pads[:2]), zero(image.element))
    steps = zip(sizes, taps, strides, strict=True)
    shape = (batch, count, *(sized(floor_div(size - n, stride) + 1) for size, n, stride in steps))
    n, f, y, x = axes(shape)

    def term(c, i, j):
        pixel = image.at([n, f if is_depthwise else c, y * strides[0] + i, x * strides[1] + j])
        return times(pixel, filters.at([f, c, i, j]))

    return compute(shape, summed([depth, *taps], term))


def dilated(image, strides):
    sizes = ((size - 1) * stride + 1 for size, stride in zip(image.shape[2:], strides, strict=True))
    part = Part(image, (0,) * 4, (1, 1, *strides))
    return Placed((*image.shape[:2], *sizes), image.element, (part,), zero(image.element))


def softmax(node, count=1):
    """Runs along the last few axes."""

    def over_rows(source, name, start):
        shape, loops = (
            (*source.shape[:-count], *[1] * count),
            [*map(new_loop, source.shape[-count:])],
        )
        term = source.at([*axes(shape)[:-count], *(index(loop.var) for loop in loops)])
        so_far = accumulator("f32", loops[0].name)
        return compute(shape, fold(loops, so_far, Literal("f32", start), arith(name, so_far, term)))

    lowered = mapped(lambda *x: arith("subf", *x), node, over_rows(node, "maximumf", -np.inf))
    powers = mapped(lambda x: Op("f32", "math.exp", (x,)), lowered)
    return mapped(lambda *x: arith("divf", *x), powers, over_rows(powers, "addf", 0.0))


def values_of(node):
    """Computes each node whole, producers first."""
    known = {}
    evaluator = Evaluator(lambda each, at: known[each][at] if each in known else None)
    for each in Graph((node,)).parts:
        is_given = isinstance(each, Source)
        known[each] = (
            each.value.ravel() if is_given else evaluator.elements(each, np.arange(each.size))
        )
    return known[node].reshape(node.typical_shape)


def rewritten(node, target=AVX2, recipe=USUAL, strict_fp=False, pick=lambda options: options[0]):
    """Gives the node that the rules make of another, and their report."""
    report, options = Report(), Options(target, strict_fp)

    def choose(rule, offer, *_):
        return pick(list(offer.options))

    graph = rewrite(Graph((node,)), rules_of(recipe), options, report, difference, choose)
    assert not report.failures
    return graph.results[0], report


def assert_kept(node, target=AVX2, tolerance=1e-5, **options):
    """Compares every element before and after the rules, and names those that were applied."""
    new, report = rewritten(node, target, **options)
    wanted, got = values_of(node), values_of(new)
    if wanted.dtype.kind in "iu":
        np.testing.assert_array_equal(got, wanted)
    else:
        wanted, got = wanted.astype(float), got.astype(float)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)
    return set(report.applied)
