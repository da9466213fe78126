"""Widening multiply-add instructions, and the rewrite of a sum of products onto them."""

from dataclasses import dataclass, replace

from propcache.api import cached_property

from dispatch_ir.elements import is_float
from dispatch_ir.isa import INSTRUCTIONS, Instruction
from dispatch_ir.loop_nest.algebra import factors, value_range
from dispatch_ir.loop_nest.expression import (
    Change,
    Expr,
    Lane,
    Literal,
    Op,
    Var,
    arith,
    cast,
    lane,
    plus,
    zero,
)
from dispatch_ir.loop_nest.index import index, quotient, smaller
from dispatch_ir.loop_nest.memory import InBounds, where
from dispatch_ir.loop_nest.nest import Loop, Nest, Reduction, Substitution, accumulator, fold
from dispatch_ir.problem import Problem


def group_lane(instruction: Instruction) -> Lane:
    """Gives the position in a group of products."""
    return lane(instruction.group, inner=True)


@dataclass(frozen=True, eq=False)
class Dot(Expr):
    """The sum of ``left * right`` over the inner lanes."""

    instruction: Instruction
    left: Expr
    right: Expr

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.left, self.right

    def map(self, change: Change) -> Expr:
        return Dot(self.element, self.instruction, change(self.left), change(self.right))

    @cached_property
    def free(self) -> frozenset[Var]:
        return (self.left.free | self.right.free) - {group_lane(self.instruction)}


@dataclass(frozen=True, eq=False)
class Fields(Expr):
    """A factor of a ``Dot`` whose group lies in one word, the lowest bits first."""

    word: Expr

    @property
    def parts(self) -> tuple[Expr, ...]:
        return (self.word,)

    def map(self, change: Change) -> Expr:
        return Fields(self.element, change(self.word))


@dataclass(frozen=True, eq=False)
class MatrixDot(Expr):
    """Four lanes of a ``Dot``: for two left factors, two neighbouring lanes of the right one."""

    instruction: Instruction
    top: Expr
    bottom: Expr
    right: Expr
    column: int

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.top, self.bottom, self.right

    def map(self, change: Change) -> Expr:
        return replace(
            self, top=change(self.top), bottom=change(self.bottom), right=change(self.right)
        )

    @cached_property
    def free(self) -> frozenset[Var]:
        inside = (var for part in self.parts for var in part.free if not isinstance(var, Lane))
        return frozenset([*inside, lane(4)])


@dataclass(frozen=True)
class Factors:
    """The sum of ``left * right`` over some loops.

    Attributes:
        shift: What was added to ``left`` to bring it into the instruction's range.
    """

    loops: tuple[Loop, ...]
    left: Expr
    right: Expr
    shift: int = 0


def instructions_for(reduction: Reduction, left: Expr, problem: Problem) -> list[Instruction]:
    """Lists the instructions that take these factors as they are, with ``left`` as the first.

    Those that need no shift come first.
    """
    if (pair := factors(reduction)) is None:
        return []
    right = pair[1] if pair[0] is left else pair[0]
    usable = [
        each
        for each in INSTRUCTIONS
        if each.result == reduction.element and each.intrinsics_on(problem.target)
    ]
    if is_float(reduction.element):
        sources = {x.parts[0].element if _is_widened(x) else x.element for x in pair}
        return [each for each in usable if sources == {each.element} and not problem.strict_fp]
    low, high = value_range(left)
    fitting = (
        each
        for each in usable
        if high - low < len(each.range_of(0)) and _lies_in(right, each.range_of(1))
    )
    return sorted(fitting, key=lambda each: not _lies_in(left, each.range_of(0)))


def _is_widened(factor: Expr) -> bool:
    return isinstance(factor, Op) and factor.name == "arith.extf"


def _lies_in(factor: Expr, numbers: range) -> bool:
    return all(end in numbers for end in value_range(factor))


def _narrowed(factor: Expr, element: str) -> Expr:
    return factor.parts[0] if _is_widened(factor) else cast("trunci", factor, element)


def dot_sum(name: str, init: Expr, sum_of: Factors, instruction: Instruction) -> Reduction:
    """Sums the products, leaving in what the shift adds."""
    so_far = accumulator(instruction.result, name)
    products = Dot(instruction.result, instruction, sum_of.left, sum_of.right)
    return fold(sum_of.loops, so_far, init, plus(so_far, products))


