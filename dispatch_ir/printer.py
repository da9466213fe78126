"""Prints a dispatch's graph and its loop nest for people. Nothing reads this text back."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from dispatch_ir import graph
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, walk
from dispatch_ir.loop_nest.index import Index
from dispatch_ir.loop_nest.memory import InBounds, Memory
from dispatch_ir.loop_nest.nest import Attend, Loop, Nest, Reduction

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_INDENT = "  "


def format_graph(dispatch: graph.Dispatch) -> str:
    """Gives a line for each tensor, producers first, and then one for each store."""
    names = {tensor: f"%{number}" for number, tensor in enumerate(dispatch.tensors())}
    lines = [
        f"{name}: {_type(tensor.shape, tensor.element)} = {_definition(tensor, names)}"
        for tensor, name in names.items()
    ]
    lines += [f"store {names[store.tensor]} to b{store.binding}" for store in dispatch.stores]
    return "\n".join(lines)


def _size(size: graph.Size) -> str:
    return f"s{size.position}" if isinstance(size, graph.Symbol) else str(size)


def _type(shape: graph.Shape, element: str) -> str:
    return "x".join([*map(_size, shape), element])


def _definition(tensor: graph.Tensor, names: dict[graph.Tensor, str]) -> str:
    match tensor:
        case graph.Load():
            return f"load b{tensor.binding}"
        case graph.Splat(value=graph.Number(value=number)):
            return f"fill {number}"
        case graph.Result(op=graph.Structured() as op):
            loops = (
                f"{'reduce ' * (loop in op.reductions)}d{loop} < {_size(extent)}"
                for loop, extent in enumerate(op.extents)
            )
            inputs, outputs = (_accesses(side, names) for side in (op.inputs, op.outputs))
            return f"{op.name}({inputs}) into {outputs} for {', '.join(loops)}"
        case graph.Result(op=graph.LinalgExt() as op):
            inputs, outputs = (", ".join(names[t] for t in ts) for ts in (op.inputs, op.outputs))
            return f"{op.name}({inputs}) into {outputs} along axis {op.axis}"
    operands = (names[each] for each in graph.operands_of(tensor) if isinstance(each, graph.Tensor))
    kind = type(tensor.op if isinstance(tensor, graph.Result) else tensor)
    return f"{kind.__name__.lower()} {', '.join(operands)}".strip()


def _accesses(accesses: Sequence[graph.Access], names: dict[graph.Tensor, str]) -> str:
    def subscript(of: graph.Subscript) -> str:
        return _sum(
            [*((f"d{loop}", weight) for loop, weight in enumerate(of.weights)), ("", of.offset)]
        )

    return ", ".join(
        f"{names[access.tensor]}[{', '.join(map(subscript, access.subscripts))}]"
        for access in accesses
    )


def _sum(terms: Iterable[tuple[str, int]]) -> str:
    """Spells weighted terms. One without a name is a constant."""
    parts = (
        name if name and weight == 1 else f"{weight}*{name}".removesuffix("*")
        for name, weight in terms
        if weight
    )
    return " + ".join(parts).replace("+ -", "- ") or "0"


def format_nest(nest: Nest) -> str:
    """Gives pseudocode. A value that has several users gets a name."""
    printer = ExpressionPrinter(nest.writes)
    body = [line for write in nest.writes for line in printer.assign(write, write.value)]
    return "\n".join(printer.inside(nest.loops, body))


class ExpressionPrinter:
    """Prints some expressions as statements."""

    def __init__(self, roots: Iterable[Expr]) -> None:
        self._uses = Counter(part for expr in walk(roots) for part in expr.parts)
        self._names: dict[Expr, str] = {}

    def inside(self, loops: Sequence[Loop], body: list[str]) -> list[str]:
        if not loops:
            return body
        ranges = (f"{self.text(loop.var)} < {self.text(loop.extent)}" for loop in loops)
        return [f"for {', '.join(ranges)}:", *(_INDENT + line for line in body)]

    def assign(self, target: Expr, value: Expr) -> Iterator[str]:
        for expr in (*(target.parts[1:] if isinstance(target, Memory) else ()), value):
            yield from self._define(expr)
        yield f"{self.text(target)} = {self.text(value)}"

    def _define(self, expr: Expr) -> Iterator[str]:
        """Yields the statements that have to come before a use of an expression."""
        if expr in self._names:
            return
        if isinstance(expr, Reduction):
            for carried, init in zip(expr.carried, expr.inits, strict=True):
                self._names[carried] = f"acc{len(set(self._names.values()))}"
                yield from self.assign(carried, init)
            steps = zip(expr.carried, expr.updates, strict=True)
            yield from self.inside(
                expr.loops, [line for step in steps for line in self.assign(*step)]
            )
            self._names[expr] = self._names[expr.carried[0]]
            return
        for part in expr.parts:
            yield from self._define(part)
        if isinstance(expr, Op) and self._uses[expr] > 1:
            name = f"t{len(set(self._names.values()))}"
            yield f"{name} = {self.text(expr)}"
            self._names[expr] = name

    def text(self, expr: Expr, *, is_operand: bool = False) -> str:
        match expr:
            case _ if expr in self._names:
                return self._names[expr]
            case Literal():
                return str(expr.value)
            case Var():
                return expr.name
            case Index():
                terms = sorted(expr.terms, key=lambda term: (not term[0], -abs(term[1])))
                return _sum(
                    ("*".join(map(self.text, product)), weight) for product, weight in terms
                )
            case InBounds():
                return f"0 <= {self.text(expr.position)} < {self.text(expr.limit)}"
            case Memory():
                mask = "".join(f" if {self.text(condition)}" for condition in expr.mask)
                return f"{expr.buffer.name}[{self.text(expr.address)}{mask}]"
            case Op(operands=(left, right)) if sign := _INFIX.get(
                expr.name.removeprefix("arith.")[:-1]
            ):
                text = f" {sign} ".join(self.text(side, is_operand=True) for side in (left, right))
                return f"({text})" if is_operand else text
        name = expr.name.partition(".")[2] if isinstance(expr, Op) else type(expr).__name__.lower()
        detail = [expr.predicate] if isinstance(expr, Op) and expr.predicate else []
        detail += (
            [f"over {self.text(loop.var)}" for loop in expr.loops]
            if isinstance(expr, Attend)
            else []
        )
        return f"{name}({', '.join([*detail, *map(self.text, expr.parts)])})"
