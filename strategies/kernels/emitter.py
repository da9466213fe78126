"""Turns expressions into ops, once each."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from iree.compiler import ir
from iree.compiler.dialects import arith as arith_dialect

from search_spaces.nests.dots import Dot
from search_spaces.nests.expression import (
    UNBOUNDED,
    Expr,
    Lane,
    Literal,
    Op,
    Span,
    Value,
    arith,
    cast,
    compare,
    zero,
)
from search_spaces.nests.index import Index, index
from search_spaces.nests.memory import Hint, Hinted, Read, Within, Write
from search_spaces.nests.nest import symbol
from search_spaces.space import Problem, RefusedError
from strategies.kernels import accesses, shuffles
from strategies.kernels.buffers import Buffers
from strategies.kernels.builder import Builder, Code
from strategies.kernels.intrinsics import multiply_add

_DIVISIONS = frozenset(
    f"arith.{name}"
    for name in ("divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi")
)


class Emitter:
    """The kernel that is being written for a problem.

    Attributes:
        lookahead: How many bytes ahead vector loads from large buffers prefetch, or 0.
    """

    def __init__(
        self, problem: Problem, bindings: Sequence[ir.Value], scalars: Sequence[ir.Value]
    ) -> None:
        self.problem = problem
        self.lookahead = 0
        self.builder = Builder()
        self.buffers = Buffers(self.builder, bindings, problem.target)
        self._serials = itertools.count()
        self._known: dict[tuple[Expr, tuple[Lane, ...]], Code] = {}
        for position, element in enumerate(problem.dispatch.scalars):
            given = self.builder.given(scalars[position], element)
            self._known[symbol(position, element), ()] = given

    def code(self, expr: Expr, axes: Sequence[Lane] | None = None) -> Code:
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

    def name(self, code: Code, axes: Sequence[Lane] = (), span: Span = UNBOUNDED) -> Value:
        """Gives an expression that stands for a value."""
        value = Value(code.element, f"v{next(self._serials):06}", span, tuple(axes))
        self._known[value, value.lanes] = replace(code, epoch=None)
        return value

    def write(self, writes: Sequence[Write], *, at_once: bool) -> None:
        """Performs writes. ``at_once`` has all values computed before the first is stored."""
        if at_once:
            writes = [w.storing(self.name(self.code(w.value), w.value.lanes)) for w in writes]
        for write in dict.fromkeys(writes):
            self._emit(write)

    @contextmanager
    def loop(
        self, start: Index, stop: Index, step: int, span: Span, carried: list[Code]
    ) -> Iterator[Index]:
        """Opens a loop as ``Builder.loop`` does, unless it plainly runs once."""
        if 0 < ((stop - start).constant or 0) <= step:
            yield start
            return
        bounds = [self.code(each) for each in (start, stop, index(step))]
        with self.builder.loop(bounds[0], bounds[1], bounds[2], carried) as position:
            yield index(self.name(position, span=span))

    def _emit(self, expr: Expr) -> Code:
        match expr:
            case Literal():
                return self.builder.constant(expr.element, expr.value)
            case Lane():
                return self.builder.constant("index", range(expr.width))
            case Index():
                return self._polynomial(expr)
            case Within():
                return self.code(_comparison(expr))
            case Read():
                return accesses.load(self, expr)
            case Hint():
                return accesses.hint(self, expr)
            case Hinted():
                self.code(expr.hint)
                return self.code(expr.value)
            case Write():
                code = self.code(expr.value, expr.lanes)
                accesses.store(self, expr, code)
                return code
            case Op(name="arith.addi", operands=(so_far, Dot() as dot)):
                axes = (*expr.lanes, dot.instruction.lane)
                factors = self.code(dot.left, axes), self.code(dot.right, axes)
                total = self.code(so_far, expr.lanes)
                return multiply_add(
                    self.builder, dot.instruction, self.problem.target, total, *factors
                )
            case Dot():
                return self.code(arith("addi", zero("i32"), expr))
            case Op():
                return self._apply(expr)
        raise RefusedError(f"the schedule leaves {type(expr).__name__} {expr.element} undefined")

    def _apply(self, op: Op) -> Code:
        operands = list(op.operands)
        if op.name in _DIVISIONS and not _is_constant(operands[1]):
            # A lane outside a mask holds zero, and must not trap.
            by, one = operands[1], Literal(op.element, 1)
            operands[1] = arith("select", compare("eq", by, zero(op.element)), one, by)
        uniform = op.name == "arith.select" and not operands[0].lanes
        codes = [
            self.code(e, () if uniform and not n else op.lanes) for n, e in enumerate(operands)
        ]
        attributes = {"predicate": _predicate(op)} if op.predicate else {}
        return self.builder.op(op.name, codes, op.element, shuffles.width_of(op.lanes), attributes)

    def _polynomial(self, total: Index) -> Code:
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


def _is_constant(expr: Expr) -> bool:
    return isinstance(expr, Literal) or (isinstance(expr, Index) and expr.constant is not None)


def _comparison(within: Within) -> Expr:
    """Tests both ends at once, as unsigned; lanes are compared in 32 bits."""
    position, limit = within.position, within.limit
    if not within.lanes:
        return compare("ult", position, limit)
    across = Index.sum(term for term in position.terms if any(f.lanes for f in term[0]))
    base, across32, limit32 = (
        cast("index_cast", each, "i32") for each in (position - across, across, limit)
    )
    return compare("ult", arith("addi", base, across32), limit32)


def _predicate(op: Op) -> ir.Attribute:
    integer = op.name == "arith.cmpi"
    names = arith_dialect.CmpIPredicate if integer else arith_dialect.CmpFPredicate
    number = next(int(each) for each in names if str(each) == op.predicate)
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), number)
