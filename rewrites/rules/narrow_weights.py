"""Keeps the weights of a float product as narrow as the model has them.

With few rows, a product takes as long as reading its weights does. So ``f16`` weights, and whole
numbers with a scale for each group, are widened only in the kernel. A word holds eight of 4 bits.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dispatch_ir.elements import bits
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, arith, cast, transformed
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Substitution
from dispatch_ir.loop_nest.nibbles import NIBBLES, nibble_of
from dispatch_ir.problem import RefusedError
from dispatch_ir.rules import Rule, each, require
from dispatch_ir.sample import Array
from rewrites.ir.arithmetic import simplified
from rewrites.ir.evaluation import Evaluator, tabulated
from rewrites.ir.nodes import (
    Compute,
    Element,
    Narrow,
    Node,
    Reshaped,
    Source,
    elements_in,
    is_constant,
    new_loop,
    opened,
    variables,
    weights,
)
from rewrites.ir.products import Product, product_of, total
from rewrites.ir.sizes import extent_of, static, typical, volume
from rewrites.options import Options

_FEW_ROWS = 16


def _widened_weights(node: Node) -> Product | None:
    """Finds a float product with a matrix that is computed from weights."""
    found = product_of(node)
    for left, right in found.orders if found else ():
        assert found
        product = replace(found, left=left, right=right)
        columns = product.own_loops(right)
        if columns and right.element == "f32" and right.free == {*columns, *found.reduced}:
            reads = (read.node for read in elements_in([right]))
            if all(map(_is_fixed, reads)) and not isinstance(opened(right), Element):
                return product
    return None


def has_few_rows(product: Product) -> bool:
    """Tells whether a product may be bound by reading its weights."""
    rows = volume(var for var in variables(product.node.shape) if var not in product.right.free)
    return not isinstance(rows, int) or rows <= _FEW_ROWS


def _has_few_rows(product: Product, _: Options) -> None:
    require(has_few_rows(product), "it has too many rows to gain")


def kept_narrow(product: Product, _: Options) -> Node:
    product = replace(product, right=_opened(product.right))
    summed = is_constant(product.right) and _narrow_sum(product, product.own_loops(product.right))
    if not summed:
        raise RefusedError("its weights are neither narrow floats nor groups of small numbers")
    return product.node.changed({product.reduction: summed})


def _stored(array: Array, element: str, loops: Sequence[Var]) -> Expr:
    proper = [var for var in loops if extent_of(var) != 1]
    shape = static(map(extent_of, proper))
    return Narrow(shape, element, array.reshape(shape)).at(list(map(index, proper)))


def _table(expr: Expr, order: Sequence[Var]) -> Expr:
    loops = [var for var in order if var in expr.free]
    array = tabulated(expr, loops)
    is_even = (array == array.flat[0]).all()
    return (
        Literal(expr.element, array.flat[0].item())
        if is_even
        else _stored(array, expr.element, loops)
    )


def _opened(expr: Expr, depth: int = 16) -> Expr:
    """Gives a factor in terms of what is stored, as far as a dequantization goes."""

    def inside(part: Expr) -> Expr:
        if not isinstance(part, Element) or not depth:
            return part
        node = part.node
        if isinstance(node, Compute):
            return part if node.reductions else _opened(node.inlined(part.point), depth - 1)
        if (
            isinstance(node, Reshaped)
            and node.element != "f32"
            and node.is_static
            and _is_fixed(node)
        ):
            positions = np.arange(node.size).reshape(node.typical_shape)
            return weights(Evaluator().elements(node, positions), node.element).at(part.point)
        return part

    return transformed(expr, inside)


def _is_fixed(node: Node, depth: int = 16) -> bool:
    is_made = depth and not isinstance(node, Source)
    return bool(is_made) and all(_is_fixed(operand, depth - 1) for operand in node.operands)


def _narrow_sum(product: Product, columns: Sequence[Var]) -> Expr | None:
    reduced, init = product.reduced, product.reduction.inits[0]
    match simplified(product.right):
        case Op(name="arith.extf", operands=(Element() as narrow,)):
            wide = cast("extf", _table(narrow, [*columns, *reduced]), "f32")
            return total(product.reduction.loops, arith("mulf", product.left, wide), init)
        case Op(name="arith.mulf", operands=operands):
            for value, scale in operands, operands[::-1]:
                if (parts := _whole_numbers(value)) and scale.free < value.free:
                    return _quantized_sum(product, columns, *parts, scale)
    return None


def _whole_numbers(value: Expr) -> tuple[Expr, Expr] | None:
    """Takes ``float(data - zero)`` apart, in whichever type it subtracts."""
    match value:
        case Op(name="arith.sitofp" | "arith.uitofp" as name, operands=(whole,)):
            is_difference = isinstance(whole, Op) and whole.name == "arith.subi"
            if is_difference and name == "arith.sitofp" and bits(whole.element) > 8:
                return whole.parts[0], cast("sitofp", whole.parts[1], "f32")
            return value, Literal("f32", 0.0)
        case Op(name="arith.subf", operands=(data, zero)) if zero.free < data.free:
            return (data, zero) if isinstance(data, Op) and data.name.endswith("itofp") else None
    return None


def _quantized_sum(
    product: Product, columns: Sequence[Var], data: Expr, zero: Expr, scale: Expr
) -> Expr | None:
    """Orders the sum as groups, words and the numbers in a word."""
    outer = [x for x in product.reduction.loops if x.var in scale.free | zero.free]
    inner = [x for x in product.reduction.loops if x not in outer]
    groups = [loop.var for loop in outer]
    numbers = tabulated(data, [*columns, *groups, *(loop.var for loop in inner)])
    low, high = int(numbers.min()), int(numbers.max())
    if not inner or high - low > 255 or max(high, -low) > 1 << 14:
        return None
    steps = typical(volume(loop.var for loop in inner))
    whole = new_loop(steps)
    position, left = index(0), product.left
    for loop in inner:
        position = position * loop.extent + loop.var
    flat = Substitution({**{x.var: index(0) for x in inner[:-1]}, inner[-1].var: whole.var})(left)
    if Substitution({whole.var: position})(flat) is not left:
        return None
    is_packed = high - low < 16 and steps % NIBBLES == 0
    reach = 8 if is_packed else 128
    is_centred = isinstance(zero, Literal) and zero.value in range(
        high - reach + 1, low + reach + 1
    )
    middle = int(zero.value) if isinstance(zero, Literal) and is_centred else low + reach
    signed = (numbers.astype(np.int16) - middle).astype(np.int8)
    if is_packed:
        words, nibble = new_loop(steps // NIBBLES), new_loop(NIBBLES)
        loops = [loop for loop in (words, nibble) if extent_of(loop.var) != 1]
        at = index(words.var if words in loops else 0) * NIBBLES + nibble.var
        left, halves = Substitution({whole.var: at})(flat), signed.view(np.uint8).reshape(-1, 2, 4)
        packed = (halves[:, 0] & 15 | halves[:, 1] << 4).view("<i4")
        stored = nibble_of(_stored(packed, "i32", [*columns, *groups, words.var]), nibble.var)
    else:
        loops, left = [whole], flat
        stored = cast("extsi", _stored(signed, "i8", [*columns, *groups, whole.var]), "i32")
    weight = cast("sitofp", stored, "f32")
    rest = _table(arith("subf", zero, Literal("f32", float(middle))), [*columns, *groups])
    if not isinstance(rest, Literal) or rest.value:
        weight = arith("subf", weight, rest)
    term = arith("mulf", left, arith("mulf", weight, _table(scale, [*columns, *groups])))
    return total((*outer, *loops), term, product.reduction.inits[0])


RULE = Rule("narrow_weights", each(_widened_weights), kept_narrow, _has_few_rows, rounds=True)
