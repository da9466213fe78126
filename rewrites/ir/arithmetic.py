"""Simplifies scalar arithmetic. No defined result changes."""

from dispatch_ir.elements import bits
from dispatch_ir.loop_nest.algebra import value_range
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, cast, transformed
from rewrites.ir.evaluation import tabulated

_NEUTRAL = {"arith.addi": 0, "arith.subi": 0, "arith.muli": 1, "arith.mulf": 1, "arith.divf": 1}
_CLAMPS = ("arith.maxsi", "arith.minsi")


def simplified(expr: Expr) -> Expr:
    return transformed(expr, _simplified)


def resized(value: Expr, element: str) -> Expr:
    """Gives a signed integer another width, which has to hold it."""
    name = "extsi" if bits(element) > bits(value.element) else "trunci"
    return _simplified(cast(name, value, element))


def _simplified(expr: Expr) -> Expr:
    match expr:
        case Op(operands=operands) if all(isinstance(each, Literal) for each in operands):
            return Literal(expr.element, tabulated(expr, ()).item() * 1)
        case Op(name="arith.select", operands=(Literal(value=holds), first, second)):
            return first if holds else second
        case Op(name=name, operands=(value, Literal(value=number))) if _NEUTRAL.get(name) == number:
            return value
        case Op(name="math.powf" | "math.fpowi", operands=(base, Literal(value=2 | 3 as power))):
            return arith("mulf", base, base if power == 2 else arith("mulf", base, base))
        case Op(name="arith.fptosi" | "arith.fptoui", operands=(value,)) if (
            1 < bits(expr.element) < 32
        ):
            return cast("trunci", _whole_number(value), expr.element)
        case Op(name="arith.extsi" | "arith.extui" | "arith.trunci", operands=(Op() as inner,)):
            return _recast(expr, inner)
        case Op(name=name, operands=(value, Literal() as bound)) if name in _CLAMPS:
            return _clamped(expr, value, bound)
    return expr


def _whole_number(value: Expr) -> Expr:
    """Converts to ``i32``. IREE's importer relies on that for unsigned bytes, as CPUs do it.

    Clamps that come last are repeated on the integer, where they tell its range.
    """
    whole = cast("fptosi", value, "i32")
    match value:
        case Op(
            name="arith.minimumf" | "arith.minnumf",
            operands=(
                Op(name="arith.maximumf" | "arith.maxnumf", operands=(_, Literal() as low)),
                Literal() as high,
            ),
        ) if -(1 << 16) < low.value <= high.value < 1 << 16:
            least, most = (Literal("i32", int(bound.value)) for bound in (low, high))
            return arith("minsi", arith("maxsi", whole, least), most)
    return whole


def _recast(outer: Op, inner: Op) -> Expr:
    """Makes one cast of two, if the first loses nothing."""
    if inner.name not in ("arith.extsi", "arith.trunci"):
        return outer
    value, width = inner.operands[0], bits(inner.element)
    low, high = value_range(value)
    first = 0 if outer.name == "arith.extui" else -(1 << (width - 1))
    fits = first <= low and high < first + (1 << width)
    return resized(value, outer.element) if fits or outer.name == "arith.trunci" else outer


def _clamped(clamp: Op, value: Expr, bound: Literal) -> Expr:
    """Drops a clamp that has no effect, and joins one with another before a narrowing."""
    low, high = value_range(value)
    if low >= bound.value if clamp.name == "arith.maxsi" else high <= bound.value:
        return value
    match value:
        case Op(name="arith.trunci", operands=(wide,)) if value_range(wide) == (low, high):
            inside = Op(wide.element, clamp.name, (wide, Literal(wide.element, bound.value)))
            return cast("trunci", _simplified(inside), clamp.element)
        case Op(name=name, operands=(inner, Literal() as other)) if (
            name in _CLAMPS and low <= bound.value <= high
        ):
            tighter = _simplified(Op(clamp.element, clamp.name, (inner, bound)))
            return tighter if name == clamp.name else Op(clamp.element, name, (tighter, other))
    return clamp
