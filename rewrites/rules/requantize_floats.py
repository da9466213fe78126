"""Rescales a quantized sum with one fused multiply-add in ``f32``, and gives the same bytes.

After its clamp, a rescaling is a staircase of at most 255 steps. For each channel, this looks for a
line of floats that passes between the same two sums at every step. Adding ``_ROUNDER`` rounds that
line's exact value to a whole number. A layer stays in integers if one channel has no such line.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from dispatch_ir.loop_nest.algebra import value_range
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, arith, cast, plus, walk, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Reduction, substitute
from dispatch_ir.loop_nest.rescaling import Rescale, rescale_in
from dispatch_ir.rules import Rule, each, require
from dispatch_ir.sample import Array
from rewrites.ir.arithmetic import simplified
from rewrites.ir.evaluation import DTYPES, tabulated
from rewrites.ir.nodes import Compute, Element, Node, Placed, is_constant, weights
from rewrites.ir.products import Product, product_of, times, total
from rewrites.options import Options

_ROUNDER = Literal("f32", 1.5 * 2**23)
_ROUNDER_BITS = int(np.float32(_ROUNDER.value).view(np.int32))
_EXACT = 2**24
"""Whole numbers up to this are floats."""
_LEAST_SLOPE = 2.0**-22
_STRETCHES = range(1, 64, 2)
"""A sum that is multiplied by one of these gives the line other slopes to choose from."""
_RISES = np.array(sorted(range(-256, 257), key=abs))
_BYTE = 256


@dataclass(frozen=True)
class _Staircase:
    """``expr`` clamps a rescaled sum of bytes plus ``zero_point``."""

    product: Product
    expr: Expr
    rescale: Rescale
    zero_point: int


def _staircase(node: Node) -> _Staircase | None:
    product = product_of(node)
    if not product or not is_constant(product.right) or not _is_byte(product.left):
        return None
    for expr in walk([product.node.body]):
        inner = expr
        while _has_number(inner, "arith.maxsi", "arith.minsi"):
            inner = inner.parts[0]
        point = value_range(inner.parts[1])[0] if _has_number(inner, "arith.addi") else 0
        rescale = rescale_in(inner.parts[0] if point else inner)
        if rescale and _is_offset(rescale.value, product.reduction):
            low, high = value_range(expr)
            return _Staircase(product, expr, rescale, point) if 0 < high - low < _BYTE else None
    return None


def _has_number(expr: Expr, *names: str) -> bool:
    return isinstance(expr, Op) and expr.name in names and isinstance(expr.parts[1], Literal)


def _is_byte(expr: Expr) -> bool:
    """Tells whether it is a whole number of that size, in whatever type it is stored."""
    match expr:
        case Op(name="arith.sitofp" | "arith.extsi", operands=(inner,)):
            return _is_byte(inner)
        case Literal(value=number):
            return number in range(-_BYTE, _BYTE)
        case Element(node=Placed(padded=part, background=Expr() as background)) if part:
            is_own = isinstance(part.node, Compute) and _is_byte(part.node.body)
            return expr.element == "i8" or (is_own and _is_byte(background))
        case Element(node=Compute(body=body)) if expr.element != "i8":
            return _is_byte(body)
    return expr.element.startswith("i") and max(map(abs, value_range(expr))) < _BYTE


def _is_offset(value: Expr, reduction: Reduction) -> bool:
    """Tells whether a value is a sum plus constants."""
    match value:
        case Op(name="arith.addi" | "arith.subi", operands=(inner, other)) if is_constant(other):
            return _is_offset(inner, reduction)
        case Op(name="arith.addi", operands=(other, inner)) if is_constant(other):
            return _is_offset(inner, reduction)
        case Op(name="arith.fptosi", operands=(inner,)):
            return inner is reduction and reduction.inits[0] is zero("f32")
    return value is reduction and is_constant(reduction.inits[0])


def _can_fuse(found: _Staircase, options: Options) -> None:
    target, others = options.target, walk([found.product.node.body], lambda x: x is not found.expr)
    require(found.product.reduction not in others, "its sum has another use")
    require(target.has("fma") or target.architecture == "aarch64", "the CPU cannot fuse floats")


@dataclass(frozen=True)
class _Steps:
    """For each channel, what the bare sum has to be for each level but the lowest.

    Attributes:
        reach: Bounds the sum, and any part of it.
    """

    levels: Array
    sums: Array
    reach: Array
    slope: Array


def _steps(found: _Staircase, channels: list[Var]) -> _Steps:
    product, rescale = found.product, found.rescale
    [bias] = substitute([rescale.value], {product.reduction: product.reduction.inits[0]})
    parts = (bias, rescale.multiplier, rescale.shift, *map(simplified, (rescale.up, rescale.down)))
    is_fixed = all(is_constant(x) and x.free <= set(channels) for x in parts)
    require(is_fixed, "its multiplier, its shift or its bias is no constant of the channel")
    start, factor, shift, up, down = (
        tabulated(x, channels).astype(np.int64).reshape(-1, 1) for x in parts
    )
    taps = tabulated(product.right, [*channels, *product.reduced]).reshape(len(start), -1)
    reach = _BYTE * np.abs(taps, dtype=np.float64).sum(axis=1, keepdims=True)
    is_plain = (factor > 0) & (shift >= 31) & (shift < 54) & (np.abs(start) + reach < 2**31)
    require(is_plain.all() and (taps == np.rint(taps)).all(), "its numbers are out of range")
    low, high = value_range(found.expr)
    require(low >= found.zero_point or (up == down).all(), "it rounds negative sums otherwise")
    levels = np.arange(low + 1, high + 1)
    above, below = (-((x - ((levels - found.zero_point) << shift)) // factor) for x in (up, down))
    sums = np.where(below < 0, below, np.maximum(above, 0)) - start
    require((down <= up).all(), "its rounding is not monotonic")
    return _Steps(levels, np.clip(sums, -reach, reach + 1), reach, factor / np.exp2(shift))


def _lines(steps: _Steps, *, is_summed: bool) -> Array:
    """Gives rows for ``(sum * stretch + move) * slope + rise``, with a column for each channel.

    Args:
        is_summed: Whether the first step is a part of the sum, which must then be exact throughout.
    """
    lines, due = np.zeros((4, len(steps.sums))), np.arange(len(steps.sums))
    for stretch, nudge in itertools.product(_STRETCHES, (0, 1, -1)):
        sums, reach = steps.sums[due], steps.reach[due]
        nearest = np.maximum(steps.slope[due] / stretch, _LEAST_SLOPE).astype(np.float32)
        slope = (nearest.view(np.int32) + nudge).view(np.float32).astype(np.float64)
        gaps = steps.levels - 0.5 - sums * stretch * slope
        least = gaps.max(axis=1, keepdims=True, where=sums <= reach, initial=-np.inf)
        most = gaps.min(axis=1, keepdims=True, where=sums > -reach, initial=np.inf)
        most += stretch * slope
        middle = (np.maximum(least, most - 1) + np.minimum(most, least + 1)) / 2
        middle = np.where(
            np.isinf(least), most - 0.5, np.where(np.isinf(most), least + 0.5, middle)
        )
        rises = np.rint(middle) + _RISES
        moves = np.rint((middle - rises) / slope)
        used = reach if is_summed else np.abs(sums).max(axis=1, keepdims=True) + 1
        fits = (least < moves * slope + rises) & (moves * slope + rises < most)
        fits &= used * stretch + np.abs(moves) < _EXACT
        done, first = np.flatnonzero(fits.any(axis=1)), fits.argmax(axis=1)
        at = done, first[done]
        lines[:, due[done]] = np.full(len(done), stretch), moves[at], slope[done, 0], rises[at]
        if not (due := np.delete(due, done)).size:
            break
    require(not due.size, f"{due.size} of its channels have steps that no line of floats follows")
    return lines


def _in_floats(found: _Staircase, _: Options) -> Node:
    product, element = found.product, found.product.reduction.element
    channels = sorted(product.right.free - {*product.reduced}, key=lambda var: var.name)
    shape = tabulated(zero("i32"), channels).shape

    def read(values: Array, element: str = "f32") -> Expr:
        table = values.reshape(shape).astype(DTYPES[element])
        return weights(table, element).at(list(map(index, channels)))

    stretch, move, slope, rise = _lines(_steps(found, channels), is_summed=element == "f32")
    loops, left, right = product.reduction.loops, product.left, product.right
    if element == "f32":
        moved = total(loops, times(left, times(right, read(stretch))), read(move))
    elif (stretch == 1).all():
        moved = cast("sitofp", total(loops, times(left, right), read(move, element)), "f32")
    else:
        bare = cast("sitofp", total(loops, times(left, right)), "f32")
        moved = Op("f32", "math.fma", (bare, read(stretch), read(move)))
    line = Op("f32", "math.fma", (moved, read(slope), read(rise + _ROUNDER.value)))
    low, high = (Literal("i32", _ROUNDER_BITS + end) for end in value_range(found.expr))
    bits = arith("minsi", arith("maxsi", cast("bitcast", line, "i32"), low), high)
    changes: dict[Expr, Expr] = {
        found.expr: plus(bits, Literal("i32", -_ROUNDER_BITS)),
        cast("sitofp", found.expr, "f32"): arith("subf", cast("bitcast", bits, "f32"), _ROUNDER),
    }
    return product.node.with_body(simplified(substitute([product.node.body], changes)[0]))


RULE = Rule("requantize_in_floats", each(_staircase), _in_floats, _can_fuse)
