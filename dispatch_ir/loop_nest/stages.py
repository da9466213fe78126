"""Turns a dispatch of several stages into a list of nests, which run in turn for each band.

The result is cut into equal bands along one axis. What a band reads of a stage tells along which
axis that stage is cut. No element is computed twice, so a window cannot slide along those axes.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from dispatch_ir import graph
from dispatch_ir.elements import byte_size
from dispatch_ir.loop_nest.expression import Expr, Value
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.lowering import Lowering, read_at
from dispatch_ir.loop_nest.margins import margins, without_margins
from dispatch_ir.loop_nest.memory import Buffer, Mask, Write
from dispatch_ir.loop_nest.nest import Loop, Nest
from dispatch_ir.loop_nest.pulling import Point, flatten, size_of, through, with_splits
from dispatch_ir.rules import require


@dataclass(frozen=True)
class Stages:
    """The nests of one band, producers first.

    Attributes:
        band: Stands for its number.
        margins: The writes to scratch memory that are the same for all bands.
    """

    band: Value
    nests: tuple[Nest, ...]
    margins: tuple[Nest, ...]
    scratch_bytes: int


@lru_cache(maxsize=256)
def lower_stages(dispatch: graph.Dispatch, axis: int, count: int) -> Stages:
    """Raises ``RefusedError`` unless an axis of the result can be cut into so many bands."""
    bands = _Bands(dispatch, count)
    nests = [_nest(bands, dispatch, axis)]
    around: list[Nest] = []
    for stage in reversed(bands.stages):
        require(stage in bands.axes, "a stage is not read")
        bindings = (*dispatch.bindings, graph.Binding(stage.shape, stage.element, "writeonly"))
        for stores, own in _alike_parts(stage, bands.axes[stage], len(dispatch.bindings)):
            part = replace(dispatch, bindings=bindings, stores=stores)
            nests.append(_nest(bands, part, own, stage))
            around += margins(part, stores[0], bands.buffer(stage), bands.shape(stage))
    size = sum((bands.buffer(stage).size or 0) * byte_size(stage.element) for stage in bands.stages)
    return Stages(bands.number, tuple(reversed(nests)), tuple(around), size)


def _nest(
    bands: "_Bands", dispatch: graph.Dispatch, axis: int, goal: graph.Stage | None = None
) -> Nest:
    return with_splits(lambda splits: _StageLowering(bands, dispatch, splits, axis, goal).nest())


def _alike_parts(
    stage: graph.Stage, axis: int, binding: int
) -> Iterator[tuple[tuple[graph.TensorStore, ...], int]]:
    """Yields the parts that one nest can store, and which of their axes is cut."""
    groups: dict[tuple[object, int], list[graph.TensorStore]] = defaultdict(list)
    for part, window in stage.parts:
        require(axis not in window.dropped, "a part lies in one band")
        own = axis - sum(each < axis for each in window.dropped)
        kind = window if _has_sum(part) else part.shape  # A kernel has room for one product.
        groups[kind, own].append(graph.TensorStore(part, binding, window))
    return ((tuple(stores), own) for (_, own), stores in groups.items())


@lru_cache(maxsize=1024)
def _has_sum(node: graph.Tensor | graph.Scalar) -> bool:
    match node:
        case graph.Stage():
            return False
        case graph.Result(op=graph.Structured(reductions=(_, *_))):
            return True
    return any(map(_has_sum, graph.operands_of(node)))


class _Bands:
    """How each stage is cut, as far as its readers have shown."""

    def __init__(self, dispatch: graph.Dispatch, count: int) -> None:
        self.stages, self.count = dispatch.stages(), count
        self.number = Value("index", "band", (0, count - 1))
        self.axes: dict[graph.Stage, int] = {}

    def shape(self, stage: graph.Stage) -> graph.Shape:
        sizes = (size_of(size).offset for size in stage.shape)
        return tuple(n // self.count if at == self.axes[stage] else n for at, n in enumerate(sizes))

    def buffer(self, stage: graph.Stage) -> Buffer:
        size = math.prod(size_of(each).offset for each in self.shape(stage))
        return Buffer(f"stage{self.stages.index(stage)}", stage.element, size, is_stage=True)

    def local(self, stage: graph.Stage, point: Point) -> Point:
        """Gives a point of a stage within the present band, in which it has to lie."""
        moving = [axis for axis, at in enumerate(point) if self.number in at.free]
        require(len(moving) == 1, "a band needs all of a stage")
        require(self.axes.setdefault(stage, axis := moving[0]) == axis, "a stage is cut two ways")
        size = size_of(self.shape(stage)[axis]).offset
        at = point[axis] - index(self.number) * size
        is_inside = self.number not in at.free and 0 <= at.span[0] <= at.span[1] < size
        require(is_inside and size * self.count == stage.shape[axis], "the bands overlap")
        return (*point[:axis], at, *point[axis + 1 :])


class _StageLowering(Lowering):
    """Lowers one band of some stores: to a stage, or else to the bindings."""

    def __init__(
        self,
        bands: _Bands,
        dispatch: graph.Dispatch,
        splits: dict[str, int],
        axis: int,
        goal: graph.Stage | None = None,
    ) -> None:
        super().__init__(dispatch, splits)
        self._bands, self._cut, self._goal = bands, f"d{axis}", goal
        shape = without_margins(dispatch, dispatch.stores[0]).tensor.shape
        require(size_of(shape[axis]).offset % bands.count == 0, "the bands would be unequal")

    def _iterate(self, name: str, size: graph.Size | Index, loops: list[Loop]) -> Index:
        if name != self._cut or not isinstance(size, int):
            return super()._iterate(name, size, loops)
        each = size // self._bands.count
        return index(self._bands.number) * each + super()._iterate(name, each, loops)

    def _write(self, store: graph.TensorStore, point: Point, mask: Mask, value: Expr) -> Write:
        if not (stage := self._goal):
            return super()._write(store, point, mask, value)
        at = self._bands.local(stage, through(store.window, point))
        address = flatten(at, self._bands.shape(stage))
        return Write(stage.element, self._bands.buffer(stage), address, mask, value)

    def _leaf(self, tensor: graph.Tensor, point: Point, risk: Mask) -> Expr:
        if not isinstance(tensor, graph.Stage):
            return super()._leaf(tensor, point, risk)
        at = self._bands.local(tensor, point)
        return read_at(self._bands.buffer(tensor), at, self._bands.shape(tensor), risk)
