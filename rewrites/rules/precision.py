"""Offers each product with ``f32`` weights in narrower numbers. It runs only under ``--max-error``.

Activations saturate at the ends of a grid that samples have calibrated. With no ranges, the rule
only tells which inputs it needs them of.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dispatch_ir.isa import Instruction, dot_of
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, arith, cast, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Substitution
from dispatch_ir.mlir.locations import origins
from dispatch_ir.rules import Alternatives, Rule, require
from dispatch_ir.sample import Array, ChannelRanges
from dispatch_ir.target import Target
from rewrites.choosing import site_of
from rewrites.ir.arithmetic import simplified
from rewrites.ir.evaluation import DTYPES, tabulated
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import (
    Element,
    Node,
    Placed,
    Weights,
    axes,
    compute,
    is_constant,
    new_loop,
    variables,
    weights,
)
from rewrites.ir.products import Product, product_of, times, total
from rewrites.ir.sizes import extent_of, static
from rewrites.options import Options
from rewrites.rules import rounding
from rewrites.rules.narrow_weights import has_few_rows, kept_narrow

PRECISION, EXACT = "precision", "f32"

_GROUP = 32
_WEIGHT_BITS = {"int8 weights": 8, "int4 weights": 4}
_MOST_TERMS = 1 << 15

_Offer = tuple[Callable[[], Node], float]
"""Makes a replacement, which adds so much noise."""


@dataclass(frozen=True, eq=False)
class _Layer:
    """A product of an input with weights.

    Attributes:
        shared: What the layers of a graph that read the same input have made of it.
    """

    product: Product
    input: Element
    site: str
    shared: dict[object, Any]

    @cached_property
    def channel_axes(self) -> list[int]:
        """The axes of the input that the weights have too."""
        own = self.product.right.free
        return [axis for axis, at in enumerate(self.input.point) if at.free and at.free <= own]

    @cached_property
    def columns(self) -> list[Var]:
        return [var for var in variables(self.product.node.shape) if var in self.product.right.free]

    @cached_property
    def matrix(self) -> rounding.Matrix:
        loops, flat = [*self.columns, *self.product.reduced], index(0)
        for axis in self.channel_axes:
            flat = flat * self.input.node.typical_shape[axis] + self.input.point[axis]
        places = tabulated(flat, [var for var in loops if var in flat.free])
        places = places.reshape(static(extent_of(x) if x in flat.free else 1 for x in loops))
        summed = tuple(range(len(self.columns), len(loops)))
        return rounding.Matrix(tabulated(self.product.right, loops), places, summed)

    @cached_property
    def pad(self) -> Placed | None:
        """The input, if it is a pad of zeros along other axes than its channels."""
        node = self.input.node
        if isinstance(node, Placed) and node.background is zero("f32") and (part := node.padded):
            return (
                node
                if all(part.node.shape[a] == node.shape[a] for a in self.channel_axes)
                else None
            )
        return None

    def converted(self, key: object, convert: Callable[[Node], Expr], padding: Expr) -> Expr:
        """Reads the input from a node of another type."""
        if (key := (self.input.node, key)) not in self.shared:
            source = self.pad.parts[0].node if self.pad else self.input.node
            new = compute(source.shape, convert(source))
            if self.pad:
                part = replace(self.pad.parts[0], node=new)
                new = Placed(self.pad.shape, new.element, (part,), padding)
            self.shared[key] = new
        read: Expr = self.shared[key].at(self.input.point)
        return read

    def table(self, values: Array, element: str) -> Expr:
        """Reads a number for each column, or for each weight."""
        loops = [*self.columns, *self.product.reduced][: values.ndim]
        return weights(values.astype(DTYPES[element]), element).at(list(map(index, loops)))


def _layers(graph: Graph) -> Iterator[tuple[Node, _Layer]]:
    shared: dict[object, Any] = {}
    for product in filter(None, map(product_of, graph.parts)):
        left, own = product.left, origins(graph.layers.get(product.node, ()))
        is_data = (
            isinstance(left, Element) and left.is_affine and not isinstance(left.node, Weights)
        )
        is_layer = own and product.is_contraction and is_constant(product.right)
        if is_data and is_layer and isinstance(left, Element) and left.element == "f32":
            yield product.node, _Layer(product, left, f"{min(own)} {site_of(product.node)}", shared)


def _narrower(layer: _Layer, options: Options) -> Alternatives:
    sizes = [layer.input.node.shape[axis] for axis in layer.channel_axes]
    require(all(isinstance(size, int) for size in sizes), "its channels are dynamic")
    require(set(layer.product.reduced) <= layer.product.right.free, "its weights repeat")
    proper = [axis for axis, size in enumerate(layer.input.node.shape) if size != 1]
    facts: dict[str, list[float]] = {"axes": [proper.index(axis) for axis in layer.channel_axes]}
    if not options.ranges:
        return Alternatives({EXACT: None, "calibrated": None}, layer.site, facts)
    seen = options.ranges.get(layer.site)
    require(seen and np.isfinite(seen.variance).all(), "the samples give its input no finite range")
    require(
        seen and seen.mean.size == math.prod(static(sizes)), "its input was seen in another shape"
    )
    assert seen
    offers, signal = (
        dict(_offers(layer, seen, options)),
        layer.matrix.power(np.full_like(seen.mean, seen.typical_deviation**2)) or 1.0,
    )
    facts["noise"] = [0.0, *(noise / signal for _, noise in offers.values())]
    return Alternatives(
        {EXACT: None, **{x: make for x, (make, _) in offers.items()}}, layer.site, facts
    )


def precisions_on(target: Target) -> list[str]:
    """Lists them from the mildest. ``int16`` stands in for ``bf16`` on CPUs that lack it."""
    halves = ["bf16"] if dot_of("bf16", target) else ["int16"] * bool(dot_of("i16", target))
    return [*halves, *["int8"] * bool(dot_of("i8", target)), *_WEIGHT_BITS]


def _offers(layer: _Layer, seen: ChannelRanges, options: Options) -> Iterator[tuple[str, _Offer]]:
    matrix = layer.matrix
    terms = math.prod(matrix.values.shape[axis] for axis in matrix.summed)
    for name in precisions_on(options.target):
        if name == "bf16":
            yield name, (partial(_in_bf16, layer), rounding.bf16_noise(matrix, seen))
        elif bits := _WEIGHT_BITS.get(name):
            if has_few_rows(layer.product) and matrix.values.shape[-1] % _GROUP == 0:
                whole, scales, noise = rounding.in_groups(matrix, seen, _GROUP, bits)
                yield name, (partial(_in_groups, layer, whole, scales, options), noise)
        elif terms <= _MOST_TERMS and (dot := dot_of(name.replace("int", "i"), options.target)):
            if (key := (layer.input.node, *layer.channel_axes, name)) not in layer.shared:
                levels, is_padded = dot.range_of(0), bool(layer.pad)
                layer.shared[key] = rounding.best_grid(matrix, seen, levels, is_padded=is_padded)
            grid = layer.shared[key]
            make = partial(_in_integers, layer, seen, grid, dot)
            yield name, (make, rounding.integer_noise(matrix, seen, grid))


def _in_bf16(layer: _Layer) -> Node:
    def convert(node: Node) -> Expr:
        return cast("truncf", node.at(axes(node.shape)), "bf16")

    factors = (
        layer.converted("bf16", convert, zero("bf16")),
        layer.table(layer.matrix.values, "bf16"),
    )
    term, old = times(*(cast("extf", x, "f32") for x in factors)), layer.product.reduction
    return layer.product.node.changed({old: total(old.loops, term, old.inits[0])})


def _in_integers(layer: _Layer, seen: ChannelRanges, grid: rounding.Grid, dot: Instruction) -> Node:
    """The sum is taken around each channel's mean, whose product with the true weights is known."""
    matrix, old, element = layer.matrix, layer.product.reduction, dot.element
    scaled = matrix.scaled(grid.step)
    scales = rounding.column_scales(scaled, matrix.summed, grid)
    whole, scales = np.rint(scaled / scales), scales.squeeze(matrix.summed)
    mean = seen.mean / grid.step + grid.zero
    pivot = np.clip(np.rint(mean), grid.levels[0], grid.levels[-1])

    def summed(values: Array, by_channel: Array) -> Array:
        return np.asarray((values * by_channel.ravel()[matrix.channels]).sum(matrix.summed))

    bias = summed(matrix.values, seen.mean) - scales * summed(whole, mean - pivot)
    padding = Literal(element, int(grid.zero.astype(np.int64).astype(DTYPES[element]).flat[0]))
    level = layer.converted(grid, partial(_level, layer.channel_axes, grid, element), padding)
    left = cast("extui" if dot.unsigned[0] else "extsi", level, "i32")
    term = times(left, cast("extsi", layer.table(whole, element), "i32"))
    start = layer.table(-summed(whole, pivot).astype(np.int64), "i32")
    result = times(cast("sitofp", total(old.loops, term, start), "f32"), layer.table(scales, "f32"))
    result = arith("addf", result, arith("addf", layer.table(bias, "f32"), old.inits[0]))
    return layer.product.node.changed({old: simplified(result)})


