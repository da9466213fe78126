"""Turns expressions into ops, once each, whatever the strides of their lanes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from iree.compiler import ir

from dispatch_ir.elements import bits, byte_size
from dispatch_ir.loop_nest.dots import Dot, Fields, MatrixDot, group_lane
from dispatch_ir.loop_nest.expression import (
    NATURAL,
    UNBOUNDED,
    Expr,
    Lane,
    Literal,
    Op,
    Value,
    ValueRange,
    arith,
    cast,
    compare,
    lane,
    plus,
    zero,
)
from dispatch_ir.loop_nest.functions import DECAY, decay
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.memory import InBounds, Mask, Memory, Prefetch, Prefetched, Read, Write
from dispatch_ir.loop_nest.nest import Substitution, symbol
from dispatch_ir.mlir.scalars import predicate_of
from dispatch_ir.problem import Problem, RefusedError
from search_spaces.kernel import CACHE_LINE, NEAR, is_stream
from strategies.emit import shuffles
from strategies.emit.buffers import Buffers
from strategies.emit.builder import Builder, SsaValue
from strategies.emit.high_words import high_product, multiply_high
from strategies.emit.intrinsics import multiply_add, nibbles_as_words

_DIVISIONS = frozenset(
    f"arith.{name}"
    for name in ("divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi")
)


class Emitter:
    """The kernel that is being written for a problem.

    Attributes:
        lookahead: How many bytes ahead vector loads from large buffers prefetch, or 0.
        chores: What the first workgroup is still to do beside its own work.
    """

    def __init__(
        self, problem: Problem, bindings: Sequence[ir.Value], scalars: Sequence[ir.Value]
    ) -> None:
        self.problem = problem
        self.lookahead = 0
        self.chores: list[Callable[[], None]] = []
        self.builder = Builder()
        self.buffers = Buffers(self.builder, bindings, problem.target)
        self._serials = itertools.count()
        self._known: dict[tuple[Expr, tuple[Lane, ...]], SsaValue] = {}
        for position, element in enumerate(problem.dispatch.scalars):
            given = self.builder.given(scalars[position], element)
            self._known[symbol(position, element), ()] = given

    def code(self, expr: Expr, axes: Sequence[Lane] | None = None) -> SsaValue:
        """Gives the value of an expression, repeated along ``axes`` that it does not have."""
        key = expr, expr.lanes if axes is None else tuple(axes)
        known = self._known.get(key)
        if known is None or not self.builder.is_current(known):
            if key[1] == expr.lanes:
                known = self._emit(expr)
            else:
                known = shuffles.spread(self.builder, self.code(expr), expr.lanes, key[1])
            self._known[key] = known
        return known

    def name(
        self, code: SsaValue, axes: Sequence[Lane] = (), span: ValueRange = UNBOUNDED
    ) -> Value:
        """Gives an expression that stands for a value."""
        value = Value(code.element, f"v{next(self._serials):06}", span, tuple(axes))
        self._known[value, value.lanes] = replace(code, epoch=None)
        return value

    def define(self, value: Value, expr: Expr) -> None:
        self._known[value, ()] = self.code(expr)

    def write(self, writes: Sequence[Write], *, at_once: bool) -> None:
        """Performs writes. ``at_once`` has all values computed before the first is stored."""
        if at_once:
            writes = [w.storing(self.name(self.code(w.value), w.value.lanes)) for w in writes]
        for write in dict.fromkeys(writes):
            self._emit(write)

    @contextmanager
    def loop(
        self, start: Index, stop: Index, step: int, span: ValueRange, carried: list[SsaValue]
    ) -> Iterator[Index]:
        """Opens a loop as ``Builder.loop`` does, unless it plainly runs once."""
        if 0 < ((stop - start).constant or 0) <= step:
            yield start
            return
        bounds = [self.code(each) for each in (start, stop, index(step))]
        with self.builder.loop(bounds[0], bounds[1], bounds[2], carried) as position:
            yield index(self.name(position, span=span))

    def steps(self, start: Index, stop: Index) -> Iterator[Index]:
        """Yields the index of a plain loop once, while that loop is open."""
        with self.loop(start, stop, 1, NATURAL, []) as position:
            yield position

    def _emit(self, expr: Expr) -> SsaValue:
        match expr:
            case Literal():
                return self.builder.constant(expr.element, expr.value)
            case Lane():
                return self.builder.constant("index", range(expr.width))
            case Index():
                return self._polynomial(expr)
            case InBounds():
                return self.code(_comparison(expr))
            case Read():
                return _load(self, expr)
            case Prefetch():
                return _prefetch_line(self, expr)
            case Prefetched():
                self.code(expr.hint)
                return self.code(expr.value)
            case Write():
                code = self.code(expr.value, expr.lanes)
                _store(self, expr, code)
                return code
            case Op(name="arith.addi" | "arith.addf", operands=(so_far, MatrixDot() as tile)):
                return self._matrix_dot(so_far, tile)
            case Op(name="arith.addi" | "arith.addf", operands=(so_far, Dot() as dot)):
                axes = (*expr.lanes, group_lane(dot.instruction))
                factors = self._factor(dot.left, axes), self._factor(dot.right, axes)
                total = self.code(so_far, expr.lanes)
                return multiply_add(
                    self.builder, dot.instruction, self.problem.target, total, *factors
                )
            case Op(name="arith.trunci") if found := high_product(expr, self.problem.target):
                return multiply_high(self.builder, found, lambda x: self.code(x, expr.lanes))
            case Dot():
                return self.code(plus(zero(expr.element), expr))
            case Op(operands=(Read(element="i4") as read,)) if _fills_words(expr, read):
                return self._widened(expr, read)
            case Op(operands=(x,)) if expr.name == DECAY:
                return self.code(decay(x))
            case Op():
                return self._apply(expr)
        raise RefusedError(f"the schedule leaves {type(expr).__name__} {expr.element} undefined")

    def _factor(self, factor: Expr, axes: Sequence[Lane]) -> SsaValue:
        if isinstance(factor, Fields):
            words = self.code(factor.word, axes[:-1] or [lane(1)])
            return shuffles.bitcast(self.builder, words, factor.element)
        return self.code(factor, axes)

    def _widened(self, op: Op, nibbles: Read) -> SsaValue:
        wide = nibbles_as_words(self.builder, self.code(nibbles), is_signed="si" in op.name)
        name = "sitofp" if op.name.endswith("fp") else "extsi" if op.element == "i64" else "trunci"
        return self.code(cast(name, self.name(wide, op.lanes), op.element))

    def _matrix_dot(self, so_far: Expr, tile: MatrixDot) -> SsaValue:
        b, group = self.builder, group_lane(tile.instruction)
        rows = [self.code(row, [group]) for row in (tile.top, tile.bottom)]
        right = self.code(tile.right, [*(x for x in tile.right.lanes if x is not group), group])
        picks = [(tile.column * group.width + at) % right.width for at in range(2 * group.width)]
        factors = shuffles.concatenate(b, rows), shuffles.shuffle(b, right, right, picks)
        total = self.code(so_far, [lane(4)])
        return multiply_add(b, tile.instruction, self.problem.target, total, *factors)

    def _apply(self, op: Op) -> SsaValue:
        operands = list(op.operands)
        if op.name in _DIVISIONS and not _is_constant(operands[1]):
            # A lane outside a mask holds zero, and must not trap.
            by, one = operands[1], Literal(op.element, 1)
            operands[1] = arith("select", compare("eq", by, zero(op.element)), one, by)
        uniform = op.name == "arith.select" and not operands[0].lanes
        codes = [
            self.code(e, () if uniform and not n else op.lanes) for n, e in enumerate(operands)
        ]
        attributes = predicate_of(op.name, op.predicate)
        return self.builder.op(op.name, codes, op.element, shuffles.width_of(op.lanes), attributes)

    def _polynomial(self, total: Index) -> SsaValue:
        """Adds the terms from the outermost loop inwards, so that partial sums leave the loops."""
        if total.constant is not None:
            return self.code(Literal("index", total.constant))

        def rank(factor: Expr) -> tuple[bool, int]:
            return bool(factor.lanes), self.code(factor).scope.depth

        terms = [(sorted(product, key=rank), weight) for product, weight in total.terms if product]
        result: Expr | None = None
        for product, weight in sorted(terms, key=lambda term: rank(term[0][-1])):
            term = (
                product[0] if weight == 1 else arith("muli", product[0], Literal("index", weight))
            )
            for factor in product[1:]:
                term = arith("muli", term, factor)
            result = term if result is None else arith("addi", result, term)
        assert result is not None
        return self.code(arith("addi", result, index(total.offset)) if total.offset else result)


def _fills_words(op: Op, nibbles: Read) -> bool:
    widens = op.name in ("arith.extui", "arith.extsi", "arith.uitofp", "arith.sitofp")
    return widens and bits(op.element) >= 32 and (shuffles.width_of(nibbles.lanes) or 1) % 8 == 0


def _is_constant(expr: Expr) -> bool:
    return isinstance(expr, Literal) or (isinstance(expr, Index) and expr.constant is not None)


def _comparison(within: InBounds) -> Expr:
    """Tests both ends at once, as unsigned; lanes are compared in 32 bits."""
    position, limit = within.position, within.limit
    if not within.lanes:
        return compare("ult", position, limit)
    across = Index.sum(term for term in position.terms if any(f.lanes for f in term[0]))
    base, across32, limit32 = (
        cast("index_cast", each, "i32") for each in (position - across, across, limit)
    )
    return compare("ult", arith("addi", base, across32), limit32)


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


def lane_offsets(access: Memory) -> list[int]:
    """Gives each lane's distance from the first, for an access whose axes are all dense."""
    return _offsets(access.lanes, dense_axes(access))


