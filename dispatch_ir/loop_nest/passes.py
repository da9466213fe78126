"""Rewrites of a nest that make it cheaper, and its result no less exact."""

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from dispatch_ir.elements import INFINITY_BITS, bits, is_float
from dispatch_ir.loop_nest.algebra import Combiner, combiner, factors
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, cast, compare, walk, zero
from dispatch_ir.loop_nest.functions import expand_erf, quicken_softmax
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
from dispatch_ir.loop_nest.rescaling import narrow_rescale, simplify_quantize, simplify_rescale
from dispatch_ir.problem import Problem

Pass = Callable[[Nest], Nest]


def pipeline_for(problem: Problem, *, widens: bool = True) -> list[Pass]:
    """Lists the passes that every kernel gets, in order. A config may ask for others after them."""
    passes: list[tuple[Pass, bool]] = [
        (coalesce_loops, True),
        (coalesce_reductions, True),
        (simplify_rescale, True),
        (narrow_rescale, problem.target.vector_bytes > 0),
        (simplify_quantize, problem.target.vector_bytes > 0),
        (expand_erf, problem.target.vector_bytes > 0),
        (quicken_softmax, not problem.strict_fp),
        (widen_sums, widens and not problem.strict_fp),
    ]
    return [run for run, applies in passes if applies]


def nest_of(problem: Problem, *, widens: bool = True) -> Nest:
    """Lowers a dispatch and runs the pipeline, or raises ``RefusedError`` if it has no nest."""
    nest = (lower_linalg_ext if problem.dispatch.linalg_ext() else lower)(problem.dispatch)
    for run in pipeline_for(problem, widens=widens):
        nest = run(nest)
    return nest


def coalesce_loops(nest: Nest) -> Nest:
    """Joins neighbouring parallel loops where they walk memory as one loop would."""
    for at in reversed(range(len(nest.loops) - 1)):
        if joined := _joined(nest.loops, at, nest.writes):
            return coalesce_loops(Nest(*joined))
    return nest


def coalesce_reductions(nest: Nest) -> Nest:
    """Does the same to the loops of each reduction."""
    for reduction in nest.reductions:
        for at in reversed(range(len(reduction.loops) - 1)):
            if joined := _joined(reduction.loops, at, reduction.updates):
                simpler = replace(reduction, loops=joined[0], updates=joined[1])
                return coalesce_reductions(nest.substituted({reduction: simpler}))
    return nest


def _joined(
    loops: tuple[Loop, ...], at: int, exprs: tuple[E, ...]
) -> tuple[tuple[Loop, ...], tuple[E, ...]] | None:
    """Makes one loop of that at a position and the next, if the expressions stay the same."""
    outer, inner = loops[at : at + 2]
    if not (outer.extent.constant and inner.extent.constant):
        return None
    both = Loop.over(f"{inner.name}j", outer.extent * inner.extent)
    joined = Substitution({outer.var: index(0), inner.var: both.var}).each(exprs)
    if tuple(Substitution({both.var: inner.extent * outer.var + inner.var}).each(joined)) != exprs:
        return None
    return (*loops[:at], both, *loops[at + 2 :]), tuple(joined)


def widen_sums(nest: Nest) -> Nest:
    """Lets sums of narrow floats accumulate in ``f32``, and round once at the end."""
    for reduction in nest.reductions:
        found = combiner(reduction)
        if found and found.rounds and is_float(reduction.element) and bits(reduction.element) < 32:
            carried = accumulator("f32", found.carried.name)
            update = replace(found.update, element="f32", operands=(carried, _wide(found.term)))
            init = _wide(reduction.inits[0])
            wide = Reduction("f32", reduction.loops, (carried,), (init,), (update,))
            return widen_sums(
                nest.substituted({reduction: cast("truncf", wide, reduction.element)})
            )
    return nest


def _wide(expr: Expr) -> Expr:
    match expr:
        case Literal():
            return Literal("f32", expr.value)
        case Op(name="arith.mulf", operands=operands):
            return arith("mulf", *(cast("extf", each, "f32") for each in operands))
    return cast("extf", expr, "f32")


def factor_scales(nest: Nest) -> Nest:
    """Takes the scale of a group of weights out of the sum over that group, which rounds anew."""
    for reduction in nest.reductions:
        match factors(reduction):
            case (left, Op(name="arith.mulf", operands=(weight, scale))) if scale.free & {
                loop.var for loop in reduction.loops
            }:
                inner = tuple(takewhile(lambda x: x.var not in scale.free, reduction.loops[::-1]))
                if inner:
                    (so_far,), outer = reduction.carried, reduction.loops[: -len(inner)]
                    part = accumulator(so_far.element, f"{so_far.name}.group")
                    step = arith("addf", part, arith("mulf", left, weight))
                    group = fold(inner[::-1], part, zero(part.element), step)
                    update = arith("addf", so_far, arith("mulf", group, scale))
                    return nest.substituted(
                        {reduction: fold(outer, so_far, reduction.inits[0], update)}
                    )
    return nest


def _ordered_as_integers(reduction: Reduction, found: Combiner) -> Expr:
    """Finds a maximum or minimum of floats from three of their bit patterns.

    The result is the same, NaN and signed zeros included, and costs three quick instructions for
    each element where the float op takes six slow ones.
    """
    word, infinity = f"i{bits(reduction.element)}", INFINITY_BITS[reduction.element]
    term, init = (cast("bitcast", each, word) for each in (found.term, reduction.inits[0]))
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


def integer_extrema(nest: Nest) -> Nest:
    """Rewrites the float maxima and minima that propagate NaN to work on bit patterns."""
    for reduction in nest.reductions:
        found = combiner(reduction)
        extremum = found and found.update.name in ("arith.maximumf", "arith.minimumf")
        if found and extremum and reduction.element in INFINITY_BITS:
            return integer_extrema(
                nest.substituted({reduction: _ordered_as_integers(reduction, found)})
            )
    return nest


def reuse_row_results(nest: Nest, loop: Loop) -> Nest:
    """Has a reduction over a row leave its ``math`` results in the output, for that row's writes.

    This spares a softmax from taking each exponential twice.
    """
    write = nest.writes[0]
    if nest.in_place or len(nest.writes) > 1 or write.mask:
        return nest
    outside = set(walk([write], lambda expr: not isinstance(expr, Reduction)))
    others = {each.var for each in nest.loops if each is not loop}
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
