"""The order that the comparator of a sort or a top-k stands for."""

from collections.abc import Sequence

from dispatch_ir.elements import INFINITY_BITS, bits
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, cast, compare, walk, zero
from dispatch_ir.loop_nest.linalg_ext import Operands
from dispatch_ir.loop_nest.nest import accumulator, substitute

_PREDICATES = {"eq": "eq", "ne": "ne", "lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge"}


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
