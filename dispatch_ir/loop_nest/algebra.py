"""What is known about a reduction's arithmetic."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from dispatch_ir.elements import bits
from dispatch_ir.graph import BALANCED
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, walk
from dispatch_ir.loop_nest.nest import Reduction, substitute

_FLOAT_IDENTITIES = {
    "addf": -0.0,
    "mulf": 1.0,
    "maximumf": -math.inf,
    "minimumf": math.inf,
    "maxnumf": math.nan,
    "minnumf": math.nan,
}
_INTEGER_IDENTITIES = {
    "addi": 0,
    "ori": 0,
    "xori": 0,
    "maxui": 0,
    "muli": 1,
    "andi": -1,
    "minui": -1,
}
_SELECT_IDENTITIES = {"ogt": -math.inf, "olt": math.inf}


@dataclass(frozen=True)
class Combiner:
    """An update that can be regrouped: an associative op on the accumulator and ``term``."""

    update: Op
    carried: Var
    term: Expr
    identity: Literal

    def __call__(self, so_far: Expr, term: Expr) -> Expr:
        return substitute([self.update], {self.carried: so_far, self.term: term})[0]

    @property
    def rounds(self) -> bool:
        """Whether regrouping changes the result."""
        return self.update.name in ("arith.addf", "arith.mulf")


def combiner(reduction: Reduction) -> Combiner | None:
    """Recognizes sums, products, extrema and bitwise folds."""
    if len(reduction.carried) > 1:
        return None
    carried, update = reduction.carried[0], reduction.updates[0]
    identity: float | None = None
    match update:
        case Op(name="arith.select", operands=(Op() as test, term, other)) if other is carried:
            if test.operands == (term, carried):
                identity = _SELECT_IDENTITIES.get(test.predicate or "")
        case Op(operands=(left, right)) if carried in (left, right):
            term = right if left is carried else left
            identity = _identity(update.name.removeprefix("arith."), carried.element)
        case _:
            return None
    if identity is None or carried in term.free:
        return None
    return Combiner(update, carried, term, Literal(carried.element, identity))


def _identity(name: str, element: str) -> float | None:
    top = 1 << (bits(element) - 1)
    return {**_FLOAT_IDENTITIES, **_INTEGER_IDENTITIES, "maxsi": -top, "minsi": top - 1}.get(name)


def factors(reduction: Reduction) -> tuple[Expr, Expr] | None:
    """Gives the two factors of a sum of products."""
    match combiner(reduction):
        case Combiner(
            update=Op(name="arith.addf" | "arith.addi"),
            term=Op(name="arith.mulf" | "arith.muli", operands=(left, right)),
        ):
            return left, right
    return None


def balanced_factor(reduction: Reduction) -> Expr | None:
    """Gives the weights of a sum of products, if they are known to be of about 1."""
    found = combiner(reduction)
    term = found.term if found and factors(reduction) else None
    return term.operands[1] if isinstance(term, Op) and term.predicate == BALANCED else None


def guards_of(reductions: Collection[Expr], exprs: Iterable[Expr]) -> list[Expr]:
    """Lists the tests of which one must hold for any reduction to be used, if there are such."""

    def is_choice(expr: Expr) -> bool:
        return isinstance(expr, Op) and expr.name == "arith.select" and expr.parts[1] in reductions

    outside = list(walk(exprs, lambda expr: not is_choice(expr)))
    choices = list(filter(is_choice, outside))
    others = walk(part for choice in choices for part in choice.parts[::2])
    is_always = any(expr in reductions for expr in (*outside, *others))
    return [] if is_always else list(dict.fromkeys(choice.parts[0] for choice in choices))


def value_range(expr: Expr) -> tuple[int, int]:
    """Bounds an integer, read as signed."""
    top = 1 << (bits(expr.element) - 1)
    low, high = -top, top - 1
    match expr:
        case Literal():
            low = high = int(expr.value)
        case Op(name="arith.extsi", operands=(narrow,)):
            low, high = value_range(narrow)
        case Op(name="arith.extui", operands=(narrow,)):
            low, high = 0, (1 << bits(narrow.element)) - 1
        case Op(name="arith.addi" | "arith.subi", operands=(left, Literal() as right)):
            step = int(right.value) if expr.name == "arith.addi" else -int(right.value)
            low, high = (end + step for end in value_range(left))
        case Op(name="arith.maxsi" | "arith.minsi", operands=(left, right)):
            pick = max if expr.name == "arith.maxsi" else min
            low, high = map(pick, value_range(left), value_range(right))
        case Op(name="arith.trunci", operands=(wide,)):
            low, high = value_range(wide)
    return (low, high) if -top <= low <= high < top else (-top, top - 1)
