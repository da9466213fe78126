"""Makes one kernel of nodes that differ only in their numbers, as quantized layers do.

The numbers that differ are then read from a small table. The kernel is tuned and compiled once,
but those numbers may take registers from its sums.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from dispatch_ir.loop_nest.expression import Expr, Literal, Op, walk
from dispatch_ir.loop_nest.index import Index
from dispatch_ir.loop_nest.nest import Attend
from dispatch_ir.rules import Rule
from rewrites.ir.evaluation import DTYPES
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import Compute, Element, Node, Packed, Weights, compute

_Slot = tuple[Op, int]
"""An op, and the position of an operand of it that is a number."""


def _alike(graph: Graph) -> Iterator[tuple[Node, Node]]:
    alike: dict[object, list[Compute]] = defaultdict(list)
    for node in graph.computes:
        alike[node.shape, _structure(node.body)].append(node)
    for nodes in alike.values():
        slots = [_slots(node.body) for node in nodes]
        columns = zip(*slots, strict=True)
        varying = [
            n for n, column in enumerate(columns) if len({op.operands[at] for op, at in column}) > 1
        ]
        for node, own in zip(nodes, slots, strict=True) if varying else ():
            yield node, compute(node.shape, _from_tables(node.body, [own[n] for n in varying]))


def _slots(body: Expr) -> list[_Slot]:
    ops = (
        e for e in walk([body], lambda e: not isinstance(e, Attend | Index)) if isinstance(e, Op)
    )
    return [(op, at) for op in ops for at, each in enumerate(op.operands) if _is_number(each)]


def _is_number(expr: Expr) -> bool:
    return isinstance(expr, Literal) and expr.element not in ("index", "i1")


def _structure(body: Expr) -> object:
    """Gives what is equal for bodies that differ only in numbers, nodes and the names of loops."""
    exprs = [expr for expr in walk([body]) if not _is_number(expr)]
    numbers = {expr: number for number, expr in enumerate(exprs)}

    def detail(expr: Expr) -> object:
        match expr:
            case Element(node=node):
                return node.shape, isinstance(node, Packed) and node.tiles
            case Index():
                return tuple(weight for _, weight in expr.terms)
            case Op():
                return expr.name, expr.predicate
        return None

    return tuple((type(e), e.element, detail(e), *map(numbers.get, e.parts)) for e in exprs)


def _from_tables(body: Expr, slots: Sequence[_Slot]) -> Expr:
    reads: dict[_Slot, Expr] = {}
    for element in {op.operands[at].element for op, at in slots}:
        own = [(op, at) for op, at in slots if op.operands[at].element == element]
        # IREE would fill a table of equal numbers anew in each call.
        numbers = [*(getattr(op.operands[at], "value") for op, at in own), 0, 1]  # noqa: B009
        table = Weights((len(numbers),), element, np.array(numbers).astype(DTYPES[element]))
        reads |= {slot: table.at([position]) for position, slot in enumerate(own)}

    @cache
    def visit(expr: Expr) -> Expr:
        if not isinstance(expr, Op):
            return expr.map(visit)
        operands = (reads.get((expr, at)) or visit(part) for at, part in enumerate(expr.operands))
        return replace(expr, operands=tuple(operands))

    return visit(body)


RULE = Rule("share_kernels", _alike, can_lose=True)
