"""Prints a graph for people. Nothing reads this text back."""

from collections.abc import Iterator, Mapping

from dispatch_ir.loop_nest.expression import Expr
from dispatch_ir.loop_nest.index import index
from dispatch_ir.mlir.locations import shown
from dispatch_ir.printer import ExpressionPrinter
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import Compute, Element, Node, Packed, Placed, axes
from rewrites.ir.sizes import Axis


def format_graph(graph: Graph) -> str:
    """Gives each node with its layers, producers first, and how one of its elements is made."""
    names = {node: f"%{number}" for number, node in enumerate(graph.parts)}
    lines = []
    for node, name in names.items():
        layers = f"  # {graph.label(node)}" if shown(graph.layers.get(node, ())) else ""
        operands = ", ".join(map(names.__getitem__, node.operands))
        lines.append(f"{name}: {node.type} = {type(node).__name__.lower()}({operands}){layers}")
        lines += (f"  {line}" for line in _NodePrinter(node, names).details())
    return "\n".join([*lines, f"return {', '.join(map(names.__getitem__, graph.results))}"])


class _NodePrinter(ExpressionPrinter):
    def __init__(self, node: Node, names: Mapping[Node, str]) -> None:
        super().__init__([node.body] if isinstance(node, Compute) else [])
        self._node, self._nodes, self._reduced = node, names, dict[Axis, int]()

    def details(self) -> Iterator[str]:
        match node := self._node:
            case Compute():
                yield from self.assign(Node.at(node, axes(node.shape)), node.body)
            case Packed():
                yield from (f"axis {axis} in tiles of {size}" for axis, size in node.tiles)
            case Placed():
                yield from [f"on {self.text(node.background)}"] if node.background else []
                for part in node.parts:
                    starts = (self.text(index(offset)) for offset in part.offsets)
                    places = (f"{a}::{b}" for a, b in zip(starts, part.strides, strict=True))
                    yield f"[{', '.join(places)}] = {self._nodes[part.node]}"

    def text(self, expr: Expr, *, is_operand: bool = False) -> str:
        match expr:
            case Element():
                return f"{self._nodes[expr.node]}[{', '.join(map(self.text, expr.point))}]"
            case Axis(name=name) if name.startswith("d"):
                return f"d{int(name[1:])}"
            case Axis():
                return f"k{self._reduced.setdefault(expr, len(self._reduced))}"
        return super().text(expr, is_operand=is_operand)
