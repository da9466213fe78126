"""Moves elements between lanes."""

import itertools
import math
from collections.abc import Callable, Sequence

from iree.compiler import ir

from dispatch_ir.elements import bits
from dispatch_ir.loop_nest.expression import Lane
from strategies.emit.builder import Builder, SsaValue

_BLOCK_BITS = 128
"""Shuffles are quick only within such a block of a vector, or if they move whole blocks."""


def width_of(axes: Sequence[Lane]) -> int:
    """Counts the lanes of a vector with these axes; a scalar has 0."""
    return math.prod(axis.width for axis in axes) if axes else 0


def positions(axes: Sequence[Lane]) -> list[dict[Lane, int]]:
    """Gives each lane's place along each axis."""
    places = itertools.product(*(range(axis.width) for axis in axes))
    return [dict(zip(axes, place, strict=True)) for place in places]


def shuffle(b: Builder, first: SsaValue, second: SsaValue, picks: Sequence[int]) -> SsaValue:
    """Picks lanes from two vectors laid end to end."""
    if list(picks) == list(range(first.width)):
        return first
    mask = {"mask": ir.DenseI64ArrayAttr.get(list(picks))}
    return b.op("vector.shuffle", [first, second], first.element, len(picks), mask)


def extract(b: Builder, vector: SsaValue, position: int) -> SsaValue:
    """Takes one lane as a scalar."""
    where = {"static_position": ir.DenseI64ArrayAttr.get([position])}
    return b.op("vector.extract", [vector], vector.element, 0, where)


def broadcast(b: Builder, scalar: SsaValue, width: int) -> SsaValue:
    """Repeats a scalar."""
    return b.op("vector.broadcast", [scalar], scalar.element, width)


def any_lane(b: Builder, flags: SsaValue) -> SsaValue:
    """Tells whether an ``i1`` holds in some lane."""
    kind = {"kind": ir.Attribute.parse("#vector.kind<or>")}
    return b.op("vector.reduction", [flags], "i1", 0, kind) if flags.width else flags


def bitcast(b: Builder, vector: SsaValue, element: str) -> SsaValue:
    """Reads the same bits as another type."""
    width = vector.width * bits(vector.element) // bits(element)
    return b.op("vector.bitcast", [vector], element, width)


def spread(b: Builder, code: SsaValue, own: Sequence[Lane], axes: Sequence[Lane]) -> SsaValue:
    """Repeats a value along the axes that it lacks."""
    if tuple(own) == tuple(axes):
        return code
    if not own:
        return broadcast(b, code, width_of(axes))
    if own[0] is axes[-1] and code.width * bits(code.element) == 32:
        word = extract(b, bitcast(b, code, "i32"), 0)
        return bitcast(b, broadcast(b, word, axes[0].width), code.element)
    return shuffle(b, code, code, [place[own[0]] for place in positions(axes)])


def concatenate(b: Builder, parts: Sequence[SsaValue]) -> SsaValue:
    """Lays equal scalars or vectors end to end. Lanes past the last part are undefined."""
    if not parts[0].width:
        return b.op("vector.from_elements", parts, parts[0].element, len(parts))
    while len(parts) > 1:
        parts = [shuffle(b, *pair, range(2 * pair[0].width)) for pair in _pairs(parts)]
    return parts[0]


def transpose(b: Builder, rows: Sequence[SsaValue], group: int) -> list[SsaValue]:
    """Turns a power of two of rows into their columns, by interleaving halves.

    Each ``group`` of adjacent lanes moves as one. It is not cast to one wider lane, because MLIR
    loses the sign when it rewrites the extension of a bitcast vector.
    """
    count, width = len(rows), rows[0].width // group
    run = max(_BLOCK_BITS // (bits(rows[0].element) * group), 1)

    def pick(first: SsaValue, second: SsaValue, places: Sequence[int]) -> SsaValue:
        return shuffle(b, first, second, [at * group + n for at in places for n in range(group)])

    def zipped(rows: Sequence[SsaValue], run: int) -> Sequence[SsaValue]:
        size, half = rows[0].width // group, len(rows) // 2
        places = [at - at % run + at % run // 2 + at % 2 * size for at in range(size)]
        for _ in range(half.bit_length()):
            rows = [
                pick(first, second, [at + side * run // 2 for at in places])
                for first, second in zip(rows[:half], rows[half:], strict=True)
                for side in (0, 1)
            ]
        return rows

    if min(count, width) >= run:
        blocks = (
            [
                concatenate(b, [pick(row, row, range(at, at + run)) for row in rows[first::run]])
                for first in range(run)
            ]
            for at in range(0, width, run)
        )
        return [column for block in blocks for column in zipped(block, run)]
    rows = zipped(rows, width)
    if count > width:
        each = count // width
        return [concatenate(b, rows[n * each : (n + 1) * each]) for n in range(width)]
    return [pick(r, r, range(at, at + count)) for r in rows for at in range(0, width, count)]


def fold_each(
    b: Builder, vectors: Sequence[SsaValue], join: Callable[[SsaValue, SsaValue], SsaValue]
) -> list[SsaValue]:
    """Folds each vector to one element. Vectors share the work, and the results share vectors."""
    width = run = vectors[0].width
    while run > 1:
        low = [at for at in range(2 * width) if at % run < run // 2]
        high = [at + run // 2 for at in low]
        vectors = [join(shuffle(b, *p, low), shuffle(b, *p, high)) for p in _pairs(vectors)]
        run //= 2
    return list(vectors)


def _pairs(parts: Sequence[SsaValue]) -> list[tuple[SsaValue, SsaValue]]:
    return list(itertools.zip_longest(parts[::2], parts[1::2], fillvalue=parts[-1]))
