"""The knobs of scans, scatters, sorts and top-k. Rows are tiled, and each has its own algorithm.

A stage of an FFT and a scan with rows in the lanes are plain loop nests.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dispatch_ir.elements import INFINITY_BITS, bits, byte_size, ceil_div, is_float, round_up
from dispatch_ir.graph import Number, Splat
from dispatch_ir.loop_nest.expression import Literal
from dispatch_ir.loop_nest.linalg_ext import Operands, lower_linalg_ext
from dispatch_ir.loop_nest.nest import Loop
from dispatch_ir.loop_nest.ordering import descends, worst_entry
from dispatch_ir.problem import Problem, RefusedError
from search_spaces.kernel import (
    LoopTiling,
    PlannedSpace,
    length,
    native_lanes,
    scratch_limit,
    up_to,
)
from search_spaces.space import Choices, Knobs

_LANES = (1, 2, 4, 8, 16, 32)
_VECTORS = (1, 2, 4, 8)
_GROUPS_FOR_EACH = 3
_SHORT_LIST = 32
"""Up to this k, inserting into a sorted list is likely to beat a threshold."""


@dataclass(frozen=True)
class RowPlan:
    """The loops over an op's rows, and the tile that goes along each row.

    Attributes:
        groups: If a top-k goes by a threshold, how many maxima that is taken from.
    """

    operands: Operands
    rows: tuple[LoopTiling, ...]
    along: LoopTiling
    groups: int = 0

    @property
    def most_kept(self) -> int:
        """Bounds the elements above that threshold and on it, with room for a last tile."""
        return self.groups + self.groups // _GROUPS_FOR_EACH + self.along.tile


class RowSpace(PlannedSpace[RowPlan]):
    """The tile along a row. The strategy is named after the op."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._operands = Operands(problem.dispatch, self.strategy)
        self._along = Loop.over("along", self._operands.length)
        self._lanes = native_lanes(problem.target, "f32")
        self.knobs = {"lanes": _LANES, "vectors": _VECTORS}

    def guesses(self) -> Iterator[Knobs]:
        yield {}
        yield {"vectors": 1}
        yield {"lanes": 2 * self._lanes}

    def choose(self, choices: Choices) -> RowPlan:
        return RowPlan(self._operands, self._shared(self._operands.loops), self._tile(choices))

    def _tile(self, choices: Choices) -> LoopTiling:
        size = length(self.problem, self._along)
        lanes = choices.pick("lanes", up_to(_LANES, min(size, 2 * self._lanes)), self._lanes)
        vectors = choices.pick("vectors", up_to(_VECTORS, size // lanes), 4)
        return LoopTiling(self._along, lanes, vectors, "scalar")

    def _shared(self, loops: Sequence[Loop]) -> tuple[LoopTiling, ...]:
        """Cuts the longest loop, so that each thread gets two workgroups."""
        threads = self.problem.target.threads
        cut = max(loops, key=lambda loop: length(self.problem, loop), default=None)
        return tuple(
            LoopTiling(loop, block=ceil_div(length(self.problem, loop), 2 * threads))
            if loop is cut and threads > 1
            else LoopTiling(loop)
            for loop in loops
        )


class ScanSpace(RowSpace):
    """Prefixes inside a vector, for an associative op along the last axis."""

    strategy = "scan"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        op, join = self._operands.op, self._operands.combiner()
        if join is None or join.update.name in ("arith.mulf", "arith.select"):
            raise RefusedError("the scan cannot be regrouped")
        if (join.rounds and problem.strict_fp) or op.axis < len(op.extents) - 1:
            raise RefusedError("the scan keeps its order, or is not along the last axis")
        lower_linalg_ext(problem.dispatch)  # It refuses a scan in place.


class ScatterSpace(RowSpace):
    """Updates go one after the other, and the slice of each goes in vectors."""

    strategy = "scatter"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        op = self._operands.op
        if op.data is not op.inputs[0]:
            raise RefusedError("the scatter has no batch")
        self._has_slices = len(op.outputs[0].shape) > len(op.attributes["dimension_map"])

    def choose(self, choices: Choices) -> RowPlan:
        rows = tuple(map(LoopTiling, self._operands.loops))
        if not self._has_slices:
            return RowPlan(self._operands, rows, LoopTiling(self._along))
        tile, [shared] = self._tile(choices), self._shared([self._along])
        along = LoopTiling(self._along, tile.lanes, tile.unroll, tile.tail, shared.block)
        return RowPlan(self._operands, rows, along)


class TopkSpace(RowSpace):
    """A tile is compared with the worst value that is kept, or with a threshold found before."""

    strategy = "topk"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        op = self._operands.op
        if not isinstance(count := op.outputs[0].shape[op.axis], int) or not count:
            raise RefusedError("the top-k has no fixed k")
        self._count, self.knobs = count, {**self.knobs, "threshold": (False, True)}

    def guesses(self) -> Iterator[Knobs]:
        yield from super().guesses()
        yield {"threshold": self._count <= _SHORT_LIST}

    def choose(self, choices: Choices) -> RowPlan:
        plan = super().choose(choices)
        selecting = replace(plan, groups=round_up(_GROUPS_FOR_EACH * self._count, plan.along.tile))
        entry_bytes = 8 + 2 * max(byte_size(self._operands.op.data.element), 4)
        fits = entry_bytes * selecting.most_kept <= scratch_limit(self.problem.target)
        if (
            fits
            and self._is_plain()
            and choices.pick("threshold", (False, True), self._count > _SHORT_LIST)
        ):
            return selecting
        return plan

    def _is_plain(self) -> bool:
        """Tells whether it orders one row of numbers by their size, and starts from nothing."""
        op = self._operands.op
        try:
            worst = worst_entry(op.data.element, descends=descends(op.yields[0]))
        except RefusedError:
            return False
        starts = (x.value if isinstance(x, Splat) else None for x in op.outputs)
        is_fresh = op.name != op.kind or worst == tuple(
            Literal(x.element, x.value) for x in starts if isinstance(x, Number)
        )
        is_number = op.data.element in INFINITY_BITS or not is_float(op.data.element)
        return is_number and is_fresh and len(op.inputs) == 1


class SortSpace(RowSpace):
    """A stable merge sort in scratch space. The tile is that of the copies in and out."""

    strategy = "sort"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        outputs, size = self._operands.op.outputs, self._operands.length.constant
        if not size or any(bits(each.element) < 8 for each in outputs):
            raise RefusedError("the sort has no fixed length, or elements narrower than a byte")
        copies = sum(byte_size(each.element) * (1 + is_float(each.element)) for each in outputs)
        if 2 * size * copies > scratch_limit(problem.target):  # A float may have a key beside it.
            raise RefusedError("a row of the sort does not fit in the scratch space")


SPACES = (ScanSpace, ScatterSpace, TopkSpace, SortSpace)