def is_contiguous(access: Memory) -> bool:
    is_dense = len(dense_axes(access)) == len(access.lanes)
    return is_dense and lane_offsets(access) == list(range(shuffles.width_of(access.lanes) or 1))


def _fixed(place: dict[Lane, int]) -> Substitution:
    return Substitution({axis: index(at) for axis, at in place.items()})


def _all_of(mask: Mask) -> Expr:
    condition: Expr = mask[0] if mask else Literal("i1", 1)
    for each in sorted(mask[1:], key=lambda each: len(each.lanes)):
        condition = arith("andi", condition, each)
    return condition


def _place(e: Emitter, access: Memory | Prefetch, address: Expr) -> list[SsaValue]:
    whole, start = e.buffers[access.buffer]
    return [whole, e.code(address if start is None else index(address) + e.name(start))]


def _load(e: Emitter, read: Read) -> SsaValue:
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


def _load_dense(e: Emitter, read: Read, strides: dict[Lane, int]) -> SsaValue:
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


def _prefetch_line(e: Emitter, wish: Prefetch) -> SsaValue:
    """Fetches a line into the L2 cache, and gives its address."""
    whole, address = _place(e, wish, wish.address)
    e.builder.prefetch(whole, address, level=2)
    return address


def _load_whole(e: Emitter, read: Read, address: Expr, width: int) -> SsaValue:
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
) -> SsaValue:
    b, mask = e.builder, e.code(_all_of(read.mask), read.lanes)
    wanted = range(start, start + width)
    if offsets != list(wanted):
        picks = [offsets.index(at) if at in offsets else mask.width for at in wanted]
        mask = shuffles.shuffle(b, mask, b.constant("i1", [0] * mask.width), picks)
    operands = [*_place(e, read, address), mask, b.constant(read.element, [0] * width)]
    return b.op("vector.maskedload", operands, read.element, width, volatile=read.buffer.mutable)


def _gather(e: Emitter, read: Read) -> SsaValue:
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


def _store(e: Emitter, write: Write, code: SsaValue) -> None:
    """Stores a value that has the write's lanes."""
    b, axes = e.builder, write.lanes
    if not is_contiguous(write):
        for at, position in enumerate(shuffles.positions(axes)):
            [one] = _fixed(position).each([write.storing(zero(write.element))])
            _store(e, one, shuffles.extract(b, code, at))
        return
    place = _place(e, write, _fixed(dict.fromkeys(axes, 0))(write.address))
    if not write.mask:
        b.store("vector.store" if axes else "memref.store", [code, *place])
    elif any(each.lanes for each in write.mask):
        b.store("vector.maskedstore", [*place, e.code(_all_of(write.mask), axes), code])
    else:
        with b.when(e.code(_all_of(write.mask))):
            b.store("vector.store" if axes else "memref.store", [code, *place])
