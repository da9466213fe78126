"""Turns sums of products of 8-bit data into sums in ``i32``, however they were written.

Each factor is ``scale * (data - zero)``, in a wider integer type or in floats. The scales leave the
sum, and so do the zero points: ``sum((a - x) * (b - y)) = sum(a * (b - y)) - x * sum(b - y)``. The
data is stored in the type that the target's dot instruction takes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from dispatch_ir.elements import bits, is_float
from dispatch_ir.loop_nest.algebra import value_range
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, arith, cast, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Substitution, substitute
from dispatch_ir.rules import Rule, require
from rewrites.ir.arithmetic import resized, simplified
from rewrites.ir.evaluation import DTYPES, tabulated
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import (
    Compute,
    Element,
    Node,
    Placed,
    axes,
    compute,
    is_constant,
    new_loop,
    over,
    variables,
    weights,
)
from rewrites.ir.products import Product, product_of, times, total
from rewrites.ir.sizes import typical, volume
from rewrites.options import Options

_ZERO = zero("i32")
_MOST_TERMS = 1 << 15
"""So many products of 9-bit numbers cannot overflow."""
_MOST_EXACT_TERMS = 1 << 8
"""So many add up exactly in ``f32``, which multiplies and adds in one instruction.

That serves a depthwise convolution, for which there is no dot instruction.
"""
_WIDE_DATA = 1 << 19
"""Up to so many of its inputs are stored as ``f32``."""
_WIDE_WEIGHTS = 1 << 17
"""Up to so many are stored as wide as an instruction takes them. More cost too much traffic."""
_Nodes = dict[object, Node]
"""The converted data so far, which products that read the same data share."""


@dataclass(frozen=True)
class _Factor:
    """``scale * (data - zero)`` of ``i8`` data. With a ``pad`` of zeros, that is its part."""

    data: Element
    is_unsigned: bool
    zero: Expr = _ZERO
    scale: Expr | None = None
    pad: Element | None = None

    @property
    def widened(self) -> Expr:
        return cast("extui" if self.is_unsigned else "extsi", self.data, "i32")


_Match = tuple[Product, _Factor, _Factor, _Nodes]


def _products_of_bytes(graph: Graph) -> Iterator[tuple[Node, _Match]]:
    nodes: _Nodes = {}
    for product in filter(None, map(product_of, graph.parts)):
        left, right = (_factor(x, frozenset(product.reduced)) for x in product.orders[0])
        if left and right:
            left, right = sorted((left, right), key=lambda factor: is_constant(factor.data))
            yield product.node, (product, left, right, nodes)


def _cannot_overflow(found: _Match, options: Options) -> None:
    terms, element = volume(found[0].reduced), found[0].reduction.element
    require(isinstance(terms, int) and terms <= _MOST_TERMS, "its sum might overflow i32")
    require(bits(element) >= 32, "it sums in a narrow type")
    require(not (is_float(element) and options.strict_fp), "--strict-fp forbids it")


def _in_integers(found: _Match, options: Options) -> Node:
    product, left, right, nodes = found
    element, init = product.reduction.element, product.reduction.inits[0]
    scales = [factor.scale for factor in (left, right) if factor.scale]
    result = _sum(product, left, right, options, nodes)
    result = cast("sitofp", result, element) if is_float(element) else resized(result, element)
    if scales:
        result = times(result, times(*scales) if scales[1:] else scales[0])
    result = result if init is zero(element) else total((), result, init)
    [body] = substitute([product.node.body], {product.reduction: result})
    return product.node.with_body(simplified(body))


def _factor(expr: Expr, reduced: frozenset[Var]) -> _Factor | None:
    """Looks through casts, zero points, scales and pads for the 8-bit data behind a factor."""
    match expr:
        case Element(node=Compute(reductions=[]) as node):
            return _factor(node.inlined(expr.point), reduced)
        case Element(node=Placed(padded=part, background=background)) if (
            part and background is zero(expr.element)
        ):
            shape = part.node.shape
            found = _factor(part.node.at(axes(shape)), frozenset(variables(shape)))
            return replace(found, pad=expr) if found and not found.pad else None
        case Op(
            name="arith.extsi" | "arith.extui" | "arith.sitofp" | "arith.uitofp", operands=(inner,)
        ):
            if inner.element == "i8":
                return _Factor(inner, "ui" in expr.name) if isinstance(inner, Element) else None
            return None if "ui" in expr.name or expr.element == "f16" else _factor(inner, reduced)
        case Op(name="arith.subi" | "arith.subf", operands=(inner, offset)) if (
            not offset.free & reduced
        ):
            found, point = _factor(inner, reduced), _zero_point(offset)
            is_bare = found and found.zero is zero("i32") and not found.scale and not found.pad
            return replace(found, zero=point) if found and is_bare and point else None
        case Op(name="arith.mulf", operands=operands):
            for inner, scale in (operands, operands[::-1]):
                found = None if scale.free & reduced else _factor(inner, reduced)
                if found and not found.scale:
                    return replace(found, scale=scale)
    return None


def _zero_point(offset: Expr) -> Expr | None:
    """Gives it as an ``i32``, if it is known to be a small whole number."""
    match offset:
        case Element(node=Compute(reductions=[]) as node):
            return _zero_point(node.inlined(offset.point))
        case Op(name="arith.sitofp", operands=(whole,)):
            return _zero_point(whole)
        case Literal(value=number):
            return Literal("i32", int(number)) if number in range(-128, 256) else None
    if is_float(offset.element):
        return None
    low, high = value_range(offset)
    return resized(offset, "i32") if low >= -128 and high < 256 else None


def _sum(product: Product, left: _Factor, right: _Factor, options: Options, nodes: _Nodes) -> Expr:
    loops, dot = product.reduction.loops, options.dot if product.is_contraction else None
    element = dot.element if dot else "i8"
    terms = typical(volume(product.reduced))
    is_in_floats = not product.is_contraction and terms <= _MOST_EXACT_TERMS
    is_in_floats = is_in_floats and is_constant(right.data) and options.target.vector_bytes > 0
    if is_in_floats and (left.pad or left.data).node.size <= _WIDE_DATA:
        element = "f32"
    is_unsigned = element == "i8" and (dot.unsigned[0] if dot else left.is_unsigned)
    first, first_zero = _read(left, element, is_unsigned, nodes)
    second, second_zero = _read(right, element, False, nodes)
    if is_constant(difference := simplified(arith("subi", second, second_zero))):
        order = _loops_of(difference, product)
        values = tabulated(difference, order)
        fits_byte = -128 <= values.min() <= values.max() < 128
        is_byte = fits_byte and (element == "i8" or values.size > _WIDE_WEIGHTS)
        if is_byte or element == "i16" or not dot:
            narrow, second_zero = "i8" if is_byte else "i16", _ZERO
        else:  # The zero point stays apart, and the weights are stored in the instruction's range.
            narrow, values = "i8", tabulated(second, order)
        second = weights(values.astype(DTYPES[narrow]), narrow).at(list(map(index, order)))
        second = resized(second, "i32")
    if is_in_floats:
        data = first.parts[0] if element == "f32" else _as(first, "f32")
        result = cast("fptosi", total(loops, times(data, _as(second, "f32"))), "i32")
    else:
        result = total(loops, times(first, second))
    if first_zero is not zero("i32"):
        result = arith(
            "subi", result, times(_apart(arith("subi", second, second_zero), product), first_zero)
        )
    if second_zero is not zero("i32"):
        result = arith("subi", result, times(_apart(first, product), second_zero))
    return result


def _loops_of(expr: Expr, product: Product) -> list[Var]:
    return [var for var in (*variables(product.node.shape), *product.reduced) if var in expr.free]


def _apart(term: Expr, product: Product) -> Expr:
    """Sums one factor alone, in a node of its own."""
    loops = tuple(new_loop(loop.extent) for loop in product.reduction.loops)
    renamed = Substitution({old: new.var for old, new in zip(product.reduced, loops, strict=True)})
    summed = total(loops, renamed(term))
    return over(_loops_of(summed, product), summed)


def _read(factor: _Factor, element: str, is_unsigned: bool, nodes: _Nodes) -> tuple[Expr, Expr]:
    """Reads a factor's data from a node of another type, and gives it with its new zero point."""
    shift = 128 * (is_unsigned - factor.is_unsigned) if element == "i8" else 0
    point = simplified(arith("addi", factor.zero, Literal("i32", shift)))
    if is_constant(factor.data) and not factor.pad:
        return simplified(arith("addi", factor.widened, Literal("i32", shift))), point

    def converted(data: Expr) -> Expr:
        if shift:
            return simplified(arith("xori", data, Literal("i8", -128)))
        wide = simplified(cast("extui" if factor.is_unsigned else "extsi", data, "i32"))
        return _as(wide, element)

    def like(node: Node) -> Node:
        if not isinstance(node, Placed) or not node.background:
            return compute(node.shape, converted(node.at(axes(node.shape))))
        parts = tuple(replace(part, node=like(part.node)) for part in node.parts)
        return Placed(node.shape, element, parts, converted(node.background))

    read = factor.pad or factor.data
    if isinstance(pad := read.node, Placed) and factor.pad:
        part = replace(pad.parts[0], node=compute(pad.parts[0].node.shape, converted(factor.data)))
        new: Node = Placed(pad.shape, element, (part,), _as(point, element))
    else:
        new = like(read.node) if shift or element != "i8" else read.node
    data = nodes.setdefault((read.node, element, shift, factor.is_unsigned), new).at(read.point)
    name = "fptosi" if is_float(element) else "extui" if is_unsigned else "extsi"
    return cast(name, data, "i32"), point


def _as(whole: Expr, element: str) -> Expr:
    return (
        simplified(cast("sitofp", whole, element)) if is_float(element) else resized(whole, element)
    )


RULE = Rule("integer_products", _products_of_bytes, _in_integers, _cannot_overflow, pays=True)
