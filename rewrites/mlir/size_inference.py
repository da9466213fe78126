"""Derives each size in a function from those of its arguments, and from those that data decides."""

import math
from collections.abc import Iterable, Sequence

from iree.compiler import ir
from iree.compiler.dialects import arith, linalg, tensor

from dispatch_ir.graph import Scalar, Symbol, Tensor
from dispatch_ir.loop_nest.expression import UNBOUNDED, Expr, transformed, walk
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.nest import substitute, symbol
from dispatch_ir.loop_nest.pulling import scalar_expression
from dispatch_ir.mlir.scalars import ScalarReader
from dispatch_ir.mlir.use_def import CONSTANT, is_scalar, is_structured, producer
from dispatch_ir.mlir.values import UnreadableError, is_dynamic, read_window
from dispatch_ir.problem import RefusedError
from rewrites.ir.evaluation import is_known
from rewrites.ir.size_algebra import WORDS, as_size, folded, typed
from rewrites.ir.sizes import Shape, Size, sized, typical
from rewrites.mlir.dimensions import GUESS, Dimensions

Calls = Sequence[Sequence[tuple[int, ...]]]
"""The shapes of a function's arguments, in each call that is tuned for."""

_SIZES = (0, 1 << 40)
_SAME_SHAPE = ("tensor.cast", "hal.tensor.barrier", "hal.tensor.alias", "util.optimization_barrier")
_SIZED_BY_OPERANDS = ("tensor.empty", "hal.tensor.import", "tensor.splat")
_SIZING = ("arith.", "affine.", "math.", "cf.assert", "util.assume.int", "hal.buffer_view.dim")