def _level(channel_axes: list[int], grid: rounding.Grid, element: str, node: Node) -> Expr:
    """Counts from the lowest level, so that the conversion's truncation rounds to the nearest."""
    point, first = axes(node.shape), grid.levels.start

    def table(values: Array) -> Expr:
        shape = [node.typical_shape[axis] for axis in channel_axes]
        array = np.broadcast_to(values, grid.step.shape).astype(np.float32).reshape(shape)
        return weights(array, "f32").at([point[axis] for axis in channel_axes])

    value = arith(
        "addf", times(node.at(point), table(1 / grid.step)), table(grid.zero - first + 0.5)
    )
    for predicate, number in ("ogt", 0.0), ("olt", len(grid.levels) - 0.5):
        bound = Literal("f32", number)
        value = arith("select", Op("i1", "arith.cmpf", (value, bound), predicate), value, bound)
    level = arith("addi", cast("fptosi", value, "i32"), Literal("i32", first))
    return simplified(cast("trunci", level, element))


def _in_groups(layer: _Layer, whole: Array, scales: Array, options: Options) -> Node:
    product, (*outer, last) = layer.product, layer.product.reduction.loops
    groups, inner = new_loop(whole.shape[-2]), new_loop(_GROUP)
    loops = [*outer, *[groups] * (whole.shape[-2] > 1), inner]
    group = index(groups.var if groups in loops else 0)
    point = [*map(index, (*layer.columns, *(loop.var for loop in outer))), group, index(inner.var)]
    right = times(
        cast("sitofp", weights(whole, "i8").at(point), "f32"), weights(scales, "f32").at(point)
    )
    left = Substitution({last.var: group * _GROUP + inner.var})(product.left)
    summed = total(tuple(loops), times(left, right), product.reduction.inits[0])
    changed = product_of(product.node.changed({product.reduction: summed}))
    assert changed
    return kept_narrow(changed, options)


RULE = Rule(PRECISION, _layers, _narrower, rounds=True, approximates=True)
