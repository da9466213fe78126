"""Eight signed 4-bit weights in a word, and their products with bytes by dot instructions."""

from dispatch_ir.isa import SMALL_BYTES, dot_of
from dispatch_ir.loop_nest.algebra import factors
from dispatch_ir.loop_nest.dots import Dot, Fields, group_lane
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, arith, cast, plus, walk, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.memory import Read
from dispatch_ir.loop_nest.nest import Nest, Reduction, Substitution, accumulator, fold
from dispatch_ir.loop_nest.passes import FACTOR_SCALES
from dispatch_ir.problem import Problem, RefusedError
from dispatch_ir.rules import Rule, each, rewrite

NIBBLES = 8
_LOW_HALVES, _SIGNS, _ONES = (Literal("i32", n) for n in (0x0F0F0F0F, -0x77777778, 0x01010101))

_Match = tuple[Reduction, Expr, Expr, Expr | None]
"""A sum, its bytes, its words, and what is subtracted from each weight."""


def nibble_of(word: Expr, position: Var) -> Expr:
    """The first four lie in the low halves of the bytes, so that one mask gives four in a row."""
    at = cast("index_cast", index(position), "i32")
    byte, half = (arith("andi", at, Literal("i32", mask)) for mask in (3, 4))
    start, top = arith("ori", arith("shli", byte, Literal("i32", 3)), half), Literal("i32", 28)
    return arith("shrsi", arith("shli", word, arith("subi", top, start)), top)


def _bytes_by_nibbles(reduction: Expr) -> _Match | None:
    if not isinstance(reduction, Reduction) or not reduction.loops[1:]:
        return None
    left, right = factors(reduction) or (reduction, reduction)
    weight, rest = right.parts if getattr(right, "name", "") == "arith.subf" else (right, None)
    last, word = reduction.loops[-1], next((x for x in walk([weight]) if isinstance(x, Read)), None)
    is_whole = last.extent.constant == NIBBLES and word and last.var not in word.free
    if not (word and is_whole and weight is cast("sitofp", nibble_of(word, last.var), "f32")):
        return None
    if rest and any(loop.var in rest.free for loop in reduction.loops):
        return None
    match left:
        case Op(name="arith.sitofp", operands=(Read(element="i8") as level,)):
            return reduction, level, word, rest
    return None


def _in_dots(found: _Match, problem: Problem) -> Expr:
    """The instruction takes each weight plus 8, which the sum of the bytes makes up for."""
    reduction, level, word, rest = found
    dot = dot_of("i8", problem.target) or SMALL_BYTES
    if not dot.intrinsics_on(problem.target):
        raise RefusedError("the target has no dot instruction for bytes")
    *loops, last = reduction.loops
    raised = arith("xori", word, _SIGNS)
    halves = [
        arith("andi", x, _LOW_HALVES) for x in (raised, arith("shrui", raised, Literal("i32", 4)))
    ]

    def summed(name: str, words: list[Expr]) -> Expr:
        total: Expr = (so_far := accumulator("i32", f"{last.name}.{name}"))
        for half, own in enumerate(words):
            levels = Substitution({last.var: index(group_lane(dot)) + 4 * half})(level)
            total = plus(total, Dot("i32", dot, Fields("i8", own), levels))
        return cast("sitofp", fold(loops, so_far, zero("i32"), total), "f32")

    offset = plus(rest, Literal("f32", 8.0)) if rest else Literal("f32", 8.0)
    excess = arith("mulf", summed("levels", [_ONES] * 2), offset)
    exact = arith("subf", summed("products", [*halves]), excess)
    return exact if reduction.inits[0] is zero("f32") else plus(reduction.inits[0], exact)


NIBBLE_DOTS = Rule("nibble_dots", each(_bytes_by_nibbles), _in_dots, rounds=True)


def dotted_words(nest: Nest, problem: Problem) -> Expr | None:
    """Gives the read of a nest's 4-bit weights, if a dot instruction can take them."""
    by_group = rewrite(nest, [FACTOR_SCALES], problem)
    if rewrite(by_group, [NIBBLE_DOTS], problem) is by_group:
        return None
    return next(found[2] for found in map(_bytes_by_nibbles, by_group.reductions) if found)
