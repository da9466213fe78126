"""Exact rewrites of fixed-point rescaling and of quantization, which end most integer kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from dispatch_ir.elements import bits
from dispatch_ir.loop_nest.algebra import value_range
from dispatch_ir.loop_nest.expression import (
    Expr,
    Literal,
    Op,
    arith,
    cast,
    compare,
    transformed,
    walk,
    zero,
)
from dispatch_ir.loop_nest.functions import has_vectors
from dispatch_ir.loop_nest.nest import Nest
from dispatch_ir.problem import Problem
from dispatch_ir.rules import Rule, each

HALF_WORD = Literal("i64", 32)
_CLAMPS = ("arith.minimumf", "arith.maximumf", "arith.minnumf", "arith.maxnumf")
_FEW_VALUES = 1 << 10
"""A rescaling of so many integers can be tried on each."""


@dataclass(frozen=True)
class Rescale:
    """TOSA's ``(value * multiplier + rounding) >> shift`` in 64 bits, of which 32 are kept.

    The rounding is ``up`` for a value that is not negative, and otherwise ``down``.
    """

    value: Expr
    product: Op
    up: Expr
    down: Expr
    shift: Expr

    @property
    def multiplier(self) -> Expr:
        return self.product.operands[1]

    @property
    def rounded(self) -> Expr:
        """The sum, in which all that depends on the channel alone can leave the inner loops."""
        either = arith("select", _is_natural(self.value), self.up, self.down)
        return arith("addi", self.product, self.up if self.up is self.down else either)

    @property
    def high_word(self) -> Expr:
        return cast("trunci", arith("shrui", self.rounded, HALF_WORD), "i32")


def sign_bit(value: Expr) -> Expr:
    """Gives 2**31 for a negative ``i32``, and otherwise 0, in 64 bits."""
    return cast("extui", arith("andi", value, Literal("i32", -(1 << 31))), "i64")


def rescale_in(expr: Expr) -> Rescale | None:
    match expr:
        case Op("i32", "arith.trunci", (Op("i64", "arith.shrsi", (rounded, shift)),)):
            product, rounding = _product_and_rest(rounded)
            if product and rounding:
                value = cast("extsi", product.operands[0].parts[0], "i32")
                up, down = (_on_branch(rounding, _is_natural(value), arm) for arm in (1, 2))
                return Rescale(value, product, up, down, shift)
    return None


def _is_natural(value: Expr) -> Expr:
    return compare("sge", value, zero("i32"))


def _on_branch(expr: Expr, test: Expr, arm: int) -> Expr:
    def taken(part: Expr) -> Expr:
        is_choice = isinstance(part, Op) and part.name == "arith.select" and part.parts[0] is test
        return part.parts[arm] if is_choice else part

    return transformed(expr, taken)


def _product_and_rest(expr: Expr) -> tuple[Op | None, Expr | None]:
    """Takes a widening product out of a sum."""
    match expr:
        case Op(name="arith.muli", operands=(Op(name="arith.extsi", operands=(value,)), _)):
            return expr if bits(value.element) <= 32 else None, None
        case Op(name="arith.addi", operands=operands):
            for inner, other in operands, operands[::-1]:
                product, rest = _product_and_rest(inner)
                if product:
                    return product, arith("addi", rest, other) if rest else other
        case Op(name="arith.select", operands=(test, *arms)):
            (product, first), (same, second) = map(_product_and_rest, arms)
            if product is same and first and second:
                return product, arith("select", test, first, second)
    return None, None


def _cheapest(rescale: Rescale, problem: Problem) -> Expr:
    """With constants and one rounding, vectors are spared their lanes of 64 bits."""
    match rescale.multiplier, rescale.up, rescale.shift:
        case Literal(value=int(factor)), Literal(value=int(addend)), Literal(value=int(shift)) if (
            rescale.up is rescale.down and problem.target.vector_bytes
        ):
            if abs(factor) < 1 << 31 and abs(addend) < 1 << 62:
                if short := _with_short_multiplier(rescale.value, factor, addend, shift):
                    return short
                if 32 <= shift < 64:
                    wide = (
                        cast("extsi", x, "i64") for x in (rescale.value, Literal("i32", factor))
                    )
                    high = replace(rescale, product=arith("muli", *wide)).high_word
                    return arith("shrsi", high, Literal("i32", shift - 32))
    return cast("trunci", arith("shrsi", rescale.rounded, rescale.shift), "i32")


def _with_short_multiplier(x: Expr, multiplier: int, addend: int, shift: int) -> Expr | None:
    """Drops the low bits of the constants, if that changes the result for no value of ``x``."""
    low, high = value_range(x)
    for dropped in range(shift, -1, -1) if high - low < _FEW_VALUES else ():
        short = (multiplier + (1 << dropped >> 1)) >> dropped
        sums = {at: at * short + (addend >> dropped) for at in range(low, high + 1)}
        if max(abs(short), abs(addend >> dropped), *map(abs, sums.values())) >= 1 << 31:
            return None
        if all(s >> shift - dropped == at * multiplier + addend >> shift for at, s in sums.items()):
            product = arith("muli", x, Literal("i32", short))
            total = arith("addi", product, Literal("i32", addend >> dropped))
            return arith("shrsi", total, Literal("i32", min(shift - dropped, 31)))
    return None


def _conversions(nest: Nest) -> Iterator[tuple[Expr, Expr]]:
    """Finds each signed conversion that no other depends on."""
    for expr in filter(_is_conversion, walk(nest.writes, lambda expr: not _is_conversion(expr))):
        yield expr, _converted(expr.parts[0], expr.element)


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


RESCALE = Rule("rescale", each(rescale_in), _cheapest, repeats=True)
SIMPLIFY_QUANTIZE = Rule("simplify_quantize", _conversions, condition=has_vectors)
