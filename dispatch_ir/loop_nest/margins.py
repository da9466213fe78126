"""A stored pad is its source in a window, and the margins around that. Neither needs a mask."""

import math
from collections.abc import Iterator
from dataclasses import replace

from dispatch_ir import graph
from dispatch_ir.loop_nest.expression import Literal
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.memory import Buffer, Write
from dispatch_ir.loop_nest.nest import Loop, Nest
from dispatch_ir.loop_nest.pulling import flatten, size_of


def _stored_pad(dispatch: graph.Dispatch, store: graph.TensorStore) -> graph.Pad | None:
    """Finds a static pad of a constant that is all of its buffer."""
    pad = store.tensor
    if isinstance(pad, graph.Pad) and isinstance(pad.value, graph.Number):
        is_static = all(isinstance(n, int) for n in (*pad.shape, *pad.source.shape, *pad.low))
        is_whole = store.window == graph.whole(dispatch.bindings[store.binding].shape)
        if is_static and is_whole and all(pad.source.shape):
            return pad
    return None


def without_margins(dispatch: graph.Dispatch, store: graph.TensorStore) -> graph.TensorStore:
    if not (pad := _stored_pad(dispatch, store)):
        return store
    window = replace(graph.whole(pad.source.shape), offsets=pad.low)
    return graph.TensorStore(pad.source, store.binding, window)


def margins(
    dispatch: graph.Dispatch, store: graph.TensorStore, buffer: Buffer, shape: graph.Shape
) -> Iterator[Nest]:
    """Yields a nest for each end of each axis, whose last loop is one run of memory.

    Args:
        shape: That of the buffer, which may hold only a band along an axis with no margins.
    """
    pad = _stored_pad(dispatch, store)
    if pad is None or not isinstance(pad.value, graph.Number):
        return
    value, loops, inside = Literal(pad.element, pad.value.value), list[Loop](), list[Index]()
    for axis, sizes in enumerate(zip(shape, pad.low, pad.source.shape, strict=True)):
        length, low, kept = (size_of(each).offset for each in sizes)
        inner = math.prod(size_of(each).offset for each in shape[axis + 1 :])
        for start, stop in (0, low), (low + kept, length):
            if start < stop:
                run = Loop.over("run", index((stop - start) * inner))
                address = flatten((*inside, index(start)), shape[: axis + 1]) * inner + run.var
                yield Nest((*loops, run), (Write(pad.element, buffer, address, (), value),))
        loops.append(Loop.over(f"m{axis}", index(min(kept, length))))
        inside.append(index(loops[-1].var) + low)
