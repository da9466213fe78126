"""Rescales quantized sums with one wide multiplication, and shifts in 32 bits.

TOSA computes ``(x * multiplier + rounding) >> shift`` in 64 bits, where the rounding depends on the
sign of ``x``. With constants for the other three, most of that is known at compile time.
"""

from collections import Counter

from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, cast, walk, zero
from dispatch_ir.loop_nest.nest import substitute
from dispatch_ir.sample import Array
from rewrites.evaluation import tabulated
from rewrites.graph import Graph, Replacements, compute, is_constant
from rewrites.rules.arithmetic import simplified

_HALF = Literal("i64", 32)


def requantize(graph: Graph) -> Replacements:
    for node in graph.computes:
        exprs = list(walk([node.body]))
        uses = Counter(part for expr in exprs for part in expr.parts)
        chains = filter(None, map(_clipped, exprs))
        clipped = {chain[-1] for chain in chains if all(uses[link] == 1 for link in chain)}
        body = _rewritten(node.body, clipped)
        if body is not node.body:
            yield node, compute(node.shape, simplified(body))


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


def _rewritten(body: Expr, clipped: set[Expr]) -> Expr:
    done: dict[Expr, Expr] = {}

    def visit(expr: Expr) -> Expr:
        if expr not in done:
            new = expr.map(visit)
            done[expr] = _rescale(new, expr in clipped) or new
        return done[expr]

    return visit(body)


def _rescale(expr: Expr, is_clipped: bool) -> Expr | None:
    """``is_clipped`` says that all results up to zero come to the same, as after a ReLU."""
    match expr:
        case Op(name="arith.trunci", operands=(Op(name="arith.shrsi", operands=(rounded, shift)),)):
            product = _product_in(rounded)
        case _:
            return None
    if product is None or (expr.element, shift.element) != ("i32", "i64") or not is_constant(shift):
        return None
    wide, multiplier = product.operands
    value = wide.parts[0]
    sign = Op("i1", "arith.cmpi", (value, zero("i32")), "sge")
    up, down = (
        simplified(substitute([rounded], {product: zero("i64"), sign: Literal("i1", holds)})[0])
        for holds in (1, 0)
    )
    if not (is_constant(up) and is_constant(down)):
        return None
    shifts, limit = _values(shift), arith("shli", Literal("i64", 1), shift)
    if up is down and not _values(arith("remsi", multiplier, limit)).any():
        factor, addend = (
            cast("trunci", arith("shrsi", each, shift), "i32") for each in (multiplier, up)
        )
        if shifts.max() < 31:
            return arith("addi", arith("muli", value, factor), addend)
    if shifts.min() < 32 or shifts.max() > 62:
        return None
    is_small = all((_values(arith("subi", limit, each)) > 0).all() for each in (up, down))
    is_one_sided = is_clipped and is_small and _values(multiplier).min() >= 0
    # Without half of the divisor, which is added in 32 bits, all channels round alike.
    half = arith("shrui", limit, Literal("i64", 1))
    carry = arith("shrsi", half, _HALF)
    up, down = (arith("subi", each, arith("shli", carry, _HALF)) for each in (up, down))
    rounding = up if is_one_sided or up is down else arith("select", sign, up, down)
    high = cast("trunci", arith("shrui", arith("addi", product, rounding), _HALF), "i32")
    high = arith("addi", high, cast("trunci", carry, "i32"))
    return arith("shrsi", high, cast("trunci", arith("subi", shift, _HALF), "i32"))


def _product_in(expr: Expr) -> Op | None:
    """Finds the product that an expression adds to other terms exactly once."""
    match expr:
        case Op(name="arith.muli", operands=(Op(name="arith.extsi", operands=(value,)), factor)):
            return expr if value.element == "i32" and is_constant(factor) else None
        case Op(name="arith.addi", operands=operands):
            found = list(filter(None, map(_product_in, operands)))
            is_once = len(found) == 1 and sum(found[0] in walk([each]) for each in operands) == 1
            return found[0] if is_once else None
        case Op(name="arith.select", operands=(test, first, second)) if is_constant(test):
            product = _product_in(first)
            return product if product is _product_in(second) else None
    return None


def _values(expr: Expr) -> Array:
    return tabulated(expr, list(expr.free))
