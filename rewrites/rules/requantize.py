"""Rescales quantized sums with one wide multiplication, and shifts in 32 bits.

TOSA computes ``(x * multiplier + rounding) >> shift`` in 64 bits, where the rounding depends on the
sign of ``x``. With constants for the other three, most of that is known at compile time.
"""

from collections import Counter

from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, cast, walk
from dispatch_ir.loop_nest.nest import substitute
from dispatch_ir.loop_nest.rescaling import HALF_WORD, Rescale, rescale_in, sign_bit
from dispatch_ir.rules import Rule, each, require
from dispatch_ir.sample import Array
from rewrites.ir.arithmetic import simplified
from rewrites.ir.evaluation import tabulated
from rewrites.ir.nodes import Compute, Node, is_constant
from rewrites.options import Options


def _rescaling(node: Node) -> Compute | None:
    return node if isinstance(node, Compute) and any(map(rescale_in, walk([node.body]))) else None


def _requantized(node: Compute, _: Options) -> Node:
    exprs = list(walk([node.body]))
    uses = Counter(part for expr in exprs for part in expr.parts)
    chains = filter(None, map(_clipped, exprs))
    clipped = {chain[-1] for chain in chains if all(uses[link] == 1 for link in chain)}
    found = {expr: rescale for expr in exprs if (rescale := rescale_in(expr))}
    changes: dict[Expr, Expr] = {}
    for expr, rescale in found.items():
        sums = (x for x in exprs if x.parts[:1] == (expr,) and _zero_point(x))
        moved = next(sums, None) if uses[expr] == 1 else None
        if moved and (new := _cheaper(rescale, expr in clipped, _zero_point(moved))):
            changes[moved] = new
        elif new := _cheaper(rescale, expr in clipped, 0):
            changes[expr] = new
    require(changes, "its multiplier and its shift are no constants in range")
    return node.with_body(simplified(substitute([node.body], changes)[0]))


def _clipped(expr: Expr) -> list[Expr]:
    """Follows a clamp from below to a value of which it makes all up to zero the same."""
    match expr:
        case Op(name="arith.maxsi", operands=(value, Literal(value=low))):
            chain = [value]
            while isinstance(value, Op) and isinstance(step := value.operands[-1], Literal):
                if value.name not in ("arith.addi", "arith.minsi"):
                    break
                low -= step.value * (value.name == "arith.addi")
                chain.append(value := value.operands[0])
            return chain if low >= 0 else []
    return []


def _zero_point(expr: Expr) -> int:
    match expr:
        case Op(name="arith.addi", operands=(_, Literal(value=int(point)))) if abs(point) < 256:
            return point
    return 0


def _cheaper(rescale: Rescale, is_clipped: bool, zero_point: int) -> Expr | None:
    """Gives the rescaled value plus a zero point.

    Args:
        is_clipped: Whether all rescaled values up to zero come to the same, as after a ReLU.
    """
    value, multiplier, shift = rescale.value, rescale.multiplier, rescale.shift
    up, down = simplified(rescale.up), simplified(rescale.down)
    is_word = rescale.product.operands[0].parts[0] is value
    if not is_word or not all(map(is_constant, (multiplier, shift, up, down))):
        return None
    shifts, limit = _values(shift), arith("shli", Literal("i64", 1), shift)
    if up is down and not _values(arith("remsi", multiplier, limit)).any():
        factor, addend = (
            cast("trunci", arith("shrsi", each, shift), "i32") for each in (multiplier, up)
        )
        if shifts.max() < 31:
            addend = arith("addi", addend, Literal("i32", zero_point))
            return arith("addi", arith("muli", value, factor), addend)
    if shifts.min() < 32 or shifts.max() > (52 if zero_point else 62):
        return None
    is_small = all((_values(arith("subi", limit, each)) > 0).all() for each in (up, down))
    is_one_sided = is_clipped and is_small and _values(multiplier).min() >= 0
    is_one_sided |= up is down
    gaps = _values(arith("subi", up, down))
    if not is_one_sided and (gaps != 1 << 31).any():
        return None
    moved = arith("addi", up, arith("shli", Literal("i64", zero_point), shift))
    total = arith("addi", rescale.product, moved)
    total = total if is_one_sided else arith("subi", total, sign_bit(value))
    high = cast("trunci", arith("shrui", total, HALF_WORD), "i32")
    return arith("shrsi", high, cast("trunci", arith("subi", shift, HALF_WORD), "i32"))


def _values(expr: Expr) -> Array:
    return tabulated(expr, list(expr.free))


RULE = Rule("requantize", each(_rescaling), _requantized, repeats=True)
