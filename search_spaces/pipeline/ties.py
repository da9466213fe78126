"""Which loops of the ops around a root run together with which of its own."""

from collections.abc import Iterator, Sequence

from search_spaces.dispatch import (
    Attention,
    Dispatch,
    Pack,
    Result,
    Structured,
    Subscript,
    Tensor,
    Unpack,
    loops_of,
)

Node = tuple[Structured | Attention | Tensor, int]
"""A loop of an op, or an axis of a tensor."""


def sole_loop(subscript: Subscript) -> int | None:
    """Gives the loop whose index a subscript is, if it is nothing more than that."""
    loops = loops_in(subscript)
    plain = len(loops) == 1 and subscript.weights[loops[0]] == 1 and subscript.offset == 0
    return loops[0] if plain else None


def loops_in(*subscripts: Subscript) -> list[int]:
    """Lists the loops that subscripts depend on, each once."""
    return list(dict.fromkeys(loops_of(subscripts)))


def root_loops(dispatch: Dispatch, loops: int) -> dict[Node, int]:
    """Maps each loop and axis that is tiled along with a loop of the root to that loop."""
    root = dispatch.root
    if root is None:
        return {}
    tied: dict[Node, int] = {(root, loop): loop for loop in range(loops)}
    edges = [edge for tensor in dispatch.tensors() for edge in _edges(tensor)]
    edges += [(second, first) for first, second in edges]
    while reached := {new: tied[old] for old, new in edges if old in tied and new not in tied}:
        tied.update(reached)
    return tied


def _edges(tensor: Tensor) -> Iterator[tuple[Node, Node]]:
    """A loaded tensor ties nothing, since each of its users takes a tile of its own."""
    if isinstance(tensor, Result) and isinstance(op := tensor.op, Attention):
        yield from _ties(op, tensor, op.output)
    elif isinstance(tensor, Result) and isinstance(op := tensor.op, Structured):
        yield from _ties(op, tensor, op.outputs[tensor.position].subscripts)
        for access in op.inputs + op.outputs:
            if isinstance(access.tensor, Result | Pack | Unpack):
                yield from _ties(op, access.tensor, access.subscripts)


def _ties(
    op: Structured | Attention, tensor: Tensor, subscripts: Sequence[Subscript]
) -> Iterator[tuple[Node, Node]]:
    for axis, subscript in enumerate(subscripts):
        if (loop := sole_loop(subscript)) is not None:
            yield (op, loop), (tensor, axis)
