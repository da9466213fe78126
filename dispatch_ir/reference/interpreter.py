"""Walks the graph of a dispatch, and tells what each output may hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np

from dispatch_ir import graph
from dispatch_ir.graph import Dispatch
from dispatch_ir.reference.attention import run_attention
from dispatch_ir.reference.boxes import Box, tiles
from dispatch_ir.reference.formats import NoReferenceError, OutOfRangeError, carrier
from dispatch_ir.reference.frames import Frame
from dispatch_ir.reference.intervals import Interval, View, either, exact, paste, stored, unknown
from dispatch_ir.reference.layouts import packed, padded, reshaped, unpacked, window_view
from dispatch_ir.reference.scalars import given
from dispatch_ir.reference.structured import run_structured
from dispatch_ir.sample import Array, Sample


@dataclass(frozen=True, eq=False)
class Expected:
    """The least and the greatest right value of each element, in a type that is quick to compare.

    A float whose ends are NaN must be NaN. An element whose ends span its whole type is not
    defined, and may be anything.

    Attributes:
        choices: If there are any, each integer must also equal its place in one of these arrays.
    """

    low: Array
    high: Array
    choices: tuple[Array, ...] = ()

    @staticmethod
    def of(value: Interval, element: str) -> Expected:
        """Converts the contents of a buffer of the given type."""
        if element == "i1":
            value = either([exact(-end) for end in value.ends])
        value = value.map(lambda end: np.asarray(end, carrier(element), order="C"))
        has_gaps = bool(value.choices) and np.any(value.low + 1 < value.high)
        return Expected(value.low, value.high, value.choices if has_gaps else ())

    def rejects(self, actual: Array) -> Array:
        """Marks the wrong elements of an output of the right shape."""
        got = actual.astype(self.low.dtype, copy=False)
        right = (got >= self.low) & (got <= self.high)
        if self.choices:
            right &= np.logical_or.reduce([got == choice for choice in self.choices])
        if got.dtype.kind == "f" and not right.all():
            free = (self.low == -np.inf) & (self.high == np.inf)
            right |= np.isnan(got) & (np.isnan(self.low) | free)
        return np.asarray(~right)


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
    results: dict[object, Sequence[Interval]] = field(default_factory=dict)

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
        pieces = [self._placed(store.tensor, store.window) for store in stores]
        if windows == [shape]:
            return pieces[0][1].map(pieces[0][0])
        if shape not in windows:
            pieces.insert(0, (np.asarray, self._before(position)))
        return paste(shape, pieces)

    def _placed(self, node: graph.Tensor, window: graph.Window) -> tuple[View, Interval]:
        return self._view(window), reshaped(self._stored(node), self.sizes(window.sizes))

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
            case graph.Stage():
                return paste(shape, [self._placed(*part) for part in node.parts])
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
            case graph.Result(op=graph.LinalgExt() as op):
                if op not in self.results:
                    self.results[op] = self._linalg_ext(op)
                return self.results[op][node.position]
        raise NoReferenceError(f"the reference does not know {type(node).__name__} tensors")

    def _linalg_ext(self, op: graph.LinalgExt) -> Sequence[Interval]:
        if not all(self.sizes(op.extents)):
            return list(map(self.tensor, op.outputs))
        results: Sequence[Interval] = import_module(f"{__package__}.{op.kind}").run(op, self)
        return results


def typical_outputs(
    dispatch: Dispatch, sample: Sample, seed: tuple[int, int] | None = None
) -> list[Array] | NoReferenceError:
    """Gives an array for each binding that is not read-only, or the reason why it cannot.

    Args:
        seed: Takes an end of each element's range in place of its middle. If its first number is
            0 or 1, that is always the low or the high end.
    """
    try:
        expected = expect(dispatch, sample)
    except NoReferenceError as error:
        return error
    return [_extreme(each, seed) if seed else _typical(each) for each in expected]


def _extreme(expected: Expected, seed: tuple[int, int]) -> Array:
    shape = expected.low.shape
    is_high = np.random.default_rng(seed).integers(0, 2, shape, bool) if seed[0] > 1 else seed[0]
    return np.where(is_high, expected.high, expected.low)


def _typical(expected: Expected) -> Array:
    """Picks one right value for each element, or zero where any value is right."""
    if expected.low.dtype.kind != "f":
        limits = np.iinfo(expected.low.dtype)
        return np.where(
            (expected.low == limits.min) & (expected.high == limits.max), 0, expected.low
        )
    is_free = (expected.low == -np.inf) & (expected.high == np.inf)
    with np.errstate(all="ignore"):
        return np.where(is_free, 0, expected.low / 2 + expected.high / 2)
