"""What the scalars in a structured op's body depend on."""

from executors.reference.boxes import loops_in
from search_spaces.dispatch import (
    Apply,
    Argument,
    Extract,
    LoopIndex,
    Scalar,
    Structured,
)


def sources(*roots: Scalar) -> set[Scalar]:
    """Gives scalars together with all that they are computed from."""
    found: set[Scalar] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += node.operands if isinstance(node, Apply) else ()
            pending += node.indices if isinstance(node, Extract) else ()
    return found


def loops_of(op: Structured, node: Scalar) -> frozenset[int]:
    """Gives the loops along which a scalar varies."""
    accesses = op.inputs + op.outputs
    loops: set[int] = set()
    for each in sources(node):
        if isinstance(each, Argument):
            loops |= loops_in(accesses[each.position].subscripts)
        elif isinstance(each, LoopIndex):
            loops.add(each.loop)
    return frozenset(loops)


def accumulator_of(op: Structured, node: Scalar) -> int | None:
    """Gives the result whose running value a scalar is, if it is one."""
    if isinstance(node, Argument) and node.position >= len(op.inputs):
        return node.position - len(op.inputs)
    return None


def is_term(op: Structured, node: Scalar) -> bool:
    """Tells whether a scalar is independent of every running value."""
    return all(accumulator_of(op, each) is None for each in sources(node))
