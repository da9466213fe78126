"""The schedule of any loop nest: writes over tiled loops, each reduction as far out as it goes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dispatch_ir.loop_nest.memory import Write
from dispatch_ir.loop_nest.nest import E, Nest
from search_spaces.kernel import LoopTiling, ReductionTiling, native_lanes
from search_spaces.loops import LoopsPlan
from strategies.emit.emitter import Emitter
from strategies.schedules.reductions import reduce
from strategies.schedules.tiling import Ranges, VectorSlice, distribute, tile
from strategies.schedules.transposing import interleave_writes, transpose_reads, transpose_writes

PLAIN = ReductionTiling()


@dataclass(frozen=True)
class LoopContext:
    """A spot in the kernel: inside one tile of each of some loops, in a workgroup's ranges."""

    e: Emitter
    ranges: Ranges
    tiles: tuple[list[VectorSlice], ...] = ()

    def tile(self, levels: Sequence[LoopTiling]) -> Iterator["LoopContext"]:
        """Yields each kind of tile of further loops, while those loops are open."""
        if not levels:
            yield self
            return
        for slices in tile(self.e, levels[0], self.ranges):
            yield from LoopContext(self.e, self.ranges, (*self.tiles, slices)).tile(levels[1:])

    def bound(self, expr: E) -> E:
        """Gives an expression its place in tiles of one element each."""
        for [only] in self.tiles:
            [expr] = only.bind.each([expr])
        return expr

    def vectorize(
        self,
        writes: Sequence[Write],
        levels: Sequence[LoopTiling] = (),
        reducing: ReductionTiling = PLAIN,
    ) -> None:
        """Performs writes for every element of this place's tiles, over further loops."""
        for slices in self.tiles:
            writes = list(dict.fromkeys(w for part in slices for w in part.bind.each(writes)))
        writes = reduce(self.e, writes, reducing)
        if levels:
            for inner in LoopContext(self.e, self.ranges).tile(levels[:1]):
                inner.vectorize(writes, levels[1:], reducing)
        else:
            at_once = Nest((), tuple(writes)).in_place
            writes = transpose_writes(self.e, transpose_reads(self.e, writes))
            self.e.write(interleave_writes(self.e, writes), at_once=at_once)


def fill(e: Emitter, nest: Nest) -> None:
    """Writes a constant, in whole vectors where the last loop is long enough."""
    *outer, run = nest.loops
    most = min(native_lanes(e.problem.target, nest.writes[0].element), run.extent.offset)
    levels = [*map(LoopTiling, outer), LoopTiling(run, 1 << most.bit_length() - 1, tail="pad")]
    LoopContext(e, {}).vectorize(nest.writes, levels)


def schedule_loops(e: Emitter, plan: LoopsPlan) -> None:
    """Distributes, tiles and vectorizes the nest."""
    e.lookahead = plan.prefetch
    with distribute(e, plan.levels) as ranges:
        LoopContext(e, ranges).vectorize(plan.nest.writes, plan.levels, plan.reducing)
