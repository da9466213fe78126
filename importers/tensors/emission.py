"""Writes scalars and tensors as MLIR, each where it is first needed."""

import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

import numpy as np
from iree.compiler import ir

from dispatch_ir import archives
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, arith, walk
from dispatch_ir.loop_nest.index import Index
from dispatch_ir.mlir.scalars import predicate_of
from dispatch_ir.sample import Array
from importers.errors import ShapeError
from importers.tensors.scalars import (
    I64,
    DType,
    Scalar,
    Size,
    element_of,
    is_float,
    scalar,
    subscript,
    where,
)
from importers.tensors.symbols import Derived, Given, Position
from importers.tensors.values import Computed, Constant, Listed, Read, Shape, Tensor

DYNAMIC = ir.ShapedType.get_dynamic_size()
_LARGEST_SIZE = 1 << 31
_current: ContextVar["Builder"] = ContextVar("builder")


def builder() -> "Builder":
    return _current.get()


@contextmanager
def building(
    module: ir.Module, entry: ir.Block, archived: dict[str, Array] | None
) -> Iterator[None]:
    """Has tensors written to a function's block. Large constants go to ``archived``, if given."""
    token = _current.set(Builder(module, entry, archived))
    try:
        with ir.InsertionPoint(entry):
            yield
    finally:
        _current.reset(token)


def create(
    name: str,
    results: Sequence[ir.Type] = (),
    *operands: ir.Value | Sequence[ir.Value],
    regions: int = 0,
    **attributes: ir.Attribute,
) -> ir.Operation:
    """Adds an op. With ``operandSegmentSizes=None``, each of ``operands`` is one segment."""
    groups = [each if isinstance(each, Sequence) else [each] for each in operands]
    if attributes.get("operandSegmentSizes", True) is None:
        attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get(list(map(len, groups)))
    flat = [value for group in groups for value in group]
    return ir.Operation.create(name, list(results), flat, attributes, regions=regions).operation


def integer(value: int) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)


def element_type(dtype: DType) -> ir.Type:
    return ir.Type.parse(element_of(dtype))


def static_sizes(sizes: Sequence[Size]) -> list[int]:
    return [each if isinstance(each, int) else DYNAMIC for each in sizes]


def tensor_type(shape: Shape, dtype: DType) -> ir.Type:
    return ir.RankedTensorType.get(static_sizes(shape), element_type(dtype))


def positions(extents: Shape, first: int = 0) -> tuple[Position, ...]:
    """Gives the loops over some axes. ``first`` counts those that come before."""
    return tuple(
        Position("index", f"d{at:02}", (0, n - 1 if isinstance(n, int) else _LARGEST_SIZE), n)
        for at, n in enumerate(extents, first)
    )


def require(condition: Scalar | bool, fault: str) -> None:
    """Raises a ``ShapeError`` if a condition fails now. If it may later, the module checks it."""
    holds = scalar(condition)
    if holds.number is None and (fault, holds) not in builder().known:
        builder().known[fault, holds] = builder().fail_unless(holds, fault)
    elif holds.number is False:
        raise ShapeError(fault)


