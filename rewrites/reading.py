"""Reads a function on tensors into a graph. An op that cannot be read stays as it is."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from iree.compiler import ir
from propcache.api import cached_property

from dispatch_ir import graph as tensors
from dispatch_ir.loop_nest.expression import Expr, Literal, Var, cast, walk
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.memory import Mask
from dispatch_ir.loop_nest.nest import Loop, Substitution, symbol
from dispatch_ir.loop_nest.pulling import Puller, with_splits
from dispatch_ir.mlir.scalars import ScalarReader
from dispatch_ir.mlir.tensors import GraphReader
from dispatch_ir.mlir.use_def import CONSTANT, attribute_of, nested_ops, producer
from dispatch_ir.mlir.values import UnreadableError, read_window
from dispatch_ir.problem import RefusedError
from dispatch_ir.sample import Array
from rewrites.evaluation import DTYPES, is_known
from rewrites.graph import (
    Compute,
    Dimension,
    Element,
    Graph,
    Node,
    Part,
    Placed,
    Point,
    Shape,
    Source,
    axes,
    compute,
    new_loop,
    padded,
    reshaped,
    weights,
)
from rewrites.rules.arithmetic import simplified
from rewrites.size_inference import SizedFunction


@dataclass(frozen=True)
class Use:
    """An operand of an op that was not read, which is or lies inside the top-level op ``owner``."""

    owner: ir.Operation
    user: ir.Operation
    position: int


@dataclass(frozen=True, eq=False)
class _Known(tensors.Tensor):
    """A tensor that has its node. That may have several axes for one of the tensor's."""

    node: Node

    @cached_property
    def whole(self) -> Node:
        """A node of the tensor's own shape."""
        return reshaped(self.node, _static(self.shape))


def read_function(
    block: ir.Block, sized: SizedFunction, loaded: Callable[[ir.Operation], Array | None]
) -> tuple[Graph, list[Use]]:
    """Gives a graph, and the place at which each of its results is used.

    Args:
        loaded: Gives the data that a load of a global gets, if that is constant.
    """
    reader, ops = _Reader(block, sized, loaded), [op.operation for op in block]
    for value in (
        result for op in ops for result in op.results if reader.shape_of(result) is not None
    ):
        reader.tensor(value)
    unread = {op for op in ops if not len(op.results) or not reader.has_read(op)}
    needed: set[ir.Operation] = set()
    uses, results = [], []
    for op in reversed(ops):
        if op not in needed and (op not in unread or _is_pure_scalar(op)):
            continue
        for use, value in _uses(op):
            if node := reader.computed(value):
                uses.append(use)
                results.append(node)
            elif not isinstance(value.owner, ir.Block):
                needed.add(producer(value))
    return Graph(tuple(reversed(results))), uses[::-1]


def _uses(op: ir.Operation) -> Iterator[tuple[Use, ir.Value]]:
    for user in nested_ops(op):
        yield from ((Use(op, user, at), value) for at, value in enumerate(user.operands))


def _is_pure_scalar(op: ir.Operation) -> bool:
    """Such an op is needed only if another that stays uses it."""
    is_scalar = all(not isinstance(result.type, ir.ShapedType) for result in op.results)
    return is_scalar and op.name.startswith(("arith.", "math.", "tensor.extract", "tensor.dim"))


def _static(shape: tensors.Shape) -> Shape:
    return tuple(size for size in shape if isinstance(size, int))


