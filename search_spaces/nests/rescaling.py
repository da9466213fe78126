"""Spells the rescaling of quantized integers in fewer instructions, with equal results."""

from search_spaces.nests.expression import Expr, Literal, Op, arith, walk, zero
from search_spaces.nests.nest import Nest


def rescaled_quickly(nest: Nest) -> Nest:
    """Gathers the terms of TOSA's double rounding that depend on the channel alone."""
    for expr in walk(nest.writes):
        if (simpler := _gathered(expr)) is not expr:
            return rescaled_quickly(nest.swapped({expr: simpler}))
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