class Builder:
    """Knows the values that the open block can use.

    Attributes:
        layer: The name of the layer that is being written.
    """

    def __init__(self, module: ir.Module, entry: ir.Block, archived: dict[str, Array] | None):
        self.module, self.layer = module, ""
        self.known = ChainMap[object, Any]()
        self._entry, self._archived, self._serials = entry, archived, itertools.count()
        self._constants: dict[Constant, ir.Value] = {}
        self._calls: Scalar | None = None

    @property
    def depth(self) -> int:
        return len(self.known.maps) - 1

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._serials):05}"

    @contextmanager
    def inside(
        self, block: ir.Block, known: dict[Any, Any] | None = None, *, isolated: bool = False
    ) -> Iterator[None]:
        """Writes to a nested block. Its values go to ``known``, with which it can be reopened."""
        outer, own = self.known, {} if known is None else known
        self.known = ChainMap(own) if isolated else outer.new_child(own)
        try:
            with ir.InsertionPoint(block):
                yield
        finally:
            self.known = outer

    def given(self, value: ir.Value, dtype: DType = I64) -> Scalar:
        """Takes in a number. An index must not be negative."""
        is_index = isinstance(value.type, ir.IndexType)
        element = "index" if is_index else element_of(dtype)
        var = Given(element, self.fresh("v"), (0, _LARGEST_SIZE), value, self.depth)
        return Scalar(subscript(Scalar(var, dtype)) if is_index else var, dtype)

    def computed(self, value: ir.Value, shape: Sequence[Size | None], dtype: DType) -> Computed:
        """Takes in a tensor. A size of ``None`` is asked of it."""
        sizes = tuple(
            self.given(create("tensor.dim", [ir.IndexType.get()], value, self.index(axis)).result)
            if size is None
            else size
            for axis, size in enumerate(shape)
        )
        return Computed(sizes, dtype, value, self.depth)

    def variable(self, name: str, initial: ir.Attribute) -> ir.Value:
        """Declares a global that a call may change, and loads it when a call begins."""
        with ir.InsertionPoint.at_block_begin(self.module.body):
            create(
                "util.global",
                sym_name=ir.StringAttr.get(name),
                sym_visibility=ir.StringAttr.get("private"),
                type=ir.TypeAttr.get(initial.type),
                is_mutable=ir.UnitAttr.get(),
                initial_value=initial,
            )
        with ir.InsertionPoint.at_block_begin(self._entry):
            load = create(
                "util.global.load", [initial.type], **{"global": ir.FlatSymbolRefAttr.get(name)}
            )
        return load.result

    def assign(self, name: str, value: ir.Value) -> None:
        create("util.global.store", [], value, **{"global": ir.FlatSymbolRefAttr.get(name)})

    def calls(self) -> Scalar:
        """Gives the number of calls before this one."""
        if self._calls is None:
            loaded = self.variable("calls", integer(0))
            with ir.InsertionPoint.after(loaded.owner):
                one = create("arith.constant", [loaded.type], value=integer(1)).result
                self.assign("calls", create("arith.addi", [loaded.type], loaded, one).result)
            self._calls = Scalar(Given("i64", "calls", value=loaded), I64)
        return self._calls

    def fail_unless(self, condition: Scalar, fault: str) -> ir.Operation:
        message = ir.StringAttr.get(f"{self.layer}: {fault}")
        return create("cf.assert", [], self.value(condition.expr), msg=message)

    def index(self, size: Size) -> ir.Value:
        return self.value(subscript(size))

    def dynamic(self, sizes: Sequence[Size]) -> list[ir.Value]:
        return [self.index(each) for each in sizes if not isinstance(each, int)]

    def empty(self, shape: Shape, dtype: DType) -> ir.Value:
        return create("tensor.empty", [tensor_type(shape, dtype)], self.dynamic(shape)).result

    def filled(self, shape: Shape, fill: Scalar) -> ir.Value:
        return self._structured(
            "linalg.fill", self.value(fill.plain), self.empty(shape, fill.dtype)
        )

    def _structured(self, name: str, number: ir.Value, output: ir.Value) -> ir.Value:
        op = create(name, [output.type], number, output, regions=1, operandSegmentSizes=None)
        with ir.InsertionPoint(block := op.regions[0].blocks.append(number.type, number.type)):
            create("linalg.yield", [], block.arguments[0])
        return op.result

    def cast(self, value: ir.Value, kind: ir.Type) -> ir.Value:
        return value if value.type == kind else create("tensor.cast", [kind], value).result

    def value(self, expr: Expr) -> ir.Value:
        """Gives a scalar, or a vector if one of its operands is."""
        if expr not in self.known:
            self.known[expr] = self._scalar(expr)
        return self.known[expr]

    def _scalar(self, expr: Expr) -> ir.Value:
        kind = ir.Type.parse(expr.element)
        match expr:
            case Given():
                return expr.value
            case Derived():
                return self.value(expr.definition)
            case Position():
                return create("linalg.index", [kind], dim=integer(int(expr.name[1:]))).result
            case Literal():
                attribute = ir.FloatAttr if isinstance(expr.value, float) else ir.IntegerAttr
                return create(
                    "arith.constant", [kind], value=attribute.get(kind, expr.value)
                ).result
            case Index():
                terms = [_product(*term) for term in expr.terms] or [Literal("index", 0)]
                return self.value(reduce(lambda a, b: arith("addi", b, a), terms))
            case Read():
                at = list(map(self.value, expr.point))
                return create("tensor.extract", [kind], self.tensor(expr.tensor), at).result
        assert isinstance(expr, Op)
        operands = list(map(self.value, expr.operands))
        if vectors := [each.type for each in operands if isinstance(each.type, ir.VectorType)]:
            operands = [spread(each, vectors[0].shape[0]) for each in operands]
            kind = ir.VectorType.get(vectors[0].shape, kind)
        return create(expr.name, [kind], operands, **predicate_of(expr.name, expr.predicate)).result

    def tensor(self, tensor: Tensor) -> ir.Value:
        if isinstance(tensor, Computed):
            return tensor.value
        if isinstance(tensor, Constant):
            if tensor not in self._constants:
                with ir.InsertionPoint.at_block_begin(self._entry):
                    self._constants[tensor] = self._constant(tensor)
            return self._constants[tensor]
        assert isinstance(tensor, Listed)
        if tensor not in self.known:
            loops, flat = positions(tensor.shape), scalar(0)
            for loop in loops:
                flat = flat * loop.extent + Scalar(subscript(Scalar(loop, I64)), I64)
            chosen, *others = (each.stored for each in tensor.array.flat)
            for at, item in enumerate(others, 1):
                chosen = where(flat.equals(at), item, chosen)
            self.known[tensor] = self.generic(loops, (), chosen, None).value
        return self.known[tensor]

    def _constant(self, tensor: Constant) -> ir.Value:
        kind, array = tensor_type(tensor.shape, tensor.dtype), tensor.array
        if not array.size:
            return create("tensor.empty", [kind]).result
        if (
            self._archived is not None
            and tensor.uniform is None
            and array.nbytes >= archives.LEAST_BYTES
        ):
            key = str(len(self._archived))
            self._archived[key] = _stored(array)
            with ir.InsertionPoint.at_block_begin(self.module.body):
                archives.declare_parameter(f"weight{key}", key, kind)
            return archives.load_global(f"weight{key}", kind)
        return create("arith.constant", [kind], value=dense(tensor)).result

    def generic(
        self,
        parallel: Sequence[Position],
        reduced: Sequence[Position],
        term: Scalar,
        fold: tuple[str, Scalar] | None,
    ) -> Computed:
        """Writes one ``linalg.generic``. ``fold`` has the op that joins terms, and the start."""
        loops = {loop: ir.AffineDimExpr.get(at) for at, loop in enumerate((*parallel, *reduced))}
        body, shape = term.plain, tuple(loop.extent for loop in parallel)
        operands: dict[Expr, tuple[ir.Value, list[ir.AffineExpr]]] = {}
        for expr in walk([body]):
            if isinstance(expr, Read):
                value = self.tensor(expr.tensor)
                if (subscripts := _subscripts(expr, loops, bool(reduced))) is not None:
                    operands[expr] = value, subscripts
            elif isinstance(expr, Derived):
                self.value(expr)
        inputs = list(operands.values())
        if any(all(loops[loop] not in used for _, used in inputs) for loop in reduced):
            window = self.empty(tuple(loop.extent for loop in reduced), term.dtype)
            inputs.append((window, [loops[loop] for loop in reduced]))
        output = self.filled(shape, fold[1]) if fold else self.empty(shape, term.dtype)
        maps = [*(used for _, used in inputs), [loops[loop] for loop in parallel]]
        kinds = ["parallel"] * len(parallel) + ["reduction"] * len(reduced)
        op = create(
            "linalg.generic",
            [output.type],
            [value for value, _ in inputs],
            output,
            regions=1,
            operandSegmentSizes=None,
            indexing_maps=ir.ArrayAttr.get(
                [ir.AffineMapAttr.get(ir.AffineMap.get(len(loops), 0, used)) for used in maps]
            ),
            iterator_types=ir.ArrayAttr.get(
                [ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds]
            ),
        )
        block = op.regions[0].blocks.append(*(each.type.element_type for each in op.operands))
        with self.inside(block, dict(zip(operands, block.arguments, strict=False))):
            result, (*_, so_far) = self.value(body), block.arguments
            joined = create(fold[0], [result.type], so_far, result).result if fold else result
            create("linalg.yield", [], joined)
        return Computed(shape, term.dtype, op.result, self.depth)


