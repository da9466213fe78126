"""Finds the sums of products in a node, which most rules are about."""

from dataclasses import dataclass

from dispatch_ir.elements import is_float
from dispatch_ir.loop_nest.algebra import factors
from dispatch_ir.loop_nest.expression import Expr, Var, arith, zero
from dispatch_ir.loop_nest.nest import Loop, Reduction, accumulator, fold
from rewrites.ir.nodes import Compute, Node, is_constant, variables
from rewrites.ir.sizes import extent_of


@dataclass(frozen=True)
class Product:
    """The one reduction of a node. If a factor is constant, that is ``right``."""

    node: Compute
    reduction: Reduction
    left: Expr
    right: Expr

    @property
    def reduced(self) -> list[Var]:
        return [loop.var for loop in self.reduction.loops]

    def own_loops(self, factor: Expr) -> list[Var]:
        """Lists the node's axes along which one factor varies and the other does not."""
        other = self.left if factor is self.right else self.right
        return [var for var in variables(self.node.shape) if var in factor.free - other.free]

    @property
    def orders(self) -> tuple[tuple[Expr, Expr], ...]:
        """Its factors, either way round."""
        return (self.left, self.right), (self.right, self.left)

    @property
    def is_contraction(self) -> bool:
        """Whether the left factor is reused, as in a matmul and not in a depthwise convolution."""
        return bool(self.own_loops(self.right))


def product_of(node: Node) -> Product | None:
    if not isinstance(node, Compute) or len(node.reductions) != 1:
        return None
    [reduction] = node.reductions
    if not isinstance(reduction, Reduction) or not (pair := factors(reduction)):
        return None
    return Product(node, reduction, *sorted(pair, key=is_constant))


def total(loops: tuple[Loop, ...], term: Expr, init: Expr | None = None) -> Expr:
    """Sums a term over some loops, which may be none."""
    add = "addf" if is_float(term.element) else "addi"
    if not loops:
        return arith(add, init, term) if init else term
    so_far = accumulator(term.element, loops[0].name)
    return fold(loops, so_far, init or zero(term.element), arith(add, so_far, term))


def times(left: Expr, right: Expr) -> Expr:
    return arith("mulf" if is_float(left.element) else "muli", left, right)


def innermost(node: Node) -> Var | None:
    """Gives the loop of the axis that is contiguous in memory."""
    return next((var for var in reversed(variables(node.shape)) if extent_of(var) != 1), None)