class _Reader(GraphReader):
    """Gives each tensor a node as soon as it is read, so that no recursion goes deep."""

    def __init__(
        self, block: ir.Block, sized: SizedFunction, loaded: Callable[[ir.Operation], Array | None]
    ) -> None:
        self._tensors, self._nests, self._sized, self._loaded = {}, {}, sized, loaded
        self._sources: set[ir.Value] = set()
        self._dimensions: dict[Var, Expr] = {}
        nodes = {size: Dimension((), "index", size) for size in sized.scalars.values()}
        positions = {size: position for position, size in enumerate(nodes)}
        known: dict[ir.Value, tensors.Scalar] = {}
        for value, size in sized.scalars.items():
            element, at = str(value.type), positions[size]
            is_fixed = size.constant is not None
            known[value] = (
                tensors.Number(element, size.offset) if is_fixed else tensors.Symbol(at, element)
            )
            self._dimensions[symbol(at, element)] = cast("index_cast", nodes[size].at(()), element)
        self._scalars = ScalarReader(block, known, self)

    def shape_of(self, value: ir.Value) -> Shape | None:
        """Gives that of a tensor that a graph can have."""
        kind = value.type
        if not isinstance(kind, ir.RankedTensorType) or kind.encoding is not None:
            return None
        shape = tuple(kind.shape) if kind.has_static_shape else self._sized.shapes.get(value, (0,))
        return None if 0 in shape or str(kind.element_type) not in DTYPES else shape

    def has_read(self, op: ir.Operation) -> bool:
        """Tells whether all that an op gives and that is used has been read."""
        used = [result for result in op.results if any(True for _ in result.uses)]
        return bool(used) and all(r in self._tensors and r not in self._sources for r in used)

    def computed(self, value: ir.Value) -> Node | None:
        """Gives the node of a value, unless its own op is as good."""
        known = self._tensors.get(value)
        if not isinstance(known, _Known) or value in self._sources:
            return None
        is_plain = producer(value).name in (CONSTANT, "linalg.fill")
        return None if is_plain else known.whole

    def tensor(self, value: ir.Value) -> tensors.Tensor:
        if self.shape_of(value) is None:
            raise UnreadableError(f"{value.type} is not supported")
        return super().tensor(value)

    def parts(self, value: ir.Value) -> tuple[tensors.Tensor, ...]:
        is_tensor = isinstance(value.type, ir.ShapedType)
        return (self.tensor(value),) if is_tensor else super().parts(value)

    def _compute(self, value: ir.Value, part: int = 0) -> tensors.Tensor:
        shape, element = self.shape_of(value) or (), str(value.type.element_type)
        try:
            if isinstance(value.owner, ir.Block):
                raise UnreadableError("it is an argument")
            found = self._read(value, shape, element)
        except (UnreadableError, RefusedError):
            self._sources.add(value)
            found = Source(shape, element, value)
        return _Known(shape, element, found) if isinstance(found, Node) else found

    def _read(self, value: ir.Value, shape: Shape, element: str) -> Node | tensors.Tensor:
        op = producer(value)
        if op.name == CONSTANT and isinstance(
            data := attribute_of(op, "value"), ir.DenseElementsAttr
        ):
            if not data.is_splat:
                return weights(np.asarray(memoryview(data)).reshape(shape), element)
        elif op.name == "util.global.load" and (array := self._loaded(op)) is not None:
            return weights(array, element)
        elif self._sized.shapes and any(o.name == "tensor.dim" for o in nested_ops(op)):
            raise UnreadableError("its body asks for a size")
        elif op.name == "tensor.reshape":
            return self._node_of(tensors.Reshape(shape, element, self.tensor(op.operands[0])))
        elif op.name == "tensor.concat":
            return self._concatenated(op, shape, element)
        elif op.name == "tensor.insert_slice":
            return self._inserted(op, shape, element)
        tensor = replace(super()._compute(value), shape=shape)
        if isinstance(tensor, tensors.Empty):
            return tensor
        if isinstance(tensor, tensors.Pad):
            low, source = _static(tensor.low), self._whole(op.operands[0])
            if low != tensor.low:
                raise UnreadableError("a pad is dynamic")
            if any(not 0 <= a <= n - m for a, n, m in zip(low, shape, source.shape, strict=True)):
                raise UnreadableError("a pad is negative")
            return padded(source, shape, low, self._number(tensor.value))
        return self._node_of(tensor)

    def _shape(self, value: ir.Value, inferred: list[tensors.Size | None]) -> tensors.Shape:
        return self.shape_of(value) or ()

    def _whole(self, value: ir.Value) -> Node:
        known = self.tensor(value)
        return known.whole if isinstance(known, _Known) else self._node_of(known)

    def _concatenated(self, op: ir.Operation, shape: Shape, element: str) -> Node:
        along, parts, start = op.attributes["dim"].value, [], 0
        for node in map(self._whole, op.operands):
            offsets = tuple(start * (axis == along) for axis in range(len(shape)))
            parts.append(Part(node, offsets, (1,) * len(shape)))
            start += node.shape[along]
        return Placed(shape, element, tuple(parts))

    def _inserted(self, op: ir.Operation, shape: Shape, element: str) -> Node:
        """Reads an insertion into a fill, which is how inputs are padded and dilated."""
        source, whole = map(self._whole, list(op.operands)[:2])
        if source.shape != tuple(op.attributes["static_sizes"]) or len(op.operands) > 2:
            raise UnreadableError("a slice is dynamic or drops axes")
        if not isinstance(whole, Compute) or not isinstance(whole.body, Literal):
            raise UnreadableError("a slice is inserted into data")
        window = read_window(op, self)
        part = Part(source, _static(window.offsets), window.strides)
        return Placed(shape, element, (part,), whole.body)

    def _number(self, value: tensors.Scalar) -> Expr:
        return self._node_of(tensors.Splat((), value.element, value)).at(())

    def _node_of(self, tensor: tensors.Tensor) -> Node:
        stem = new_loop(1).name
        node = with_splits(lambda splits: _NodePuller(splits, stem, self._dimensions).node(tensor))
        is_sized = isinstance(node, Compute) and self._sized.sizes.occur_in(node.subscripts)
        if isinstance(tensor, tensors.Reshape) and isinstance(source := tensor.source, _Known):
            is_copy = (
                isinstance(node, Compute) and isinstance(node.body, Element) and not node.is_view
            )
            if is_copy or is_sized:
                return reshaped(source.node, _static(tensor.shape))
        if is_sized:
            raise UnreadableError("it has a subscript that depends on a dynamic size")
        return node


