"""Walks the graph of a dispatch."""

from dataclasses import dataclass, field

import numpy as np

from executors.reference.attention import run_attention
from executors.reference.boxes import Box, tiles
from executors.reference.errors import NoReferenceError, OutOfRangeError
from executors.reference.expected import Expected
from executors.reference.frames import Frame
from executors.reference.intervals import Interval, View, paste, unknown
from executors.reference.layouts import packed, padded, reshaped, unpacked, window_view
from executors.reference.rounding import stored
from executors.reference.scalars import given
from executors.reference.structured import run_structured
from executors.sample import Sample
from search_spaces import dispatch as graph


def expect(dispatch: graph.Dispatch, sample: Sample) -> tuple[Expected, ...]:
    """Computes what each binding that is not read-only may hold after a call.

    Raises:
        OutOfRangeError: An index is out of range, or shapes disagree.
        NoReferenceError: The dispatch holds something that the reference cannot compute.
    """
    if dispatch.unreadable:
        raise NoReferenceError(dispatch.unreadable)
    call = _Call(dispatch, sample)
    with np.errstate(all="ignore"):
        return tuple(
            Expected.of(call.after(position), binding.element)
            for position, binding in enumerate(dispatch.bindings)
            if binding.access != "readonly"
        )


@dataclass(frozen=True)
class _Call:
    """Computes the tensors of one call, each when it is first needed."""

    dispatch: graph.Dispatch
    sample: Sample
    tensors: dict[graph.Tensor, Interval] = field(default_factory=dict)
    results: dict[graph.Structured, tuple[Interval, ...]] = field(default_factory=dict)

    def symbol(self, symbol: graph.Symbol) -> int | float:
        return self.sample.scalars[symbol.position]

    def sizes(self, shape: graph.Shape) -> tuple[int, ...]:
        return tuple(n if isinstance(n, int) else int(self.symbol(n)) for n in shape)

    def tensor(self, node: graph.Tensor) -> Interval:
        if node not in self.tensors:
            shape = self.sizes(node.shape)
            if min(shape, default=0) < 0:
                raise OutOfRangeError(f"a tensor has the shape {shape}")
            self.tensors[node] = reshaped(self._compute(node, shape), shape)
        return self.tensors[node]

    def after(self, position: int) -> Interval:
        """Gives the contents of a binding after the call."""
        shape = self.sizes(self.dispatch.bindings[position].shape)
        stores = [store for store in self.dispatch.stores if store.binding == position]
        windows = [self.sizes(store.window.sizes) for store in stores]
        pieces = [
            (self._view(store.window), reshaped(self._stored(store.tensor), sizes))
            for store, sizes in zip(stores, windows, strict=True)
        ]
        if windows == [shape]:
            return pieces[0][1].map(pieces[0][0])
        if shape not in windows:
            pieces.insert(0, (np.asarray, self._before(position)))
        return paste(shape, pieces)

    def _stored(self, node: graph.Tensor) -> Interval:
        """Rounds a tensor to its type box by box, so that a large one is never held widened."""
        shape = self.sizes(node.shape)
        if min(shape, default=0) <= 0:
            return stored(self.tensor(node), node.element)
        loops = frozenset(range(len(shape)))
        identity = tuple(graph.Subscript(tuple(row)) for row in np.eye(len(shape), dtype=int))
        pieces = []
        for box in tiles(shape, loops, [loops]):
            piece = Frame(self, box).read(graph.Access(node, identity))
            pieces.append((box.view(identity), stored(piece, node.element)))
        return paste(shape, pieces)

    def _before(self, position: int) -> Interval:
        binding, array = self.dispatch.bindings[position], self.sample.arrays[position]
        shape = self.sizes(binding.shape)
        if array is None:
            return unknown(shape, binding.element)
        if array.shape != shape:
            raise OutOfRangeError(f"binding {position} has the shape {array.shape}, not {shape}")
        return given(array, binding.element)

    def _view(self, window: graph.Window) -> View:
        return window_view(self.sizes(window.offsets), self.sizes(window.sizes), window.strides)

    def _scalar(self, node: graph.Scalar) -> Interval:
        return Frame(self, Box.at((), ())).scalar(node)

    def _compute(self, node: graph.Tensor, shape: tuple[int, ...]) -> Interval:
        match node:
            case graph.Empty():
                return unknown(shape, node.element)
            case graph.Splat():
                return self._scalar(node.value).map(lambda end: np.broadcast_to(end, shape))
            case graph.Constant():
                return given(np.array(node.values), node.element)
            case graph.Load():
                return self._before(node.binding).map(self._view(node.window))
            case graph.Slice():
                return self.tensor(node.source).map(self._view(node.window))
            case graph.Reshape():
                return self.tensor(node.source)
            case graph.Pad():
                fill = self._scalar(node.value)
                return padded(self.tensor(node.source), self.sizes(node.low), shape, fill)
            case graph.Pack():
                fill = self._scalar(node.padding) if node.padding else unknown((), node.element)
                return packed(self.tensor(node.source), node.tiling, shape, fill)
            case graph.Unpack():
                return unpacked(self.tensor(node.source), node.tiling, shape)
            case graph.Result(op=graph.Attention() as attention):
                return run_attention(attention, node, self)
            case graph.Result(op=graph.Structured() as op):
                if op not in self.results:
                    self.results[op] = run_structured(op, self)
                return self.results[op][node.position]
        raise NoReferenceError(f"the reference does not know {type(node).__name__} tensors")
