"""Turns the strided accesses of a tile into row accesses and a transpose in registers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from dispatch_ir.elements import bits
from dispatch_ir.loop_nest.expression import Expr, lane, walk, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.memory import Memory, Read, Write
from dispatch_ir.loop_nest.nest import E, Reduction, Substitution, is_bound, substitute
from strategies.emit import shuffles
from strategies.emit.emitter import Emitter, dense_axes, is_contiguous, lane_offsets

M = TypeVar("M", bound=Memory)

_FEWEST = 4
_WIDEST_BITS = 64


def transpose_reads(e: Emitter, exprs: Sequence[E]) -> list[E]:
    """Loads together the strided reads that are neighbours in memory, and names the results."""
    found = walk(exprs, lambda expr: not isinstance(expr, Reduction))
    loaded: dict[Expr, Expr] = {}
    for columns in _neighbours(each for each in found if isinstance(each, Read)):
        rows = [e.code(row) for row in _rows(columns[0], len(columns))]
        for read, code in zip(
            columns, shuffles.transpose(e.builder, rows, _group(columns[0])), strict=True
        ):
            loaded[read] = e.name(code, read.lanes)
    return substitute(exprs, loaded)


def transpose_writes(e: Emitter, writes: Sequence[Write]) -> list[Write]:
    """Replaces the strided writes that are neighbours in memory by writes of whole rows."""
    pending = dict.fromkeys(writes)
    for columns in _neighbours(writes):
        values = [e.code(write.value, write.lanes) for write in columns]
        rows = _rows(columns[0].storing(zero(columns[0].element)), len(columns))
        for row, code in zip(
            rows, shuffles.transpose(e.builder, values, _group(columns[0])), strict=True
        ):
            pending[row.storing(e.name(code, row.lanes))] = None
        for write in columns:
            del pending[write]
    return list(pending)


def interleave_writes(e: Emitter, writes: Sequence[Write]) -> list[Write]:
    """Joins the writes whose lanes take turns in memory, as the parts of complex numbers do."""
    groups: dict[object, list[Write]] = defaultdict(list)
    for write in writes:
        is_spread = len(dense_axes(write)) == len(write.lanes) > 0 and not write.mask
        key = write.buffer, write.address - write.address.offset
        groups[key if is_spread and not is_contiguous(write) else write].append(write)
    return [joined for group in groups.values() for joined in _interleaved(e, group)]


def _interleaved(e: Emitter, group: list[Write]) -> list[Write]:
    if not group[1:]:
        return group
    first, axes = group[0], group[0].lanes
    width, steps = shuffles.width_of(axes), lane_offsets(first)
    sources = {w.address.offset + step: (w, at) for w in group for at, step in enumerate(steps)}
    starts = sorted(sources)[::width]
    runs = [[sources.get(start + at) for at in range(width)] for start in starts]
    if len(sources) < width * len(group) or not all(map(all, runs)):
        return group
    base = index(Substitution(dict.fromkeys(axes, index(0)))(first.address)) - first.address.offset
    joined = []
    for start, run in zip(starts, runs, strict=True):
        places = list(filter(None, run))
        parts = list(dict.fromkeys(write for write, _ in places))
        whole = shuffles.concatenate(e.builder, [e.code(part.value, axes) for part in parts])
        picks = [parts.index(write) * width + at for write, at in places]
        value = e.name(shuffles.shuffle(e.builder, whole, whole, picks), [lane(width)])
        joined.append(replace(first, address=base + start + lane(width), value=value))
    return joined


def _group(access: Memory) -> int:
    """Counts the adjacent elements that move as one: those of the inner lanes."""
    return access.lanes[1].width if access.lanes[1:] else 1


def _neighbours(accesses: Iterable[M]) -> Iterator[list[M]]:
    """Finds runs of strided accesses at consecutive addresses, a power of two long."""
    runs: dict[object, dict[int, M]] = defaultdict(dict)
    for each in filter(_is_strided, accesses):
        place, phase = divmod(each.address.offset, _group(each))
        runs[each.buffer, each.address - each.address.offset, phase, each.mask][place] = each
    for run in runs.values():
        while run:
            first = min(run)
            count = next(n for n in range(len(run) + 1) if first + n not in run)
            columns = [run.pop(first + n) for n in range(1 << (count.bit_length() - 1))]
            if len(columns) >= _FEWEST:
                yield columns


def _is_strided(access: Memory) -> bool:
    return (
        bool(access.lanes)
        and 8 <= bits(access.element) <= _WIDEST_BITS // _group(access)
        and is_bound(access)
        and dense_axes(access) == dict.fromkeys(access.lanes[1:], 1)
        and access.address.stride(access.lanes[0]) is not None
    )


def _rows(first: M, count: int) -> list[M]:
    axis, along = first.lanes[0], index(lane(count)) * _group(first)
    starts = [Substitution({axis: index(at)}).each([first])[0] for at in range(axis.width)]
    return [replace(start, address=start.address + along) for start in starts]