class _NodePuller(Puller):
    """Pulls through one op, whose reduced loops get names that start with ``stem``."""

    def __init__(self, splits: dict[str, int], stem: str, dimensions: Mapping[Var, Expr]) -> None:
        super().__init__(splits)
        self._stem, self._dimensions = stem, dimensions

    def node(self, tensor: tensors.Tensor) -> Node:
        """Gives a tensor an axis for each loop that it takes to read its operands linearly."""
        groups: list[list[Loop]] = [[] for _ in tensor.shape]
        point = tuple(
            map(self._iterate, (f"d{n}" for n in range(len(groups))), tensor.shape, groups)
        )
        body = Substitution(self._dimensions)(self._element(tensor, point, ()))
        loops = [loop for group in groups for loop in group or [Loop.over("unit", index(1))]]
        shape = tuple(loop.extent.offset for loop in loops)
        body = Substitution(dict(zip((loop.var for loop in loops), axes(shape), strict=True)))(body)
        if not all(map(is_known, walk([body]))):
            raise UnreadableError("it has an op or a type that cannot be checked")
        return compute(shape, simplified(body))

    def _name_of(self, op: tensors.Structured) -> str:
        return self._stem

    def _leaf(self, tensor: tensors.Tensor, point: Point, risk: Mask) -> Expr:
        if not isinstance(tensor, _Known) or risk:
            raise RefusedError(f"a {type(tensor).__name__} is not supported")
        node = tensor.node
        if node.shape == tensor.shape:
            return node.at(point)
        finer = self._reshaped(
            tensors.Reshape(tensor.shape, tensor.element, replace(tensor, shape=node.shape)), point
        )
        is_linear = Element(node.element, node, finer).is_affine
        return node.at(finer) if is_linear else tensor.whole.at(point)