class FunctionSizes:
    """Making one changes the function: it asks no tensor for a size that arithmetic can give.

    Attributes:
        scalars: The type and the polynomial of each integer that a size was found to need.
        measured: The tensors that have to be asked for their sizes.
    """

    def __init__(self, block: ir.Block, calls: Calls) -> None:
        self.dimensions, self.measured = Dimensions(), set[ir.Value]()
        self._entry, self._calls, self._asked = block, calls, list[Index]()
        self._shapes: dict[ir.Value, list[Index]] = {}
        self._known: dict[ir.Value, Expr] = {}
        self._axes: dict[tuple[ir.Value, int], Index] = {}
        self._places: dict[ir.Operation, int] = {}
        self._visit(block)
        self.scalars = {
            value: (expr.element, self.size(value))
            for value, expr in list(self._known.items())
            if expr.element in WORDS and producer(value).name != CONSTANT
        }
        if self.dimensions.values:
            _hoist_assertions(block, set(self.dimensions.values.values()))

    def shape(self, value: ir.Value) -> Shape:
        return tuple(sized(self.dimensions.resolved(size)) for size in self._shape(value))

    def size(self, value: ir.Value) -> Size:
        return sized(self.dimensions.resolved(self._size(value)))

    def scalar(self, value: ir.Value) -> Scalar:
        """Shows the readers of ``dispatch_ir`` a size as a symbol."""
        self._asked.append(self._size(value))
        return Symbol(len(self._asked) - 1)

    def tensor(self, value: ir.Value) -> Tensor:
        raise UnreadableError("it depends on data")

    def _visit(self, block: ir.Block, starts: Sequence[ir.Value] = ()) -> None:
        """``starts`` has what the block's last arguments are at first."""
        ops, firsts = [each.operation for each in block], [*[None] * len(block.arguments), *starts]
        for argument, first in zip(block.arguments, firsts[len(starts) :], strict=True):
            if _is_dynamic_tensor(argument):
                self._measure(argument, ops[0], first)
            elif str(argument.type) in WORDS:
                self._scalar(argument)
        for op, follower in zip(ops, [*ops[1:], ops[-1]], strict=True):
            self._places[op] = len(self._places) + 1
            for inner in nested_blocks(op):
                carried = list(op.operands)[3 * (op.name == "scf.for") :]
                self._visit(inner, carried if len(carried) <= len(inner.arguments) else ())
            self._step(op, follower)

    def _step(self, op: ir.Operation, follower: ir.Operation) -> None:
        operands, results = list(op.operands), list(op.results)
        if op.name == "hal.buffer_view.dim":
            self._scalar(op.result)
        elif op.name == "tensor.dim" and (axis := self._size(operands[1]).constant) is not None:
            size = self._shape(operands[0])[axis]
            with ir.InsertionPoint(op):
                known = self.dimensions.writer()(size)
            op.result.replace_all_uses_with(known)
            self._known[known] = typed(size, "index")
        elif op.name == "cf.assert" and (test := producer(operands[0])).name == "arith.cmpi":
            is_sized = all(str(each.type) in WORDS for each in test.operands)
            if is_sized and test.attributes["predicate"].value == int(arith.CmpIPredicate.eq):
                self._equate(op, *map(self._size, test.operands))
        elif op.name.endswith("_slice") or any(map(_is_dynamic_tensor, (*operands, *results))):
            try:
                shapes = self._result_shapes(op, operands, results)
            except UnreadableError:
                shapes = []
            for result, shape in zip(results, [*shapes, *[None] * len(results)], strict=False):
                if _is_dynamic_tensor(result) and shape is None:
                    self._measure(result, follower)
                elif _is_dynamic_tensor(result) and shape is not None:
                    self._shapes[result] = _declared(result, shape)

    def _measure(self, value: ir.Value, before: ir.Operation, like: ir.Value | None = None) -> None:
        self.measured.add(value)
        shape = self._shapes[value] = []
        for axis, size in enumerate(value.type.shape):
            if is_dynamic(size):
                with ir.InsertionPoint(before):
                    asked = tensor.dim(value, arith.constant(ir.IndexType.get(), axis))
                is_alike = like is not None and like.type == value.type
                usual = (
                    typical(self._shape(like)[axis]) if is_alike else self._in_calls(value, axis)
                )
                size = self.dimensions.new(asked, usual, _SIZES, len(self._places))
            shape.append(index(size))

    def _in_calls(self, value: ir.Value, axis: int) -> int:
        """Gives the largest size of an argument. One of 1 would hide which axes are broadcast."""
        at = ir.BlockArgument(value).arg_number if self._is_argument(value) else math.inf
        sizes = [shapes[int(at)][axis] for shapes in self._calls if at < len(shapes)]
        return max(*sizes, 2) if sizes else GUESS

    def _is_argument(self, value: ir.Value) -> bool:
        return isinstance(value.owner, ir.Block) and bool(value.owner == self._entry)

    def _shape(self, value: ir.Value) -> list[Index]:
        if not isinstance(value.type, ir.RankedTensorType):
            return []
        return self._shapes[value] if _is_dynamic_tensor(value) else [*map(index, value.type.shape)]

    def _size(self, value: ir.Value) -> Index:
        return as_size(self._scalar(value))

    def _scalar(self, value: ir.Value) -> Expr:
        if value not in self._known:
            self._known[value] = self._computed(value)
        return self._known[value]

    def _computed(self, value: ir.Value) -> Expr:
        """An integer that no arithmetic gives is a dimension of its own."""
        op, element, is_result = (
            producer(value),
            str(value.type),
            not isinstance(value.owner, ir.Block),
        )
        if is_result and op.name == "util.assume.int":
            return self._scalar(op.operands[ir.OpResult(value).result_number])
        if is_result and op.name == "hal.buffer_view.dim" and self._is_argument(op.operands[0]):
            if (key := (op.operands[0], op.attributes["index"].value)) not in self._axes:
                first = op.clone(ip=ir.InsertionPoint.at_block_begin(self._entry)).result
                self._axes[key] = self.dimensions.new(first, self._in_calls(*key), _SIZES, 0)
            return self._axes[key]
        try:
            return self._arithmetic(op, value)
        except (UnreadableError, RefusedError):
            if element not in WORDS:
                raise UnreadableError(f"{op.name} cannot be computed") from None
        usual = GUESS if is_result else 1
        return typed(self.dimensions.new(value, usual, UNBOUNDED, self._places.get(op, 0)), element)

    def _arithmetic(self, op: ir.Operation, value: ir.Value) -> Expr:
        if isinstance(value.owner, ir.Block) or not all(map(is_scalar, op.operands)):
            raise UnreadableError("it depends on data")
        symbols = {each: Symbol(at, str(each.type)) for at, each in enumerate(op.operands)}
        expr = scalar_expression(ScalarReader(op.block, symbols, self).read(value))
        if not all(map(is_known, walk([expr]))):
            raise UnreadableError(f"{op.name} cannot be computed")
        given = {symbol(s.position, s.element): self._scalar(each) for each, s in symbols.items()}
        return transformed(substitute([expr], dict(given.items()))[0], folded)

    def _equate(self, op: ir.Operation, left: Size, right: Size) -> None:
        """An op in a branch or a loop may never run, and so proves nothing."""
        if index(left) is not index(right) and op.block == self._entry:
            self.dimensions.equate(index(left), index(right), op)

    def _filled(self, static: Iterable[int], dynamic: Iterable[ir.Value]) -> list[Index]:
        rest = (self._size(value) for value in dynamic if isinstance(value.type, ir.IndexType))
        return [next(rest) if is_dynamic(size) else index(size) for size in static]

    def _result_shapes(
        self, op: ir.Operation, operands: Sequence[ir.Value], results: Sequence[ir.Value]
    ) -> Sequence[Sequence[Size] | None]:
        tensors = [each if isinstance(each.type, ir.RankedTensorType) else None for each in results]
        if op.name in _SIZED_BY_OPERANDS:
            return [self._filled(op.result.type.shape, operands[op.name == "tensor.splat" :])]
        if op.name.startswith("flow.") and hasattr(op.opview, "result_dims"):
            sizes = iter(op.opview.result_dims)
            return [each and self._filled(each.type.shape, sizes) for each in tensors]
        if op.name in (*_SAME_SHAPE, "flow.tensor.tie_shape"):
            return [self._shape(each) or None for each in operands[: len(results)]]
        if op.name in ("scf.if", "scf.for"):
            return [self._after_control(op, at) for at in range(len(results))]
        if is_structured(op):
            self._equate_loops(op)
        if op.name.startswith(("linalg.", "iree_linalg_ext.")):
            outputs = operands[len(operands) - len(results) :]
            is_tied = [each.type for each in outputs] == [each.type for each in results]
            return list(map(self._shape, outputs)) if is_tied else []
        return (
            [self._rearranged(op, operands)] if op.name.startswith("tensor.") and tensors[0] else []
        )

    def _after_control(self, op: ir.Operation, position: int) -> list[Index] | None:
        """Gives the shape that both branches give, or that each step of a loop keeps."""
        ends = [list(block)[-1].operands[position] for block in nested_blocks(op)]
        if op.name == "scf.if":
            first, second = map(self.shape, ends)
            return self._shape(ends[0]) if first == second else None
        start, inside = op.operands[3 + position], nested_blocks(op)[0].arguments[1 + position]
        sizes = list(zip(*map(self.shape, (start, inside, ends[0])), strict=True))
        if any(last not in (first, own) for first, own, last in sizes):
            return None
        for first, own, _ in sizes:
            if own != first:
                self.dimensions.assume(index(own).parts[0], index(first))
        return self._shape(start)

    def _rearranged(self, op: ir.Operation, operands: Sequence[ir.Value]) -> Sequence[Size]:
        source = self._shape(operands[0])
        match op.name.removeprefix("tensor."):
            case "extract_slice" | "insert_slice" as name:
                window, whole = read_window(op, self), self._shape(operands[name == "insert_slice"])
                offsets, sizes = (
                    [self._asked[n.position] if isinstance(n, Symbol) else index(n) for n in side]
                    for side in (window.offsets, window.sizes)
                )
                for offset, size, step, limit in zip(
                    offsets, sizes, window.strides, whole, strict=True
                ):
                    self.dimensions.keep_within(offset + (size - 1) * step + 1, limit)
                box = [size for axis, size in enumerate(sizes) if axis not in window.dropped]
                return box if name == "extract_slice" else whole
            case "collapse_shape":
                groups = op.attributes["reassociation"]
                return [math.prod(source[axis.value] for axis in group) for group in groups]
            case "expand_shape":
                shape = self._filled(op.attributes["static_output_shape"], operands[1:])
            case "reshape" if producer(operands[1]).name == "tensor.from_elements":
                shape = list(map(self._size, producer(operands[1]).operands))
            case "pad":
                margins = [*op.attributes["static_low"], *op.attributes["static_high"]]
                sizes = self._filled(margins, operands[1:])
                return [sum(sizes[at :: len(source)], size) for at, size in enumerate(source)]
            case "concat":
                along, parts = op.attributes["dim"].value, list(map(self._shape, operands))
                for axis, sizes in enumerate(map(list, zip(*parts, strict=True))):
                    for size in sizes[1:] if axis != along else ():
                        self._equate(op, sizes[0], size)
                return [*source[:along], sum(part[along] for part in parts), *source[along + 1 :]]
            case _:
                raise UnreadableError(f"{op.name} is not supported")
        self._equate(op, math.prod(shape), math.prod(source))
        return shape

    def _equate_loops(self, op: ir.Operation) -> None:
        extents: dict[int, Index] = {}
        for value, subscripts in zip(op.operands, linalg.get_indexing_maps(op), strict=True):
            for size, at in zip(self._shape(value), subscripts.value.results, strict=True):
                if isinstance(at, ir.AffineDimExpr):
                    self._equate(op, extents.setdefault(at.position, size), size)


