"""Rewrites of a nest that make it cheaper, and its result no less exact."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from dispatch_ir.elements import INFINITY_BITS, bits, is_float
from dispatch_ir.loop_nest.algebra import Combiner, combiner, factors
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, cast, compare, walk, zero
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
from dispatch_ir.problem import Problem

Pass = Callable[[Nest], Nest]

_EXP = (1.0, 0.999999707, 0.499991495, 0.166676363, 0.0418979392, 0.00829031325)
"""Has the least relative error within half of ln 2 around zero."""
_LN2_PARTS = (355 / 512, math.log(2) - 355 / 512)
_ROUNDER = 1.5 * 2**23 + 127
"""Adding it rounds to an integer, and leaves that as a biased exponent in the lowest bits."""
_ERF_END = 4.0
_ERF_NUMERATOR = (1.1283795, 0.19354731, 0.053102035, 0.0038834347, 0.00028456733, 1.9867568e-06)
_ERF_DENOMINATOR = (1.0, 0.5048593, 0.11535089, 0.01520743, 0.0011855917, 3.7419974e-05)
"""In ``x * x``: a minimax fit of ``erf(x) / x``, raised by 3e-7 so that it reaches 1 at the end."""

_CLAMPS = ("arith.minimumf", "arith.maximumf", "arith.minnumf", "arith.maxnumf")


def pipeline_for(problem: Problem, *, widens: bool = True) -> list[Pass]:
    """Lists the passes that every kernel gets, in order. A config may ask for others after them."""
    passes: list[tuple[Pass, bool]] = [
        (coalesce_loops, True),
        (coalesce_reductions, True),
        (simplify_rescale, True),
        (simplify_quantize, problem.target.vector_bytes > 0),
        (expand_erf, problem.target.vector_bytes > 0),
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


def expand_erf(nest: Nest) -> Nest:
    """Computes ``erf`` as one rational function, to 12 rounding units. IREE's has three pieces."""
    for expr in walk(nest.writes):
        if isinstance(expr, Op) and (expr.name, expr.element) == ("math.erf", "f32"):
            x = _within(expr.operands[0], _ERF_END)
            top, bottom = (
                _horner(c, arith("mulf", x, x)) for c in (_ERF_NUMERATOR, _ERF_DENOMINATOR)
            )
            ratio = arith("divf", arith("mulf", x, top), bottom)
            return expand_erf(nest.substituted({expr: _within(ratio, 1.0)}))
    return nest


def decay(x: Expr) -> Expr:
    """Gives ``exp(x)`` for ``x <= 0``, to 4 rounding units and in half of the ops of IREE's."""
    rounder = Literal("f32", _ROUNDER)
    biased = arith("addf", arith("mulf", x, Literal("f32", math.log2(math.e))), rounder)
    rest, power = x, arith("subf", biased, rounder)
    for part in _LN2_PARTS:
        rest = arith("addf", arith("mulf", power, Literal("f32", -part)), rest)
    exponent = arith("shli", Op("i32", "arith.bitcast", (biased,)), Literal("i32", 23))
    value = arith("mulf", _horner(_EXP, rest), Op("f32", "arith.bitcast", (exponent,)))
    is_tiny = Op("i1", "arith.cmpf", (x, Literal("f32", -126 * math.log(2))), "olt")
    return arith("select", is_tiny, Literal("f32", 0.0), value)


def _within(value: Expr, reach: float) -> Expr:
    """Clamps by comparisons, which keep NaN and are one instruction each."""
    for predicate, bound in ("ogt", Literal("f32", reach)), ("olt", Literal("f32", -reach)):
        value = arith("select", Op("i1", "arith.cmpf", (value, bound), predicate), bound, value)
    return value


def _horner(coefficients: Sequence[float], x: Expr) -> Expr:
    total: Expr = Literal("f32", coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = arith("addf", arith("mulf", total, x), Literal("f32", coefficient))
    return total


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


def simplify_rescale(nest: Nest) -> Nest:
    """Gathers the terms of TOSA's double rounding that depend on the channel alone."""
    for expr in walk(nest.writes):
        if (simpler := _gathered(expr)) is not expr:
            return simplify_rescale(nest.substituted({expr: simpler}))
    return nest


def _gathered(expr: Expr) -> Expr:
    """Turns ``twice ? (sign ? a : b) + (p + half) : p + half`` into ``p + (sign ? A : B)``.

    ``A`` and ``B`` depend on neither the product nor its sign, and so leave the inner loops.
    """
    match expr:
        case Op(
            name="arith.select",
            operands=(
                twice,
                Op(
                    name="arith.addi",
                    operands=(
                        Op(name="arith.select", operands=(sign, Literal() as a, Literal() as b)),
                        Op(name="arith.addi", operands=(product, half)) as once,
                    ),
                ),
                otherwise,
            ),
        ) if otherwise is once:
            nudges = (arith("select", twice, each, zero(expr.element)) for each in (a, b))
            addends = (arith("addi", half, each) for each in nudges)
            return arith("addi", product, arith("select", sign, *addends))
    return expr


def simplify_quantize(nest: Nest) -> Nest:
    """Rewrites each signed conversion that no other depends on."""
    conversions = filter(_is_conversion, walk(nest.writes, lambda expr: not _is_conversion(expr)))
    return nest.substituted({each: _converted(each.parts[0], each.element) for each in conversions})


def _is_conversion(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.name == "arith.fptosi" and bits(expr.element) in (8, 16)


def _converted(value: Expr, element: str) -> Expr:
    """Saturates, which changes no defined result and lets one instruction narrow two vectors."""
    top = 1 << (bits(element) - 1)
    whole = cast("fptosi", _rounded(value), "i32")
    clamped = arith("maxsi", arith("minsi", whole, Literal("i32", top - 1)), Literal("i32", -top))
    return cast("trunci", clamped, element)


def _rounded(value: Expr) -> Expr:
    """Turns ``x < 0 ? x - half : x + half`` into ``x + copysign(half, x)``.

    The two differ only at -0.0, where either becomes the same integer.
    """
    match value:
        case Op(name=name, operands=(inner, Literal() as bound)) if name in _CLAMPS:
            return Op(value.element, name, (_rounded(inner), bound))
        case Op(
            name="arith.select",
            operands=(
                Op(predicate="olt", operands=(x, Literal(value=0.0))),
                Op(name="arith.subf", operands=(_, Literal() as half)) as down,
                up,
            ),
        ) if 0 < half.value < 1 and (down, up) == (arith("subf", x, half), arith("addf", x, half)):
            return arith("addf", x, Op(x.element, "math.copysign", (half, x)))
    return value