def compensation(sum_of: Factors, instruction: Instruction) -> Expr:
    """Gives what the shift adds to the sum. It does not depend on the first factor."""
    ones = replace(sum_of, left=Literal(instruction.element, 1))
    total = dot_sum("excess", zero("i32"), ones, instruction)
    return arith("muli", total, Literal("i32", sum_of.shift))


def grouped(product: Factors, instruction: Instruction) -> Factors:
    """Narrows both factors and spreads each over a group.

    A ragged last group is zero-filled. For integers it moves back, so that it is read in one piece.
    """
    loops, left, right = product.loops, product.left, product.right
    shift = 0
    if not is_float(left.element) and not _lies_in(left, instruction.range_of(0)):
        shift = instruction.range_of(0).start - value_range(left)[0]
        left = arith("addi", left, Literal("i32", shift))
    last, group = loops[-1], instruction.group
    if group == 1:
        left, right = (_narrowed(each, instruction.element) for each in (left, right))
        return Factors(loops, left, right, shift)
    if len(loops) > 1 and last.extent.constant == group:
        spread = Substitution({last.var: group_lane(instruction)})
        left, right = (_narrowed(spread(each), instruction.element) for each in (left, right))
        return Factors(loops[:-1], left, right, shift)
    groups = Loop.over(f"{last.name}g", quotient(last.extent + (group - 1), group))
    start, member = index(groups.var) * group, group_lane(instruction)
    if last.extent.constant and group < last.extent.offset and not is_float(left.element):
        back = start - smaller(start, last.extent - group)
        spread = Substitution({last.var: start - back + member})
        left, right = (_narrowed(spread(each), instruction.element) for each in (left, right))
        is_new = (InBounds("i1", index(member) - back, index(group)),)
        return Factors(
            (*loops[:-1], groups), left, where(is_new, right, zero(right.element)), shift
        )
    position = start + member
    inside = InBounds("i1", position, last.extent)
    spread = Substitution({last.var: position}, (last.var, inside))
    left, right = (_narrowed(spread(each), instruction.element) for each in (left, right))
    return Factors((*loops[:-1], groups), left, where((inside,), right, zero(right.element)), shift)


def in_pairs(loop: Loop, value: Expr) -> tuple[Loop, Expr, Expr]:
    """Gives a loop of half the steps, and an ``f32`` at both of each. Past the end it is zero."""
    pairs = Loop.over(f"{loop.name}g", quotient(loop.extent + 1, 2))
    first = index(pairs.var) * 2
    inside = InBounds("i1", first + 1, loop.extent)
    second = Substitution({loop.var: first + 1}, (loop.var, inside))(value)
    return pairs, Substitution({loop.var: first})(value), where((inside,), second, zero("f32"))


def bf16_pair(first: Expr, second: Expr) -> Expr:
    """Rounds two ``f32`` into the halves of a word, which has that type too."""
    low, high = (plus(cast("bitcast", x, "i32"), Literal("i32", 1 << 15)) for x in (first, second))
    halves = arith("shrui", low, Literal("i32", 16)), arith("andi", high, Literal("i32", -1 << 16))
    return cast("bitcast", arith("ori", *halves), "f32")


def with_dots(nest: Nest, problem: Problem, *, is_grouped: bool = False) -> Nest:
    """Puts the sums of products of a nest onto instructions that need no shift.

    Args:
        is_grouped: Whether to take only sums whose last loop is one group, as in packed weights.
    """
    changes: dict[Expr, Expr] = {}
    for reduction in nest.reductions:
        if pair := factors(reduction):
            for instruction in instructions_for(reduction, pair[0], problem):
                product = grouped(Factors(reduction.loops, *pair), instruction)
                fits = not is_grouped or len(product.loops) < len(reduction.loops)
                if fits and not (product.shift or instruction.is_matrix) and instruction.group > 1:
                    name, init = reduction.carried[0].name, reduction.inits[0]
                    changes.setdefault(reduction, dot_sum(name, init, product, instruction))
    return nest.substituted(changes) if changes else nest
