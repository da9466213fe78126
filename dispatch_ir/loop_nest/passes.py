"""Rewrites of a nest that make it cheaper, and its result no less exact."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any

from dispatch_ir.elements import INFINITY_BITS, bits, is_float
from dispatch_ir.loop_nest.algebra import combiner, factors
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, cast, compare, walk, zero
from dispatch_ir.loop_nest.functions import EXPAND_ERF, QUICKEN_SOFTMAX
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.linalg_ext import lower_linalg_ext
from dispatch_ir.loop_nest.lowering import lower
from dispatch_ir.loop_nest.nest import (
    E,
    Loop,
    Nest,
    Reduction,
    Substitution,
    accumulator,
    fold,
    substitute,
)
from dispatch_ir.loop_nest.rescaling import RESCALE, SIMPLIFY_QUANTIZE
from dispatch_ir.problem import Problem
from dispatch_ir.rules import Rule, each, rewrite


def nest_of(problem: Problem, *, widens: bool = True) -> Nest:
    """Lowers a dispatch and runs the passes, or raises ``RefusedError`` if it has no nest."""
    nest = (lower_linalg_ext if problem.dispatch.linalg_ext() else lower)(problem.dispatch)
    return after_passes(nest, problem, widens=widens)


def after_passes(nest: Nest, problem: Problem, *, widens: bool = True) -> Nest:
    return rewrite(nest, (rule for rule in PASSES if widens or rule is not WIDEN_SUMS), problem)


def _neighbouring_loops(nest: Nest) -> Iterator[tuple[object, object]]:
    """Joins loops, parallel or reduced, that walk memory as one loop would."""
    if joined := _joined(nest.loops, nest.writes):
        yield nest, Nest(*joined)
        return
    for reduction in nest.reductions:
        if found := _joined(reduction.loops, reduction.updates):
            yield reduction, replace(reduction, loops=found[0], updates=found[1])


def _joined(
    loops: tuple[Loop, ...], exprs: tuple[E, ...]
) -> tuple[tuple[Loop, ...], tuple[E, ...]] | None:
    """Makes one loop of the innermost two for which the expressions stay the same."""
    for at, (outer, inner) in reversed(list(enumerate(pairwise(loops)))):
        if outer.extent.constant and inner.extent.constant:
            both = Loop.over(f"{inner.name}j", outer.extent * inner.extent)
            joined = Substitution({outer.var: index(0), inner.var: both.var}).each(exprs)
            apart = Substitution({both.var: inner.extent * outer.var + inner.var}).each(joined)
            if tuple(apart) == exprs:
                return (*loops[:at], both, *loops[at + 2 :]), tuple(joined)
    return None


def _widened_sum(expr: Expr) -> Expr | None:
    """Lets a sum of narrow floats accumulate in ``f32``, and round once at the end."""
    if not isinstance(expr, Reduction) or not is_float(expr.element) or bits(expr.element) >= 32:
        return None
    if not (found := combiner(expr)) or not found.rounds:
        return None
    carried = accumulator("f32", found.carried.name)
    update = replace(found.update, element="f32", operands=(carried, _wide(found.term)))
    return cast("truncf", fold(expr.loops, carried, _wide(expr.inits[0]), update), expr.element)


def _wide(expr: Expr) -> Expr:
    match expr:
        case Literal():
            return Literal("f32", expr.value)
        case Op(name="arith.mulf", operands=operands):
            return arith("mulf", *(cast("extf", side, "f32") for side in operands))
    return cast("extf", expr, "f32")


def _scaled_by_group(reduction: Expr) -> Expr | None:
    """Takes the scales of a group of weights, and of their inputs, out of the sum over it."""
    if not isinstance(reduction, Reduction):
        return None
    match factors(reduction):
        case (left, Op(name="arith.mulf", operands=(weight, scale))):
            inner = tuple(takewhile(lambda x: x.var not in scale.free, reduction.loops[::-1]))
            if 0 < len(inner) < len(reduction.loops):
                (so_far,), outer = reduction.carried, reduction.loops[: -len(inner)]
                is_scaled = isinstance(left, Op) and left.name == "arith.mulf"
                if is_scaled and left.parts[1].free.isdisjoint(loop.var for loop in inner):
                    left, scale = left.parts[0], arith("mulf", left.parts[1], scale)
                part = accumulator(so_far.element, f"{so_far.name}.group")
                step = arith("addf", part, arith("mulf", left, weight))
                group = fold(inner[::-1], part, zero(part.element), step)
                update = arith("addf", so_far, arith("mulf", group, scale))
                return fold(outer, so_far, reduction.inits[0], update)
    return None


def _ordered_as_integers(reduction: Expr) -> Expr | None:
    """Finds a maximum or minimum of floats from three of their bit patterns.

    The result is the same, NaN and signed zeros included, and costs three quick instructions for
    each element where the float op takes six slow ones.
    """
    if not isinstance(reduction, Reduction) or reduction.element not in INFINITY_BITS:
        return None
    found = combiner(reduction)
    if not found or found.update.name not in ("arith.maximumf", "arith.minimumf"):
        return None
    word, infinity = f"i{bits(reduction.element)}", INFINITY_BITS[reduction.element]
    term, init = (cast("bitcast", x, word) for x in (found.term, reduction.inits[0]))
    tops = []
    for name in ("maxsi", "minsi", "maxui"):
        so_far = accumulator(word, f"{found.carried.name}.{name}")
        tops.append(fold(reduction.loops, so_far, init, arith(name, so_far, term)))
    signed, least, unsigned = tops
    if found.update.name == "arith.maximumf":
        plain = arith("select", compare("sge", signed, zero(word)), signed, least)
        is_nan = compare("ugt", unsigned, Literal(word, infinity - (1 << (bits(word) - 1))))
        return cast("bitcast", arith("select", is_nan, unsigned, plain), reduction.element)
    plain = arith("select", compare("slt", unsigned, zero(word)), unsigned, least)
    is_nan = compare("sgt", signed, Literal(word, infinity))
    return cast("bitcast", arith("select", is_nan, signed, plain), reduction.element)


WIDEN_SUMS = Rule("widen_sums", each(_widened_sum), rounds=True, repeats=True)
PASSES: tuple[Rule[Any], ...] = (
    Rule("coalesce_loops", _neighbouring_loops, repeats=True),
    RESCALE,
    SIMPLIFY_QUANTIZE,
    EXPAND_ERF,
    QUICKEN_SOFTMAX,
    WIDEN_SUMS,
)
"""Those that every kernel gets, in order. A config may ask for the others after them."""
FACTOR_SCALES = Rule("factor_scales", each(_scaled_by_group), rounds=True)
INTEGER_EXTREMA = Rule("integer_extrema", each(_ordered_as_integers), repeats=True)


def reuse_row_results(nest: Nest, loop: Loop) -> Nest:
    """Has a reduction over a row leave its ``math`` results in the output, for that row's writes.

    This spares a softmax from taking each exponential twice.
    """
    write = nest.writes[0]
    if nest.in_place or len(nest.writes) > 1 or write.mask:
        return nest
    outside = set(walk([write], lambda expr: not isinstance(expr, Reduction)))
    others = {other.var for other in nest.loops if other is not loop}
    for reduction in outside.intersection(nest.reductions):
        assert isinstance(reduction, Reduction)
        [row, *more] = reduction.loops
        if more or row.extent is not loop.extent or nest.varying(reduction) != others:
            continue
        for costly in walk(reduction.updates, lambda expr: not isinstance(expr, Reduction)):
            earlier = Substitution({row.var: loop.var})(costly)
            if (
                _is_math(costly)
                and costly.element == write.element
                and earlier in outside - {costly}
            ):
                [kept] = Substitution({loop.var: row.var}).each([write.storing(costly)])
                [changed] = substitute([reduction], {costly: kept})
                return nest.substituted({earlier: write.read_back(), reduction: changed})
    return nest


def _is_math(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.name.startswith("math.")
