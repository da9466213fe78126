"""Exact rewrites of fixed-point rescaling and of quantization, which end most integer kernels."""

from dispatch_ir.elements import bits
from dispatch_ir.loop_nest.algebra import value_range
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, cast, walk, zero
from dispatch_ir.loop_nest.nest import Nest

_CLAMPS = ("arith.minimumf", "arith.maximumf", "arith.minnumf", "arith.maxnumf")
_FEW_VALUES = 1 << 10
"""A rescaling of so many integers can be tried on each."""


def narrow_rescale(nest: Nest) -> Nest:
    """Spares ``(x * multiplier + addend) >> shift`` its 64-bit lanes, where both are constants."""
    for expr in walk(nest.writes):
        match expr:
            case Op(
                element="i32",
                name="arith.trunci",
                operands=(
                    Op(
                        element="i64",
                        name="arith.shrsi",
                        operands=(
                            Op(
                                name="arith.addi",
                                operands=(
                                    Op(
                                        name="arith.muli",
                                        operands=(
                                            Op(name="arith.extsi") as wide,
                                            Literal() as factor,
                                        ),
                                    ),
                                    Literal() as addend,
                                ),
                            ),
                            Literal() as shift,
                        ),
                    ),
                ),
            ) if abs(factor.value) < 1 << 31 and abs(addend.value) < 1 << 62:
                x = cast("extsi", wide.operands[0], "i32")
                numbers = int(factor.value), int(addend.value), int(shift.value)
                if new := _with_short_multiplier(x, *numbers) or _by_high_word(x, *numbers):
                    return narrow_rescale(nest.substituted({expr: new}))
    return nest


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


def _by_high_word(x: Expr, multiplier: int, addend: int, shift: int) -> Expr | None:
    if not 32 <= shift < 64:
        return None
    product = arith(
        "muli", *(cast("extsi", each, "i64") for each in (x, Literal("i32", multiplier)))
    )
    high = arith("shrui", arith("addi", product, Literal("i64", addend)), Literal("i64", 32))
    return arith("shrsi", cast("trunci", high, "i32"), Literal("i32", shift - 32))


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
