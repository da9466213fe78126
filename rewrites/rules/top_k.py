"""Turns a sort of which only the first few elements are used into a top-k."""

from dataclasses import replace
from functools import lru_cache, partial

from dispatch_ir.rules import Rule, require
from rewrites.ir.nodes import Node, redirected
from rewrites.ir.whole_ops import RowStart, Sorted, row_starts
from rewrites.options import Options


def _keeps_few(found: RowStart[Sorted], _: Options) -> None:
    length = found.results[0].shape[found.results[0].axis]
    require(not isinstance(length, int) or 4 * found.count <= length, "much of each row is used")


def _from_top_k(found: RowStart[Sorted], _: Options) -> Node:
    def shortened(node: Node) -> Node:
        return _start_of(node, int(found.count)) if node in found.results else node

    return found.reader.with_body(redirected(found.reader.body, shortened))


@lru_cache(maxsize=2)
def _start_of(node: Sorted, count: int) -> Node:
    shape = (*node.shape[: node.axis], count, *node.shape[node.axis + 1 :])
    return replace(node, shape=shape, kept=None)


RULE = Rule(
    "top_k",
    partial(row_starts, kind=Sorted),
    _from_top_k,
    _keeps_few,
    repeats=True,
    pays=True,
    can_lose="whole sorts",
)
