"""Turns a sort of which only the first few elements are used into a top-k."""

from dataclasses import replace
from functools import lru_cache, partial

from dispatch_ir.loop_nest.expression import Expr
from dispatch_ir.rules import Rule, require
from rewrites.ir.arithmetic import resized
from rewrites.ir.nodes import Node
from rewrites.ir.whole_ops import RowStart, Sorted, row_starts
from rewrites.options import Options


def _keeps_few(found: RowStart[Sorted], _: Options) -> None:
    length = found.results[0].shape[found.results[0].axis]
    require(not isinstance(length, int) or 4 * found.count <= length, "much of each row is used")


def _from_top_k(found: RowStart[Sorted], _: Options) -> Node:
    changes: dict[Expr, Expr] = {}
    for read in found.reader.elements:
        if read.node in found.results:
            short = _start_of(read.node, int(found.count)).at(read.point)
            changes[read] = resized(short, read.element)
    return found.reader.changed(changes)


@lru_cache(maxsize=2)
def _start_of(node: Sorted, count: int) -> Node:
    shape = (*node.shape[: node.axis], count, *node.shape[node.axis + 1 :])
    return replace(node, shape=shape, element="i32" if node.is_place else node.element, kept=None)


RULE = Rule(
    "top_k",
    partial(row_starts, kind=Sorted),
    _from_top_k,
    _keeps_few,
    repeats=True,
    pays=True,
    can_lose=True,
)
