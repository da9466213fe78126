"""The high word of a rounded product of two ``i32`` vectors, as rescaling needs it.

The even and the odd lanes are multiplied where they lie, since x86 widens across lanes slowly.
"""

from collections.abc import Callable
from dataclasses import dataclass

from dispatch_ir.loop_nest.expression import Expr, Op
from dispatch_ir.loop_nest.rescaling import HALF_WORD, sign_bit
from dispatch_ir.target import Target
from strategies.emit.builder import Builder, SsaValue
from strategies.emit.shuffles import bitcast, shuffle, width_of


@dataclass(frozen=True)
class HighProduct:
    """``(value * multiplier + addend) >> 32``, perhaps less the sign bit of ``value`` inside."""

    value: Expr
    multiplier: Expr
    addend: Expr
    is_two_sided: bool


def high_product(op: Op, target: Target) -> HighProduct | None:
    """Recognizes it in a narrowing."""
    [shifted], sign = op.operands, None
    is_high = isinstance(shifted, Op) and shifted.name == "arith.shrui"
    if not (is_high and shifted.parts[1] is HALF_WORD and op.element == "i32"):
        return None
    if isinstance(total := shifted.parts[0], Op) and total.name == "arith.subi":
        total, sign = total.operands
    match total:
        case Op(name="arith.addi", operands=(Op(name="arith.muli", operands=wide), addend)):
            value, multiplier = map(_word, wide)
            is_fit = target.has("avx2") and width_of(op.lanes) >= 4
            if is_fit and value and multiplier and sign in (None, sign_bit(value)):
                return HighProduct(value, multiplier, addend, sign is not None)
    return None


def _word(wide: Expr) -> Expr | None:
    is_widened = isinstance(wide, Op) and wide.name == "arith.extsi"
    return wide.parts[0] if is_widened and wide.parts[0].element == "i32" else None


def multiply_high(b: Builder, product: HighProduct, code: Callable[[Expr], SsaValue]) -> SsaValue:
    """``code`` gives an expression's value in all lanes."""
    value, addend = code(product.value), code(product.addend)
    half = value.width // 2
    words, top = (b.constant("i64", [number] * half) for number in (32, 1 << 31))

    def wide(name: str, *operands: SsaValue) -> SsaValue:
        return b.op(f"arith.{name}", operands, "i64", half)

    odd = [bitcast(b, factor, "i64") for factor in (value, code(product.multiplier))]
    even, sums = [wide("shli", factor, words) for factor in odd], []
    for first, pair in enumerate((even, odd)):
        left, right = (wide("shrsi", factor, words) for factor in pair)
        own = shuffle(b, addend, addend, range(first, value.width, 2))
        total = wide("addi", wide("muli", left, right), own)
        total = wide("subi", total, wide("andi", left, top)) if product.is_two_sided else total
        sums.append(bitcast(b, total, "i32"))
    return shuffle(
        b, sums[0], sums[1], [(at | 1) + at % 2 * value.width for at in range(value.width)]
    )
