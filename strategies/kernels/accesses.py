"""Reads and writes of vectors, whatever the strides of their lanes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from search_spaces.elements import byte_size
from search_spaces.nests.expression import Expr, Lane, Literal, arith, zero
from search_spaces.nests.index import Index, index
from search_spaces.nests.locality import NEAR
from search_spaces.nests.memory import Hint, Mask, Memory, Read, Write
from search_spaces.nests.nest import Binder
from search_spaces.nests.sizes import CACHE_LINE, is_stream
from strategies.kernels import shuffles
from strategies.kernels.builder import Code

if TYPE_CHECKING:
    from strategies.kernels.emitter import Emitter


def dense_axes(access: Memory) -> dict[Lane, int]:
    """Gives the axes whose lanes lie close together in memory, with their strides."""
    strides = {axis: access.address.stride(axis) for axis in access.lanes}
    known = {a: s.constant for a, s in strides.items() if s is not None and s.constant is not None}
    dense, reach = {}, 1
    for axis, stride in sorted(known.items(), key=lambda item: abs(item[1])):
        # Lanes that share an address could not each have their own mask.
        shared = abs(stride) < reach and any(each.lanes for each in access.mask)
        if abs(stride) <= (NEAR if reach == 1 else 2 * reach) and not shared:
            dense[axis] = stride
            reach += abs(stride) * (axis.width - 1)
    return dense


def _offsets(axes: Sequence[Lane], strides: dict[Lane, int]) -> list[int]:
    return [sum(strides[a] * at for a, at in place.items()) for place in shuffles.positions(axes)]


def _fixed(place: dict[Lane, int]) -> Binder:
    return Binder({axis: index(at) for axis, at in place.items()})


def _all_of(mask: Mask) -> Expr:
    condition: Expr = mask[0] if mask else Literal("i1", 1)
    for each in sorted(mask[1:], key=lambda each: len(each.lanes)):
        condition = arith("andi", condition, each)
    return condition


def _place(e: Emitter, access: Memory | Hint, address: Expr) -> list[Code]:
    whole, start = e.buffers[access.buffer]
    return [whole, e.code(address if start is None else index(address) + e.name(start))]


def load(e: Emitter, read: Read) -> Code:
    """Loads what a read stands for."""
    axes, dense = read.lanes, dense_axes(read)
    if any(read.address.stride(axis) is None for axis in axes):
        return _gather(e, read)
    sparse = [axis for axis in axes if axis not in dense]
    if not sparse:
        return _load_dense(e, read, dense)
    parts = [_fixed(place)(read) for place in shuffles.positions(sparse)]
    near = [axis for axis in axes if axis in dense]
    joined = shuffles.concatenate(e.builder, [e.code(part, near) for part in parts])
    order = shuffles.positions([*sparse, *near])
    picks = [order.index(place) for place in shuffles.positions(axes)]
    return shuffles.shuffle(e.builder, joined, joined, picks)


def _load_dense(e: Emitter, read: Read, strides: dict[Lane, int]) -> Code:
    """Covers the lanes' span with one or two loads, and never reads past it."""
    b, axes = e.builder, read.lanes
    offsets = _offsets(axes, strides)
    least, span = min(offsets), max(offsets) - min(offsets) + 1
    first = _fixed(dict.fromkeys(axes, 0))(read.address)
    width = 1 << (span.bit_length() - 1) if axes else 0
    starts = [least] if span in (1, width) else [least, least + span - width]
    small = read.buffer.size is None or read.buffer.size < width
    if any(each.lanes for each in read.mask) or (read.mask and axes and small):
        parts = [_load_masked(e, read, index(first) + at, offsets, at, width) for at in starts]
    else:
        parts = [_load_whole(e, read, index(first) + at, width) for at in starts]
    if not axes:
        return parts[0]
    if e.lookahead and is_stream(e.problem.target, read.buffer):
        _prefetch(e, read, index(first) + least, span)
    picks = [at - least if at - least < width else at - starts[-1] + width for at in offsets]
    return shuffles.shuffle(b, parts[0], parts[-1], picks)


def _prefetch(e: Emitter, read: Read, start: Index, span: int) -> None:
    """Asks early for the cache lines that the same read will come to further on."""
    line, ahead = (size // byte_size(read.element) for size in (CACHE_LINE, e.lookahead))
    for at in range(-start.offset % line, span, line):
        e.builder.prefetch(*_place(e, read, start + (at + ahead)))


def hint(e: Emitter, wish: Hint) -> Code:
    """Fetches a line into the L2 cache, and gives its address."""
    whole, address = _place(e, wish, wish.address)
    e.builder.prefetch(whole, address, level=2)
    return address


def _load_whole(e: Emitter, read: Read, address: Expr, width: int) -> Code:
    """Loads with no branch: where the mask fails, from the buffer's start, to be thrown away."""
    b, holds = e.builder, _all_of(read.mask)
    if read.mask:
        address = arith("select", holds, address, index(0))
    name = "vector.load" if width else "memref.load"
    place = _place(e, read, address)
    code = b.op(name, place, read.element, width, volatile=read.buffer.mutable)
    if read.mask:
        nothing = b.constant(read.element, [0] * width if width else 0)
        code = b.op("arith.select", [e.code(holds), code, nothing], read.element, width)
    return code


def _load_masked(
    e: Emitter, read: Read, address: Expr, offsets: list[int], start: int, width: int
) -> Code:
    b, mask = e.builder, e.code(_all_of(read.mask), read.lanes)
    wanted = range(start, start + width)
    if offsets != list(wanted):
        picks = [offsets.index(at) if at in offsets else mask.width for at in wanted]
        mask = shuffles.shuffle(b, mask, b.constant("i1", [0] * mask.width), picks)
    operands = [*_place(e, read, address), mask, b.constant(read.element, [0] * width)]
    return b.op("vector.maskedload", operands, read.element, width, volatile=read.buffer.mutable)


def _gather(e: Emitter, read: Read) -> Code:
    """Loads lane by lane from computed addresses, which beats the gather instructions."""
    b, address = e.builder, read.address
    safe = arith("select", _all_of(read.mask), address, index(0)) if read.mask else address
    addresses = e.code(safe, read.lanes)
    each = [e.name(shuffles.extract(b, addresses, at)) for at in range(addresses.width)]
    code = shuffles.concatenate(
        b, [e.code(Read(read.element, read.buffer, index(at), ())) for at in each]
    )
    if not read.mask:
        return code
    return e.code(arith("select", _all_of(read.mask), e.name(code, read.lanes), zero(read.element)))


def store(e: Emitter, write: Write, code: Code) -> None:
    """Stores a value that has the write's lanes."""
    b, axes, strides = e.builder, write.lanes, dense_axes(write)
    if axes and (len(strides) < len(axes) or _offsets(axes, strides) != list(range(code.width))):
        for at, position in enumerate(shuffles.positions(axes)):
            [one] = _fixed(position).each([write.storing(zero(write.element))])
            store(e, one, shuffles.extract(b, code, at))
        return
    place = _place(e, write, _fixed(dict.fromkeys(axes, 0))(write.address))
    if not write.mask:
        b.store("vector.store" if axes else "memref.store", [code, *place])
    elif any(each.lanes for each in write.mask):
        b.store("vector.maskedstore", [*place, e.code(_all_of(write.mask), axes), code])
    else:
        with b.when(e.code(_all_of(write.mask))):
            b.store("vector.store" if axes else "memref.store", [code, *place])
