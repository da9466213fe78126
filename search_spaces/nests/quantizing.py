"""Spells the conversion of floats to narrow integers in fewer instructions, with equal results."""

from search_spaces.elements import bits
from search_spaces.nests.expression import Expr, Literal, Op, arith, cast, walk
from search_spaces.nests.nest import Nest

_CLAMPS = ("arith.minimumf", "arith.maximumf", "arith.minnumf", "arith.maxnumf")


def quantized_quickly(nest: Nest) -> Nest:
    """Rewrites each signed conversion that no other depends on."""
    conversions = filter(_is_conversion, walk(nest.writes, lambda expr: not _is_conversion(expr)))
    return nest.swapped({each: _converted(each.parts[0], each.element) for each in conversions})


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
