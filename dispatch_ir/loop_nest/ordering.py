"""The order that the comparator of a sort or a top-k stands for."""

import math
import operator
from collections.abc import Callable, Sequence

from dispatch_ir.elements import INFINITY_BITS, bits, is_float
from dispatch_ir.graph import Apply, Argument, Number, Scalar
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, cast, compare, walk, zero
from dispatch_ir.loop_nest.linalg_ext import Operands
from dispatch_ir.loop_nest.nest import accumulator, substitute
from dispatch_ir.problem import RefusedError

_PREDICATES = {"eq": "eq", "ne": "ne", "lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge"}
_LOGIC: dict[str, Callable[..., bool]] = {
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.select": lambda test, yes, no: bool(yes if test else no),
}


def descends(comparator: Scalar) -> bool:
    """Tells which way keys are ordered, by trying each way in which two elements can compare.

    Positions may follow the keys, and break ties in favour of the earlier.

    Raises:
        RefusedError: If it is no plain order, or one in which NaN is the least.
    """

    def verdicts(first: float, second: float) -> list[bool]:
        return [_holds(comparator, (first, second, position, 0)) for position in (-1, 1)]

    less, equal, greater = (verdicts(key, 0) for key in (-1, 0, 1))
    last, first = (math.nan, 0)[:: 1 if greater[0] else -1]
    is_nan_least = all(verdicts(first, last)) and not any(verdicts(last, first))
    if (
        sorted([less, greater]) != [[False] * 2, [True] * 2]
        or equal == [False, True]
        or is_nan_least
    ):
        raise RefusedError("the comparator is no plain order")
    return greater[0]


def worst_entry(element: str, *, descends: bool) -> tuple[Literal, Literal]:
    """Gives the value and the position that any element of a top-k's row comes before."""
    top = 1 << bits(element) - 1
    least, most = (-math.inf, math.nan) if is_float(element) else (-top, top - 1)
    return Literal(element, least if descends else most), Literal("i32", (1 << 31) - 1)


def _holds(node: Scalar, arguments: Sequence[float]) -> bool:
    match node:
        case Number(element="i1"):
            return bool(node.value)
        case Apply(predicate=str(test), operands=(Argument() as a, Argument() as b)) if (
            a.position // 2 == b.position // 2 and (node.name, test[0]) != ("arith.cmpi", "u")
        ):
            left, right = arguments[a.position], arguments[b.position]
            if math.isnan(left + right):
                return test.startswith("u")
            return bool(getattr(operator, test[-2:], lambda *_: test == "ord")(left, right))
        case Apply(element="i1") if node.name in _LOGIC:
            return _LOGIC[node.name](*(_holds(each, arguments) for each in node.operands))
    raise RefusedError("the comparator does more than compare")


class Ordering:
    """Compares keys. A float that is only compared with its like has an integer for a key.

    Such a comparator gives NaN no place. Here it is the greatest, as in NumPy, PyTorch and ONNX.
    """

    def __init__(self, operands: Operands, like: Sequence[Expr]) -> None:
        pairs = [_pair(each.element, position) for position, each in enumerate(like)]
        comparator = operands.region(*(side for pair in pairs for side in pair))
        self._is_ranked = [_is_only_compared(comparator, pair) for pair in pairs]
        self._pairs = [_pair(key.element, at) for at, key in enumerate(self.keys(like))]
        ranks = {
            old: new
            for olds, news in zip(pairs, self._pairs, strict=True)
            for old, new in zip(olds, news, strict=True)
            if old is not new
        }
        tests = (x for x in walk([comparator]) if isinstance(x, Op) and x.parts[0] in ranks)
        changes: dict[Expr, Expr] = {
            test: compare(_PREDICATES[(test.predicate or "")[1:]], *(ranks[x] for x in test.parts))
            for test in tests
        }
        [self._comparator] = substitute([comparator], changes)

    def keys(self, values: Sequence[Expr]) -> list[Expr]:
        return [
            _rank(x) if ranked else x for x, ranked in zip(values, self._is_ranked, strict=False)
        ]

    def precedes(self, first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
        """Tells whether some keys come strictly before others."""
        names = [side for pair in self._pairs for side in pair]
        forward, backward = (
            substitute([self._comparator], dict(zip(names, _interleaved(*sides), strict=True)))[0]
            for sides in ((first, second), (second, first))
        )
        return arith("andi", forward, arith("xori", backward, Literal("i1", 1)))


def _pair(element: str, position: int) -> tuple[Expr, Expr]:
    return accumulator(element, f"left{position}"), accumulator(element, f"right{position}")


def _interleaved(first: Sequence[Expr], second: Sequence[Expr]) -> list[Expr]:
    return [side for pair in zip(first, second, strict=True) for side in pair]


def _is_only_compared(comparator: Expr, pair: tuple[Expr, Expr]) -> bool:
    users = [expr for expr in walk([comparator]) if set(pair).intersection(expr.parts)]
    return bool(users) and all(
        isinstance(user, Op)
        and (user.name, set(user.parts)) == ("arith.cmpf", set(pair))
        and (user.predicate or "")[1:] in _PREDICATES
        and pair[0].element in INFINITY_BITS
        for user in users
    )


def integer_key(value: Expr) -> Expr:
    """Gives a signed integer of at least 32 bits that is ordered as a value is."""
    key = _rank(value) if value.element in INFINITY_BITS else value
    return cast("extsi", key, f"i{max(bits(key.element), 32)}")


def _rank(value: Expr) -> Expr:
    """Gives both zeros one rank, and every NaN the highest."""
    word = f"i{bits(value.element)}"
    pattern, top = cast("bitcast", value, word), Literal(word, (1 << bits(word) - 1) - 1)
    size = arith("andi", pattern, top)
    signed = arith(
        "select", compare("slt", pattern, zero(word)), arith("subi", zero(word), size), size
    )
    return arith(
        "select", compare("sgt", size, Literal(word, INFINITY_BITS[value.element])), top, signed
    )
