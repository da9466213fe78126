"""Computes at compile time all that depends on weights alone, in the order in which it is read."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dispatch_ir.elements import byte_size
from dispatch_ir.loop_nest.algebra import factors
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, arith, walk, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Attend, Reduction, substitute
from rewrites.evaluation import Evaluator, tabulated
from rewrites.graph import (
    Compute,
    Element,
    Graph,
    Narrow,
    Node,
    Placed,
    Replacements,
    Reshaped,
    Weights,
    compute,
    elements_in,
    extent_of,
    is_constant,
    transformed,
    variables,
    weights,
)
from rewrites.options import Options
from rewrites.rules.arithmetic import simplified
from rewrites.sizes import Sizes

_SMALL_BYTES = 4 << 20
"""Beyond this, a constant may not grow: weights that are widened on the fly are read faster."""
_ADDITIONS = ("arith.addi", "arith.subi")
_SMALL_TABLE = 1 << 12
_MOST_WORK = 1 << 26


def fold_constants(graph: Graph, options: Options) -> Replacements:
    """Folds whole nodes."""
    folded: dict[Node, Node] = {}
    for node in graph.nodes:
        is_ready = not any(operand in folded for operand in node.operands)
        current = node if is_ready else node.rebuilt(lambda operand: folded.get(operand, operand))
        is_reshape = current is not node and isinstance(current, Weights)
        if new := current if is_reshape else _folded(current, options.sizes):
            folded[node] = new
            yield node, new


def _folded(node: Node, sizes: Sizes) -> Node | None:
    if not all(map(_is_fixed, node.operands)) or sizes.is_dynamic(*node.shape):
        return None
    if isinstance(node, Placed | Reshaped) and node.size <= _MOST_WORK >> 2:
        positions = np.arange(node.size).reshape(node.shape)
        return weights(Evaluator().elements(node, positions), node.element)
    if isinstance(node, Compute) and not node.is_view and is_foldable(node.body, sizes):
        return compute(node.shape, constant(node.body, variables(node.shape)))
    return None


def _is_fixed(node: Node) -> bool:
    return isinstance(node, Weights) or (
        isinstance(node, Compute) and node.is_view and all(map(_is_fixed, node.operands))
    )


def is_foldable(expr: Expr, sizes: Sizes) -> bool:
    """Also asks that the result is not much larger than what it is computed from."""
    if expr.element == "index" or not is_constant(expr):
        return False
    size, read = math.prod(map(extent_of, expr.free)), [e.node for e in elements_in([expr])]
    sums = (each for each in walk([expr]) if isinstance(each, Reduction | Attend))
    work = size * math.prod(loop.extent.offset for each in sums for loop in each.loops)
    if sizes.is_dynamic(work) or any(isinstance(node, Narrow) for node in read):
        return False
    most_bytes = max([_SMALL_BYTES, *(node.size * byte_size(node.element) for node in read)])
    most = max([_SMALL_TABLE, *(node.size for node in read)])
    return size <= most and size * byte_size(expr.element) <= most_bytes and work <= _MOST_WORK


def constant(expr: Expr, order: Iterable[Var]) -> Expr:
    """Reads a constant expression from weights of its own, whose axes are its loops in an order."""
    loops = [var for var in order if var in expr.free]
    return weights(tabulated(expr, loops), expr.element).at([index(var) for var in loops])


def loop_order(node: Compute) -> list[Var]:
    """Gives a node's loops as a kernel walks them: the reduced ones just outside the last axis."""
    reduced = [loop.var for each in node.reductions for loop in each.loops]
    own = [var for var in variables(node.shape) if extent_of(var) > 1]
    return [*own[:-1], *reduced, *own[-1:]]


def fold_operands(graph: Graph, options: Options) -> Replacements:
    """Gives each largest constant subexpression weights of its own."""
    for node in graph.computes:
        order = loop_order(node)
        body = transformed(node.body, _addends_gathered)
        found = _largest_constants(body, options.sizes)
        changes = {
            expr: constant(expr, order)
            for expr in found
            if not isinstance(expr, Literal) and not _is_laid_out(expr, order)
        }
        if (body := simplified(substitute([body], changes)[0])) is not node.body:
            yield node, compute(node.shape, body)


def _addends_gathered(expr: Expr) -> Expr:
    """Gathers the constants that are added to an integer, and has a sum start from them."""
    if isinstance(expr, Op) and expr.name in _ADDITIONS:
        for summed, addend in (expr.operands, expr.operands[::-1])[
            : 1 + (expr.name == "arith.addi")
        ]:
            is_sum = (
                isinstance(summed, Reduction) and factors(summed) and addend.free <= summed.free
            )
            if is_sum and isinstance(summed, Reduction) and is_constant(addend):
                return replace(summed, inits=(replace(expr, operands=(summed.inits[0], addend)),))
            if isinstance(summed, Op) and summed.name in _ADDITIONS and is_constant(addend):
                inner, other = summed.operands
                if is_constant(other) and not is_constant(inner):
                    first = (
                        other
                        if summed.name == "arith.addi"
                        else arith("subi", zero(other.element), other)
                    )
                    return arith("addi", inner, replace(expr, operands=(first, addend)))
    return expr


def _largest_constants(body: Expr, sizes: Sizes) -> list[Expr]:
    """An integer factor stays narrow, so that a widening multiplication can take it."""
    products = (e for e in walk([body]) if isinstance(e, Op) and e.name == "arith.muli")
    narrow = {
        x for op in products for x in op.operands if isinstance(x, Op) and x.name == "arith.extsi"
    }

    def is_taken(expr: Expr) -> bool:
        return expr not in narrow and is_foldable(expr, sizes)

    return list(
        filter(is_taken, walk([body], lambda e: not (isinstance(e, Attend) or is_taken(e))))
    )


def _is_laid_out(expr: Expr, order: list[Var]) -> bool:
    if not isinstance(expr, Element):
        return False
    point = [at for at in expr.point if at.constant is None]
    return bool(point) and point == [index(var) for var in order if var in expr.free]