def nested_blocks(op: ir.Operation) -> list[ir.Block]:
    """Lists the bodies of a branch or a loop."""
    is_control = op.name in ("scf.if", "scf.for", "scf.while")
    return [block for region in op.regions for block in region] if is_control else []


def _declared(value: ir.Value, shape: Sequence[Size]) -> list[Index]:
    """Prefers the sizes that a type has."""
    pairs = zip(value.type.shape, shape, strict=True)
    return [index(size if is_dynamic(fixed) else fixed) for fixed, size in pairs]


def _is_dynamic_tensor(value: ir.Value) -> bool:
    return isinstance(kind := value.type, ir.RankedTensorType) and not kind.has_static_shape


def _hoist_assertions(block: ir.Block, dimensions: set[ir.Value]) -> None:
    """IREE would wait for the device at each one that stands between dispatches.

    It waits for a size that comes from data anyway, so what follows goes up to there.
    """
    known, first = set(block.arguments), None
    for op in [each.operation for each in block]:
        is_sizing = op.name.startswith(_SIZING) and all(map(is_scalar, op.results))
        if is_sizing and known.issuperset(op.operands):
            known.update(op.results)
            if first:
                op.move_before(first)
        elif dimensions.intersection(op.results):
            known.update(op.results)
            first = None
        else:
            first = first or op
