"""The steps that cut loops: distribute blocks over workgroups, and tile them with their tails."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dispatch_ir.loop_nest.expression import NATURAL, Var, arith, compare, lane
from dispatch_ir.loop_nest.index import Index, index, quotient, smaller
from dispatch_ir.loop_nest.memory import InBounds, Mask, mask_of
from dispatch_ir.loop_nest.nest import Loop, Substitution
from search_spaces.kernel import LoopTiling
from strategies.emit.builder import SsaValue
from strategies.emit.emitter import Emitter

Ranges = Mapping[Var, tuple[Index, Index]]
"""Where this workgroup starts and stops, for the loops that it does not run in full."""


@dataclass(frozen=True)
class VectorSlice:
    """One vector or scalar of a tile. Its lanes outside ``valid`` lie past the loop's end."""

    bind: Substitution
    lanes: int
    valid: Mask


@contextmanager
def distribute(e: Emitter, levels: Sequence[LoopTiling]) -> Iterator[Ranges]:
    """Makes a workgroup of each block."""
    blocks = [(level, _count_blocks(level)) for level in levels]
    total = math.prod((count for _, count in blocks), start=index(1))
    with e.builder.workgroups(e.code(total) if total.constant is None else total.constant) as code:
        rest, ranges = index(e.name(code, span=NATURAL)), {}
        while e.chores:
            with e.builder.when(e.code(compare("eq", rest, index(0)))):
                e.chores.pop()()
        for level, count in reversed(blocks):
            if level.block and count.constant != 1:
                span = (0, (count.constant or math.inf) - 1)
                start = (
                    index(e.name(e.code(arith("remui", rest, count)), span=span))
                    * level.whole_block
                )
                ranges[level.loop.var] = (
                    start,
                    smaller(start + level.whole_block, level.loop.extent),
                )
                rest = index(arith("divui", rest, count))
        yield ranges


def branch_on_size(e: Emitter, loops: Sequence[Loop], few: int) -> Iterator[bool]:
    """Yields whether some loops make at most so many steps, while that branch is open."""
    if not few:
        yield False
        return
    steps = math.prod((loop.extent for loop in loops), start=index(1))
    for is_few in (True, False):
        with e.builder.when(e.code(compare("sle" if is_few else "sgt", steps, index(few)))):
            yield is_few


def _count_blocks(level: LoopTiling) -> Index:
    if not level.block:
        return smaller(level.loop.extent, index(1))
    return quotient(level.loop.extent + (level.whole_block - 1), level.whole_block)


def tile(
    e: Emitter, level: LoopTiling, ranges: Ranges, carried: list[SsaValue] | None = None
) -> Iterator[list[VectorSlice]]:
    """Yields each kind of tile that a loop has, while the code that repeats it is open."""
    return _Tiler(e, level, ranges, [] if carried is None else carried).tiles()


class _Tiler:
    def __init__(
        self, e: Emitter, level: LoopTiling, ranges: Ranges, carried: list[SsaValue]
    ) -> None:
        self._e, self._level, self._carried = e, level, carried
        self._start, self._stop = ranges.get(level.loop.var, (index(0), level.loop.extent))
        self._whole = [(n * level.lanes, level.lanes) for n in range(level.unroll)]

    def tiles(self) -> Iterator[list[VectorSlice]]:
        level, start, stop, size = self._level, self._start, self._stop, self._level.tile
        length, extent = stop - start, level.loop.extent
        known = extent.constant if length.constant is None else length.constant
        ragged = 0 if size == 1 else None if known is None else known % size
        if ragged != 0 and level.tail == "pad" and (extent.constant or 0) >= size:
            for at in self._steps(start, stop, size):
                moved = self._e.code(smaller(at, extent - size))
                first = index(self._e.name(moved, span=(0, extent.span[1] - size)))
                yield [self._part(at, first, *each) for each in self._whole]
        elif ragged != 0 and level.tail in ("mask", "pad"):
            for at in self._steps(start, stop, size):
                yield [self._part(at, at, *each, guarded=True) for each in self._whole]
        else:
            edge = stop if ragged == 0 else start + quotient(length, size) * size
            for at in self._steps(start, edge, size, size):
                yield [self._part(at, at, *each) for each in self._whole]
            if ragged != 0:
                yield from self._remainder(edge, ragged)

    def _remainder(self, edge: Index, ragged: int | None) -> Iterator[list[VectorSlice]]:
        level = self._level
        masks = self._e.problem.target.has_masks and level.tail == "peel"
        if ragged is None or (level.tail == "scalar" and level.lanes > 1):
            lanes = level.lanes if masks else 1
            for at in self._steps(edge, self._stop, lanes):
                yield [self._part(edge, at, 0, lanes, at - edge, guarded=lanes > 1)]
            return
        whole, rest = divmod(ragged, level.lanes)
        for at in self._steps(edge, self._stop, level.tile):
            slices = [self._part(at, at, *each) for each in self._whole[:whole]]
            done = whole * level.lanes
            if rest and masks:
                slices.append(self._part(at, at, done, level.lanes, active=rest))
            while done < ragged and not masks:
                lanes = 1 << ((ragged - done).bit_length() - 1)
                slices.append(self._part(at, at, done, lanes))
                done += lanes
            yield slices

    def _steps(self, start: Index, stop: Index, step: int, reach: int = 1) -> Iterator[Index]:
        """Yields the loop's index once, unless the loop plainly never runs."""
        if (stop - start).constant != 0:
            span = (0, self._level.loop.var.span[1] + 1 - reach)
            with self._e.loop(start, stop, step, span, self._carried) as at:
                yield at

    def _part(
        self,
        slot: Index,
        first: Index,
        offset: int,
        lanes: int,
        skipped: Index | int = 0,
        *,
        guarded: bool = False,
        active: int = 0,
    ) -> VectorSlice:
        level = self._level
        across = index(lane(lanes, inner=level.inner) if lanes > 1 else 0)
        position, valid = first + offset + across, None
        if active:
            valid = InBounds("i1", across, index(active))
        elif guarded and lanes > 1:
            valid = InBounds("i1", position, self._stop)
        elif guarded and offset:
            position = smaller(position, self._stop - 1)
        values = {
            level.loop.var: position,
            level.slot: slot - self._start,
            level.offset: across + offset + skipped,
        }
        if valid is None:
            return VectorSlice(Substitution(values), lanes, ())
        return VectorSlice(Substitution(values, (level.loop.var, valid)), lanes, mask_of([valid]))
