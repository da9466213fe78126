"""Turns a dispatch's graph of tensors into one loop nest.

The nest runs over the stored tensor, and each element is pulled through the graph down to the
buffers. That fuses every producer and consumer, and makes layouts a matter of addresses.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

from dispatch_ir import graph
from dispatch_ir.loop_nest.expression import Expr
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.margins import margins, without_margins
from dispatch_ir.loop_nest.memory import Buffer, Mask, Memory, Read, Write, mask_of
from dispatch_ir.loop_nest.nest import Loop, Nest
from dispatch_ir.loop_nest.pulling import (
    Point,
    Puller,
    flatten,
    inside_of,
    size_of,
    through,
    with_splits,
)
from dispatch_ir.problem import RefusedError

_ENDLESS = 1 << 12
"""Stands for a dynamic extent. Only the outermost axis has one and a static stride."""


@lru_cache(maxsize=64)
def lower(dispatch: graph.Dispatch) -> Nest:
    """Gives the nest of a dispatch, or raises ``RefusedError`` if it has none."""
    if not dispatch.stores:
        raise RefusedError(dispatch.unreadable or "the dispatch stores nothing")
    return with_splits(lambda splits: Lowering(dispatch, splits).nest())


def margins_of(dispatch: graph.Dispatch) -> list[Nest]:
    """Gives the writes around the pads that it stores, which its own nest leaves out."""
    buffer, nests = Lowering(dispatch, {}).buffer, list[Nest]()
    for store in dispatch.stores:
        nests += margins(dispatch, store, buffer(store.binding), store.tensor.shape)
    return nests


class Lowering(Puller):
    """Pulls down to the buffers of a dispatch."""

    may_overrun = True

    def __init__(self, dispatch: graph.Dispatch, splits: dict[str, int]) -> None:
        super().__init__(splits)
        self._dispatch = dispatch
        self._numbers = {tensor: number for number, tensor in enumerate(dispatch.tensors())}

    def nest(self) -> Nest:
        """Runs over the stored tensor of highest rank, and writes the others along with it."""
        stores = [without_margins(self._dispatch, each) for each in self._dispatch.stores]
        shape = max((store.tensor.shape for store in stores), key=len)
        loops: list[Loop] = []
        point = tuple(self._iterate(f"d{axis}", size, loops) for axis, size in enumerate(shape))
        ragged = [each for each in inside_of(point, shape) if len(each.position.terms) > 1]
        writes = []
        for store in stores:
            axes = iter(zip(shape, point, strict=True))
            found = [next((at for s, at in axes if s == size), None) for size in store.tensor.shape]
            own = tuple(at for at in found if at is not None)
            if len(own) < len(found):
                raise RefusedError("the stored tensors have unrelated shapes")
            mask = mask_of(each for each in ragged if each.position in own)
            writes.append(self._write(store, own, mask, self._element(store.tensor, own, mask)))
        return _checked(Nest(tuple(loops), tuple(writes)))

    def _write(self, store: graph.TensorStore, point: Point, mask: Mask, value: Expr) -> Write:
        buffer, whole = self.buffer(store.binding), self._dispatch.bindings[store.binding].shape
        address = flatten(through(store.window, point), whole)
        return Write(buffer.element, buffer, address, mask, value)

    def buffer(self, number: int) -> Buffer:
        binding = self._dispatch.bindings[number]
        size = math.prod(map(size_of, binding.shape), start=index(1)).constant
        return Buffer(f"b{number}", binding.element, size, binding.access != "readonly", number)

    def _name_of(self, op: graph.Structured) -> str:
        return f"r{min(n for t, n in self._numbers.items() if getattr(t, 'op', None) is op)}"

    def _leaf(self, tensor: graph.Tensor, point: Point, risk: Mask) -> Expr:
        match tensor:
            case graph.Constant():
                name, values = f"c{self._numbers[tensor]}", tensor.values
                table = Buffer(name, tensor.element, len(values), False, table=values)
                return read_at(table, point, tensor.shape, risk)
            case graph.Load():
                whole = self._dispatch.bindings[tensor.binding].shape
                at = through(tensor.window, point)
                return read_at(self.buffer(tensor.binding), at, whole, risk)
        raise RefusedError(f"no kernel can compute a {type(tensor).__name__}")


def read_at(buffer: Buffer, point: Point, shape: graph.Shape, risk: Mask) -> Read:
    risky = frozenset().union(*(each.position.free for each in risk))
    mask = mask_of(each for each in inside_of(point, shape) if each.position.free & risky)
    return Read(buffer.element, buffer, flatten(point, shape), mask)


def _checked(nest: Nest) -> Nest:
    """Refuses a nest whose result would depend on the order of its points."""
    every = {loop.var for loop in nest.loops}
    for write in nest.writes:
        sharing = [each for each in (*nest.reads, *nest.writes) if each.buffer == write.buffer]
        if all(isinstance(each, Write) for each in sharing) and _are_apart(sharing, nest):
            continue
        if len(sharing) > 1 and (
            any(each.address is not write.address for each in sharing)
            or not every <= write.address.free
        ):
            raise RefusedError("a buffer is updated in place from other elements of it")
    return nest


def _are_apart(writes: Sequence[Memory], nest: Nest) -> bool:
    """Tells whether writes that differ only by an offset never meet."""
    first = writes[0].address
    steps = [(first.stride(loop.var), loop.extent.constant or _ENDLESS) for loop in nest.loops]
    axes = [(step.constant, extent) for step, extent in steps if step and step.constant]
    offsets = [at for write in writes if (at := (write.address - first).constant) is not None]
    if len(axes) < len(steps) or len(offsets) < len(writes):
        return False
    gaps = {a - b for a, b in itertools.permutations(offsets, 2)}
    for step, extent in sorted(axes, reverse=True):  # What two points can make up for.
        reach = sum(abs(s) * (e - 1) for s, e in axes if (s, e) < (step, extent))
        gaps = {
            gap - step * count
            for gap in gaps
            for count in range(
                max((gap - reach) // step, 1 - extent), min((gap + reach) // step + 1, extent)
            )
        }
    return 0 not in gaps and len(set(axes)) == len(axes) and all(step > 0 for step, _ in axes)
