"""Elementary functions in fewer ops than IREE expands them to."""

import math
from collections.abc import Iterator, Sequence

from dispatch_ir.loop_nest.algebra import combiner
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith
from dispatch_ir.loop_nest.nest import Nest, Reduction, Substitution, fold
from dispatch_ir.problem import Problem
from dispatch_ir.rules import Rule, each, require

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


def _erf_argument(expr: Expr) -> Expr | None:
    is_erf = isinstance(expr, Op) and (expr.name, expr.element) == ("math.erf", "f32")
    return expr.parts[0] if is_erf else None


def _rational_erf(argument: Expr, _: Problem) -> Expr:
    """Computes ``erf`` as one rational function, to 12 rounding units. IREE's has three pieces."""
    x = _within(argument, _ERF_END)
    top, bottom = (_horner(c, arith("mulf", x, x)) for c in (_ERF_NUMERATOR, _ERF_DENOMINATOR))
    return _within(arith("divf", arith("mulf", x, top), bottom), 1.0)


def has_vectors(_: object, problem: Problem) -> None:
    require(problem.target.vector_bytes, "the target has no vectors")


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


def _softmax_steps(nest: Nest) -> Iterator[tuple[Expr, Expr]]:
    """Uses ``decay`` below a row's maximum, and divides once by the sum, which is at least 1.

    The maximum takes one comparison. That differs only for a row of NaNs, which stay NaNs.
    """
    for expr in nest.parts:
        match expr:
            case Op(name="math.exp", element="f32", operands=(x,)) if _is_below_maximum(x, nest):
                yield expr, Op("f32", DECAY, (x,))
            case Reduction(inits=(Literal() as init,)) if _is_only_subtracted(expr, nest):
                found = combiner(expr)
                lowest = Literal(expr.element, -math.inf) if math.isnan(init.value) else init
                if found and found.update.name == "arith.maxnumf":
                    is_larger = Op("i1", "arith.cmpf", (found.term, found.carried), "ogt")
                    larger = arith("select", is_larger, found.term, found.carried)
                    yield expr, fold(expr.loops, found.carried, lowest, larger)
            case Op(name="arith.divf", operands=(Op() as weight, Reduction() as total)):
                found = combiner(total)
                term = found.term if found and found.update.name == "arith.addf" else None
                if isinstance(term, Op) and term.name == weight.name == DECAY:
                    yield expr, arith("mulf", weight, arith("divf", Literal("f32", 1.0), total))


def _is_only_subtracted(peak: Reduction, nest: Nest) -> bool:
    users = (each for each in nest.parts if peak in each.parts)
    return all(_is_below_maximum(each, nest) and each.parts[0] is not peak for each in users)


def _is_below_maximum(difference: Expr, nest: Nest) -> bool:
    match difference:
        case Op(name="arith.subf", operands=(value, Reduction(loops=(row,)) as peak)):
            found = combiner(peak)
            is_maximum = found and (
                found.update.name == "arith.maxnumf" or found.identity.value == -math.inf
            )
            loops = (*nest.loops, *(loop for each in nest.reductions for loop in each.loops))
            places = (x.var for x in loops if x.extent is row.extent and x.var not in peak.free)
            if found and is_maximum:
                return any(Substitution({row.var: at})(found.term) is value for at in places)
    return False


EXPAND_ERF = Rule("expand_erf", each(_erf_argument), _rational_erf, has_vectors, repeats=True)
QUICKEN_SOFTMAX = Rule("quicken_softmax", _softmax_steps, rounds=True, repeats=True)
