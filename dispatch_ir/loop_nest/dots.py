"""Widening integer multiply-add instructions, and the rewrite of a sum of products onto them."""

from dataclasses import dataclass, replace

from propcache.api import cached_property

from dispatch_ir.isa import INSTRUCTIONS, Instruction
from dispatch_ir.loop_nest.algebra import factors, value_range
from dispatch_ir.loop_nest.expression import (
    Change,
    Expr,
    Lane,
    Literal,
    Var,
    arith,
    cast,
    lane,
    zero,
)
from dispatch_ir.loop_nest.index import index, quotient
from dispatch_ir.loop_nest.memory import InBounds, where
from dispatch_ir.loop_nest.nest import Loop, Nest, Reduction, Substitution, accumulator, fold
from dispatch_ir.target import Target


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


@dataclass(frozen=True)
class Product:
    """The sum of ``left * right`` over some loops.

    Attributes:
        shift: What was added to ``left`` to bring it into the instruction's range.
    """

    loops: tuple[Loop, ...]
    left: Expr
    right: Expr
    shift: int = 0


def instructions_for(reduction: Reduction, left: Expr, target: Target) -> list[Instruction]:
    """Lists the target's instructions that give this sum exactly, with ``left`` as first factor."""
    pair = factors(reduction)
    if pair is None or reduction.element != "i32":
        return []
    low, high = value_range(left)
    least, most = value_range(pair[1] if pair[0] is left else pair[0])
    return [
        each
        for each in INSTRUCTIONS
        if each.intrinsics_on(target)
        and high - low < 2 * each.limit
        and -each.limit <= least <= most < each.limit
    ]


def dot_sum(name: str, init: Expr, sum_of: Product, instruction: Instruction) -> Reduction:
    """Sums the products, leaving in what the shift adds."""
    so_far = accumulator("i32", name)
    update = arith("addi", so_far, Dot("i32", instruction, sum_of.left, sum_of.right))
    return fold(sum_of.loops, so_far, init, update)


def compensation(sum_of: Product, instruction: Instruction) -> Expr:
    """Gives what the shift adds to the sum. It does not depend on the first factor."""
    ones = replace(sum_of, left=Literal(instruction.element, 1))
    total = dot_sum("excess", zero("i32"), ones, instruction)
    return arith("muli", total, Literal("i32", sum_of.shift))


def grouped(product: Product, instruction: Instruction) -> Product:
    """Narrows both factors and spreads each over a group. A ragged last group is zero-filled."""
    loops, left, right = product.loops, product.left, product.right
    floor = 0 if instruction.unsigned else -instruction.limit
    low, high = value_range(left)
    shift = 0 if floor <= low and high < floor + 2 * instruction.limit else floor - low
    if shift:
        left = arith("addi", left, Literal("i32", shift))
    last, group = loops[-1], instruction.group
    if len(loops) > 1 and last.extent.constant == group:
        spread = Substitution({last.var: group_lane(instruction)})
        left, right = (cast("trunci", spread(each), instruction.element) for each in (left, right))
        return Product(loops[:-1], left, right, shift)
    groups = Loop.over(f"{last.name}g", quotient(last.extent + (group - 1), group))
    position = index(groups.var) * group + group_lane(instruction)
    inside = InBounds("i1", position, last.extent)
    spread = Substitution({last.var: position}, (last.var, inside))
    left, right = (cast("trunci", spread(each), instruction.element) for each in (left, right))
    return Product((*loops[:-1], groups), left, where((inside,), right, zero(right.element)), shift)


def with_dots(nest: Nest, target: Target) -> Nest:
    """Puts the sums of products of a nest onto instructions that need no shift."""
    changes: dict[Expr, Expr] = {}
    for reduction in nest.reductions:
        if pair := factors(reduction):
            for instruction in instructions_for(reduction, pair[0], target):
                product = grouped(Product(reduction.loops, *pair), instruction)
                if not product.shift:
                    name, init = reduction.carried[0].name, reduction.inits[0]
                    changes.setdefault(reduction, dot_sum(name, init, product, instruction))
    return nest.substituted(changes) if changes else nest
