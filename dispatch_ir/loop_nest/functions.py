"""Elementary functions in fewer ops than IREE expands them to."""

import math
from collections.abc import Sequence

from dispatch_ir.loop_nest.algebra import combiner
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, walk
from dispatch_ir.loop_nest.nest import Nest, Reduction, Substitution, fold

DECAY = "math.decay"
"""An ``exp`` whose argument is not above zero, until the emitter expands it."""
_EXP = (1.0, 0.999999707, 0.499991495, 0.166676363, 0.0418979392, 0.00829031325)
"""Has the least relative error within half of ln 2 around zero."""
_LN2_PARTS = (355 / 512, math.log(2) - 355 / 512)
_ROUNDER = 1.5 * 2**23 + 127
"""Adding it rounds to an integer, and leaves that as a biased exponent in the lowest bits."""
_ERF_END = 4.0
_ERF_NUMERATOR = (1.1283795, 0.19354731, 0.053102035, 0.0038834347, 0.00028456733, 1.9867568e-06)
_ERF_DENOMINATOR = (1.0, 0.5048593, 0.11535089, 0.01520743, 0.0011855917, 3.7419974e-05)
"""In ``x * x``: a minimax fit of ``erf(x) / x``, raised by 3e-7 so that it reaches 1 at the end."""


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


def quicken_softmax(nest: Nest) -> Nest:
    """Uses ``decay`` below a row's maximum, and divides once by the sum, which is at least 1.

    The maximum takes one comparison. That differs only for a row of NaNs, which stay NaNs.
    """
    for expr in walk(nest.writes):
        match expr:
            case Op(name="math.exp", element="f32", operands=(x,)) if _is_below_maximum(x):
                return quicken_softmax(nest.substituted({expr: Op("f32", DECAY, (x,))}))
            case Reduction(inits=(Literal() as init,)) if _is_only_subtracted(expr, nest):
                found = combiner(expr)
                lowest = Literal(expr.element, -math.inf) if math.isnan(init.value) else init
                if found and found.update.name == "arith.maxnumf":
                    is_larger = Op("i1", "arith.cmpf", (found.term, found.carried), "ogt")
                    larger = arith("select", is_larger, found.term, found.carried)
                    peak = fold(expr.loops, found.carried, lowest, larger)
                    return quicken_softmax(nest.substituted({expr: peak}))
            case Op(name="arith.divf", operands=(Op() as weight, Reduction() as total)):
                found = combiner(total)
                term = found.term if found and found.update.name == "arith.addf" else None
                if isinstance(term, Op) and term.name == weight.name == DECAY:
                    share = arith("mulf", weight, arith("divf", Literal("f32", 1.0), total))
                    return quicken_softmax(nest.substituted({expr: share}))
    return nest


def _is_only_subtracted(peak: Reduction, nest: Nest) -> bool:
    users = (each for each in walk(nest.writes) if peak in each.parts)
    return all(_is_below_maximum(each) and each.parts[0] is not peak for each in users)


def _is_below_maximum(difference: Expr) -> bool:
    match difference:
        case Op(name="arith.subf", operands=(value, Reduction(loops=(row,)) as peak)):
            found = combiner(peak)
            is_maximum = found and (
                found.update.name == "arith.maxnumf" or found.identity.value == -math.inf
            )
            places = (var for var in value.free - peak.free if var.span == row.var.span)
            if found and is_maximum:
                return any(Substitution({row.var: at})(found.term) is value for at in places)
    return False
