"""Computes at compile time all that depends on weights alone, in the order in which it is read."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from dispatch_ir.elements import byte_size
from dispatch_ir.loop_nest.algebra import factors
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, arith, transformed, walk, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Attend, Reduction, substitute
from dispatch_ir.rules import Rule, each
from rewrites.ir.arithmetic import simplified
from rewrites.ir.evaluation import Evaluator, tabulated
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import (
    Compute,
    Element,
    Narrow,
    Node,
    Placed,
    Reshaped,
    Weights,
    compute,
    elements_in,
    is_constant,
    variables,
    weights,
)
from rewrites.ir.sizes import extent_of, typical, volume

_SMALL_BYTES = 4 << 20
"""Beyond this, a constant may not grow: weights that are widened on the fly are read faster."""
_ADDITIONS = ("arith.addi", "arith.subi")
_SMALL_TABLE = 1 << 12
_MOST_WORK = 1 << 26


def _constant_nodes(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Folds whole nodes."""
    folded: dict[Node, Node] = {}
    for node in graph.parts:
        is_ready = not any(operand in folded for operand in node.operands)
        current = node if is_ready else node.rebuilt(lambda operand: folded.get(operand, operand))
        is_reshape = current is not node and isinstance(current, Weights)
        if new := current if is_reshape else _folded(current):
            folded[node] = new
            yield node, new


def _folded(node: Node) -> Node | None:
    if not all(map(_is_fixed, node.operands)) or not node.is_static:
        return None
    if isinstance(node, Placed | Reshaped) and node.size <= _MOST_WORK >> 2:
        positions = np.arange(node.size).reshape(node.typical_shape)
        return weights(Evaluator().elements(node, positions), node.element)
    if isinstance(node, Compute) and not node.is_view and is_foldable(node.body):
        return compute(node.shape, constant(node.body, variables(node.shape)))
    return None


def _is_fixed(node: Node) -> bool:
    return isinstance(node, Weights) or (
        isinstance(node, Compute) and node.is_view and all(map(_is_fixed, node.operands))
    )


def is_foldable(expr: Expr) -> bool:
    """Also asks that the result is not much larger than what it is computed from."""
    if expr.element == "index" or not is_constant(expr):
        return False
    size, read = typical(volume(expr.free)), [e.node for e in elements_in([expr])]
    sums = (each for each in walk([expr]) if isinstance(each, Reduction | Attend))
    work = size * math.prod(loop.extent.offset for each in sums for loop in each.loops)
    if any(isinstance(node, Narrow) for node in read):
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
    own = [var for var in variables(node.shape) if extent_of(var) != 1]
    return [*own[:-1], *reduced, *own[-1:]]


def _with_tables(node: Node) -> Node | None:
    """Gives each largest constant subexpression weights of its own."""
    if not isinstance(node, Compute):
        return None
    order, body = loop_order(node), transformed(node.body, _addends_gathered)
    changes = {
        expr: constant(expr, order)
        for expr in _largest_constants(body)
        if not isinstance(expr, Literal) and not _is_laid_out(expr, order)
    }
    return node.with_body(simplified(substitute([body], changes)[0]))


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


def _largest_constants(body: Expr) -> list[Expr]:
    """A factor of integers or of two ``bf16`` stays narrow, for a widening multiplication."""
    ops = [expr for expr in walk([body]) if isinstance(expr, Op)]
    products = (op for op in ops if op.name == "arith.muli" or _is_of_bf16(op))
    widened = {op for op in ops if op.name in ("arith.extsi", "arith.extf")}
    narrow = {x for op in products for x in op.operands if x in widened}

    shifts = {op.operands[1] for op in ops if op.name == "arith.shli"}
    immediate = {each for each in shifts if not list(elements_in([each]))}  # Once it is unrolled.

    def is_taken(expr: Expr) -> bool:
        return expr not in narrow and expr not in immediate and is_foldable(expr)

    def is_entered(expr: Expr) -> bool:
        return not (isinstance(expr, Attend) or expr in immediate or is_taken(expr))

    return list(filter(is_taken, walk([body], is_entered)))


def _is_of_bf16(op: Op) -> bool:
    sources = (x.parts[0].element if isinstance(x, Op) else "" for x in op.operands)
    return op.name == "arith.mulf" and set(sources) == {"bf16"}


def _is_laid_out(expr: Expr, order: list[Var]) -> bool:
    if not isinstance(expr, Element):
        return False
    point = [at for at in expr.point if at.constant is None]
    return bool(point) and point == [index(var) for var in order if var in expr.free]


FOLD_CONSTANTS = Rule("fold_constants", _constant_nodes)
FOLD_OPERANDS = Rule("fold_operands", each(_with_tables))
