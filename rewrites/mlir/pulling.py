"""Pulls an element through one op, and cuts loops until its operands are read linearly."""

from dataclasses import dataclass, replace

from dispatch_ir import graph as tensors
from dispatch_ir.loop_nest.expression import Expr, Var, arith, walk
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.memory import Mask
from dispatch_ir.loop_nest.nest import Loop, Substitution, symbol
from dispatch_ir.loop_nest.pulling import Puller, SplitNeededError, size_of, with_splits
from dispatch_ir.problem import RefusedError
from dispatch_ir.rules import require
from rewrites.ir.arithmetic import simplified
from rewrites.ir.evaluation import is_known
from rewrites.ir.nodes import Element, Node, Point, new_loop, tensor_of
from rewrites.ir.size_algebra import exact_quotient, typed
from rewrites.ir.sizes import Axis, Shape, Size, extent_of, origin, sized


@dataclass(frozen=True, eq=False)
class NodeTensor(tensors.Tensor):
    """A tensor and its node, which unlike ``whole`` may have several axes for one."""

    node: Node
    whole: Node


class Symbols:
    """Shows each dynamic size to the readers of ``dispatch_ir`` as a symbol."""

    def __init__(self) -> None:
        self._positions: dict[Index, int] = {}
        self._meanings: dict[Var, Expr] = {}

    def of(self, size: Index, element: str = "index") -> tensors.Symbol:
        position = self._positions.setdefault(size, len(self._positions))
        self._meanings[symbol(position, element)] = typed(size, element)
        return tensors.Symbol(position, element)

    def declared(self, shape: Shape) -> tensors.Shape:
        return tuple(size if isinstance(size, int) else self.of(size) for size in shape)

    def meant(self, expr: Expr) -> Expr:
        """Puts sizes in the place of their symbols."""
        return Substitution({v: self._meanings[v] for v in expr.free if v in self._meanings})(expr)

    def sizes(self, shape: tensors.Shape) -> Shape:
        return tuple(sized(index(self.meant(size_of(size)))) for size in shape)


def pulled(tensor: tensors.Tensor, symbols: Symbols) -> Node:
    """Gives a tensor an axis for each loop that it takes."""
    stem = new_loop(1).name
    return with_splits(lambda splits: _NodePuller(splits, stem, symbols).node(tensor))


class _NodePuller(Puller):
    """The names of its reduced loops start with ``stem``. It cuts loops only evenly."""

    def __init__(self, splits: dict[str, Size], stem: str, symbols: Symbols) -> None:
        super().__init__(splits)
        self._stem, self._symbols = stem, symbols

    def node(self, tensor: tensors.Tensor) -> Node:
        groups: list[list[Loop]] = [[] for _ in tensor.shape]
        point = tuple(
            map(self._iterate, (f"d{n}" for n in range(len(groups))), tensor.shape, groups)
        )
        body = self._symbols.meant(self._element(tensor, point, ()))
        loops = [loop.var for group in groups for loop in group or [new_loop(1)]]
        require(all(map(is_known, walk([body]))), "it has an op or a type that cannot be checked")
        return tensor_of(loops, simplified(body))

    def _iterate(self, name: str, size: tensors.Size | Index, loops: list[Loop]) -> Index:
        extent = size if isinstance(size, Index) else index(self._symbols.meant(size_of(size)))
        if (tile := self._splits.get(name)) and (count := exact_quotient(extent, index(tile))):
            outer = self._iterate(f"{name}o", count, loops)
            return outer * tile + self._iterate(f"{name}i", index(tile), loops)
        if extent.constant == 1:
            return index(0)
        loops.append(loop := Loop(Axis.over(name, extent), extent))
        self._loops[loop.var] = loop
        return index(loop.var)

    def _divide(self, total: Index, part: Index) -> tuple[Index, Index]:
        total, part = (index(self._symbols.meant(each)) for each in (total, part))
        steps = {
            var: step for var in self._loops if var in total.free and (step := total.stride(var))
        }
        sizes = part, *steps.values(), *map(extent_of, steps)
        if len(steps) < len(total.free) or all(isinstance(sized(size), int) for size in sizes):
            return super()._divide(total, part)
        inner = {var: step for var, step in steps.items() if not exact_quotient(step, part)}
        rest = sum((step * var for var, step in inner.items()), index(origin(total)))
        last = index(Substitution({var: index(extent_of(var) - 1) for var in inner})(rest))
        is_inside = all(weight > 0 for _, weight in rest.terms) and (part - last).span[0] > 0
        if is_inside and (whole := exact_quotient(total - rest, part)):
            return whole, rest
        for var, step in inner.items():
            count = (tile := exact_quotient(part, step)) and exact_quotient(
                index(extent_of(var)), tile
            )
            if (
                tile
                and count
                and count.constant != 1
                and all(w > 0 for x in (tile, count) for _, w in x.terms)
            ):
                raise SplitNeededError(var.name, sized(tile))
        return index(arith("divui", total, part)), index(arith("remui", total, part))

    def _name_of(self, op: tensors.Structured) -> str:
        return self._stem

    def _leaf(self, tensor: tensors.Tensor, point: Point, risk: Mask) -> Expr:
        if not isinstance(tensor, NodeTensor) or risk:
            raise RefusedError(f"a {type(tensor).__name__} is not supported")
        node, point = tensor.node, tuple(index(self._symbols.meant(at)) for at in point)
        if node is tensor.whole:
            return node.at(point)
        source = replace(tensor, shape=self._symbols.declared(node.shape))
        finer = self._reshaped(tensors.Reshape(tensor.shape, tensor.element, source), point)
        is_linear = Element(node.element, node, finer).is_affine
        return node.at(finer) if is_linear else tensor.whole.at(point)