def dense(tensor: Constant) -> ir.Attribute:
    array = (
        tensor.array if tensor.uniform is None else tensor.array[(slice(1),) * tensor.rank + (...,)]
    )
    words = np.ascontiguousarray(_stored(array))
    data = words if words.dtype == bool else words.view(f"i{words.itemsize}")
    return ir.DenseElementsAttr.get(data, type=tensor_type(tensor.shape, tensor.dtype))


def _stored(array: Array) -> Array:
    return array.astype(np.int8) if array.dtype.kind == "V" and not is_float(array.dtype) else array


def spread(value: ir.Value, lanes: int) -> ir.Value:
    """Gives a vector, of a scalar if need be."""
    if isinstance(value.type, ir.VectorType):
        return value
    return create("vector.broadcast", [ir.VectorType.get([lanes], value.type)], value).result


def _product(factors: Sequence[Expr], weight: int) -> Expr:
    every = [*factors, *[Literal("index", weight)] * (weight != 1 or not factors)]
    return reduce(lambda a, b: arith("muli", a, b), every)


def _subscripts(
    read: Read, loops: Mapping[Any, ir.AffineExpr], has_windows: bool
) -> list[ir.AffineExpr] | None:
    """Gives a read's indexing map, if it covers whole axes or is the window of a reduction."""
    found = []
    for at, size in zip(read.point, read.tensor.shape, strict=True):
        terms: list[tuple[Any, int]] = [
            (p[0], w) for p, w in at.terms if len(p) == 1 and p[0] in loops and w > 0
        ]
        proper = [term for term in terms if term[0].extent != 1]  # IREE drops the others.
        match proper if terms[1:] else terms:
            case _ if len(terms) < len(at.terms):
                return None
            case [] if size == 1:
                found.append(ir.AffineConstantExpr.get(0))
            case [(Position() as loop, 1)] if loop.extent == size:
                found.append(loops[loop])
            case [(_, weight), *others] if has_windows and (others or weight > 1):
                found.append(reduce(ir.AffineExpr.get_add, (loops[x] * w for x, w in proper)))
            case _:
                return None
    return found
