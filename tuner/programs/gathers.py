"""Where a dispatch uses data as an index."""

from collections.abc import Sequence

from search_spaces.dispatch import Dispatch, Extract, Scalar, Size, Symbol, Tensor, operands_of
from search_spaces.elements import bits, is_float


def gather_extents(dispatch: Dispatch, scalars: Sequence[int | float]) -> frozenset[int]:
    """Gives the sizes of the tensors that a dispatch gathers from: the likely bounds of indices."""
    return frozenset(
        int(scalars[size.position]) if isinstance(size, Symbol) else size
        for size in _gathered_sizes(dispatch)
    )


def may_hide_indices(dispatch: Dispatch) -> bool:
    """Tells whether a dispatch could not be read and takes wide integers, as a scatter does."""
    elements = (each.element for each in dispatch.bindings if each.access == "readonly")
    return bool(dispatch.unreadable) and any(not is_float(e) and bits(e) > 8 for e in elements)


def _gathered_sizes(dispatch: Dispatch) -> list[Size]:
    seen: set[Tensor | Scalar] = set()
    pending: list[Tensor | Scalar] = [store.tensor for store in dispatch.stores]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending.extend(operands_of(node))
    return [size for node in seen if isinstance(node, Extract) for size in node.source.shape]
