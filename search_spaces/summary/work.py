"""Counts the arithmetic and the memory traffic of a dispatch, for rooflines."""

from search_spaces.dispatch import (
    Apply,
    Attention,
    Extract,
    Load,
    Result,
    Structured,
    Tensor,
)
from search_spaces.elements import bits
from search_spaces.knobs import ceil_div
from search_spaces.space import Problem
from search_spaces.summary.roles import body_of, roles_of, volume

_CASTS = ("arith.ext", "arith.trunc", "arith.index_cast", "arith.bitcast")


def operations(op: Structured | Attention, problem: Problem) -> int:
    """Counts an op's arithmetic, without changes of width. Attention is its two matmuls."""
    if isinstance(op, Attention):
        roles = roles_of(op, problem).loops
        return sum(
            2 * volume(tuple(op.extents[loop] for loop in roles if roles[loop] != idle), problem)
            for idle in ("N", "K1")
        )
    steps = (node.name for node in body_of(op.yields) if isinstance(node, Apply))
    each = sum(2 if name == "math.fma" else 1 for name in steps if not name.startswith(_CASTS))
    return each * volume(op.extents, problem)


def bytes_moved(problem: Problem) -> int:
    """Counts each element that is loaded or stored once. A gather reads only what it picks."""
    tensors = problem.dispatch.tensors()
    picked = _picked(tensors, problem)
    loads = {(each.binding, each.window): each for each in tensors if isinstance(each, Load)}
    total = 0
    for tensor in (*loads.values(), *(store.tensor for store in problem.dispatch.stores)):
        whole = volume(tensor.shape, problem)
        total += ceil_div(min(whole, picked.get(tensor, whole)) * bits(tensor.element), 8)
    return total


def _picked(tensors: list[Tensor], problem: Problem) -> dict[Tensor, int]:
    """Counts the elements that gathers take from each table."""
    return {
        node.source: volume(tensor.op.extents, problem)
        for tensor in tensors
        if isinstance(tensor, Result) and isinstance(tensor.op, Structured)
        for node in body_of(tensor.op.yields)
        if isinstance(node, Extract)
    }
