"""Expressions for the operands and results of a ``LinalgExt`` op, and the nests of two such ops."""

from collections.abc import Sequence
from dataclasses import replace

from dispatch_ir import graph
from dispatch_ir.elements import bits
from dispatch_ir.loop_nest.algebra import Combiner, combiner
from dispatch_ir.loop_nest.expression import Expr, Var, arith, compare, zero
from dispatch_ir.loop_nest.index import Index, index, quotient
from dispatch_ir.loop_nest.lowering import Lowering
from dispatch_ir.loop_nest.memory import InBounds, Mask, Write, mask_of
from dispatch_ir.loop_nest.nest import Loop, Nest, accumulator, fold
from dispatch_ir.loop_nest.pulling import Point, size_of
from dispatch_ir.problem import RefusedError


class Operands(Lowering):
    """A dispatch that stores the results of one op. Producers may be fused, but no consumers.

    Attributes:
        loops: Those over the axes of the op's data, other than its own axis.
        length: That of its own axis.
    """

    def __init__(self, dispatch: graph.Dispatch, kind: str) -> None:
        super().__init__(dispatch, {})
        ops = dispatch.linalg_ext()
        if [op.kind for op in ops] != [kind] or not ops[0].extents:
            raise RefusedError(f"the dispatch is not one {kind}")
        self.op = op = ops[0]
        self._stores = {
            store.tensor.position: store
            for store in dispatch.stores
            if isinstance(store.tensor, graph.Result) and store.tensor.op is op
        }
        if len(self._stores) < len(dispatch.stores):
            raise RefusedError(f"the results of the {kind} are not stored as they are")
        if any(bits(binding.element) < 8 for binding in dispatch.bindings):
            raise RefusedError("elements narrower than a byte cannot be moved one by one")
        self.loops: list[Loop] = []
        self.row = tuple(
            self._iterate(f"d{axis}", size, self.loops)
            for axis, size in enumerate(op.extents)
            if axis != op.axis
        )
        self.length = size_of(op.extents[op.axis])
        self._loops.clear()  # No loop is cut in two for the sake of a fused reshape.

    def at(self, position: Index | Var | int) -> Point:
        """Gives a point of the current row."""
        return (*self.row[: self.op.axis], index(position), *self.row[self.op.axis :])

    def read(self, tensor: graph.Tensor, point: Point, risk: Mask = ()) -> Expr:
        return self._element(tensor, point, risk)

    def is_stored(self, result: int) -> bool:
        return result in self._stores

    def write(self, result: int, point: Point, value: Expr | None = None) -> Write:
        """Stores one element of a result. Without a value, it only names the place."""
        if not self.is_stored(result):
            raise RefusedError(f"a result of the {self.op.kind} is not stored")
        store = self._stores[result]
        return self._write(store, point, (), value or zero(store.tensor.element))

    def region(self, *arguments: Expr) -> Expr:
        return self._scalar(self.op.yields[0], arguments.__getitem__)

    def combiner(self) -> Combiner | None:
        """Recognizes a region that is associative."""
        so_far, term = (accumulator(self.op.data.element, name) for name in ("scan", "term"))
        return combiner(fold((), so_far, so_far, self.region(so_far, term)))


def lower_linalg_ext(dispatch: graph.Dispatch) -> Nest:
    """Gives a nest for an op whose order is that of a reduction, or that has none."""
    kind = dispatch.linalg_ext()[0].kind
    if kind not in _NESTS:
        raise RefusedError(f"a {kind} has a schedule of its own")
    return _NESTS[kind](Operands(dispatch, kind))


def _scan(operands: Operands) -> Nest:
    """A reduction that stores each of its running values."""
    op, steps = operands.op, Loop.over("r0", operands.length)
    at, so_far = index(steps.var), accumulator(op.data.element, steps.name)
    if op.attributes["inclusive"]:
        first = term = operands.read(op.data, operands.at(at))
    else:
        first = operands.read(op.outputs[1], operands.row)
        term = operands.read(op.data, operands.at(at - 1), (InBounds("i1", at - 1, steps.extent),))
    value = arith("select", compare("eq", at, index(0)), first, operands.region(so_far, term))
    step = operands.write(0, operands.at(at), value)
    total = fold([steps], so_far, zero(so_far.element), step)
    last = operands.write(0, operands.at(steps.extent - 1), total)
    if operands.is_stored(1):
        last = operands.write(1, operands.row, total)
    is_long = mask_of([InBounds("i1", index(0), steps.extent)])
    nest = Nest(tuple(operands.loops), (replace(last, mask=is_long),))
    if any(read.buffer == step.buffer for read in nest.reads):
        raise RefusedError("the scan overwrites its input")
    return nest


def _fft(operands: Operands) -> Nest:
    """Each point is one butterfly."""
    op = operands.op
    if not op.inputs[1:] or not isinstance(half := op.inputs[1].shape[0], int):
        raise RefusedError("the FFT has no table of twiddle factors")
    loops = [
        Loop.over("block", quotient(operands.length, 2 * half)),
        Loop.over("pair", index(half)),
    ]
    block, pair = (index(0 if loop.extent.constant == 1 else loop.var) for loop in loops)
    points = [operands.at(block * (2 * half) + pair + gap) for gap in (0, half)]
    kept, other = ([operands.read(part, point) for part in op.outputs] for point in points)
    turned = complex_product([operands.read(part, (pair,)) for part in op.inputs[1:]], other)
    writes = (
        operands.write(part, point, arith(name, kept[part], turned[part]))
        for part in (0, 1)
        for point, name in zip(points, ("addf", "subf"), strict=True)
    )
    return Nest((*operands.loops, *(x for x in loops if x.extent.constant != 1)), tuple(writes))


def complex_product(left: Sequence[Expr], right: Sequence[Expr]) -> tuple[Expr, Expr]:
    (a, b), (c, d) = left, right
    return (
        arith("subf", arith("mulf", a, c), arith("mulf", b, d)),
        arith("addf", arith("mulf", a, d), arith("mulf", b, c)),
    )


_NESTS = {"scan": _scan, "fft": _fft}
