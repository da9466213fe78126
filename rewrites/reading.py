"""Reads a function on tensors into a graph. An op that cannot be read stays as it is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from iree.compiler import ir
from propcache.api import cached_property

from dispatch_ir import graph as tensors
from dispatch_ir.loop_nest.expression import Expr, Literal, walk
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.memory import Mask
from dispatch_ir.loop_nest.nest import Loop, Substitution
from dispatch_ir.loop_nest.pulling import Puller, with_splits
from dispatch_ir.mlir.scalars import ScalarReader
from dispatch_ir.mlir.tensors import GraphReader
from dispatch_ir.mlir.use_def import CONSTANT, nested_ops, producer
from dispatch_ir.mlir.values import UnreadableError, read_window
from dispatch_ir.problem import RefusedError
from rewrites.evaluation import DTYPES, is_known
from rewrites.graph import (
    Compute,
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


def read_function(block: ir.Block) -> tuple[Graph, list[Use]]:
    """Gives a graph, and the place at which each of its results is used."""
    reader, ops = _Reader(block), [op.operation for op in block]
    for value in (result for op in ops for result in op.results if _is_static(result.type)):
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
    return is_scalar and op.name.startswith(("arith.", "math.", "tensor.extract"))


def _is_static(kind: ir.Type) -> bool:
    if not isinstance(kind, ir.RankedTensorType) or kind.encoding is not None:
        return False
    return bool(kind.has_static_shape) and 0 not in kind.shape and str(kind.element_type) in DTYPES


def _static(shape: tensors.Shape) -> Shape:
    return tuple(size for size in shape if isinstance(size, int))


class _Reader(GraphReader):
    """Gives each tensor a node as soon as it is read, so that no recursion goes deep."""

    def __init__(self, block: ir.Block) -> None:
        self._tensors, self._nests = {}, {}
        self._scalars = ScalarReader(block, {}, self)
        self._sources: set[ir.Value] = set()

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
        if not _is_static(value.type):
            raise UnreadableError(f"{value.type} is not supported")
        return super().tensor(value)

    def _compute(self, value: ir.Value) -> tensors.Tensor:
        shape, element = tuple(value.type.shape), str(value.type.element_type)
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
        if op.name == CONSTANT and isinstance(data := op.attributes["value"], ir.DenseElementsAttr):
            if not data.is_splat:
                return weights(np.asarray(memoryview(data)).reshape(shape), element)
        elif op.name == "tensor.concat":
            return self._concatenated(op, shape, element)
        elif op.name == "tensor.insert_slice":
            return self._inserted(op, shape, element)
        tensor = super()._compute(value)
        if isinstance(tensor, tensors.Empty):
            return tensor
        if isinstance(tensor, tensors.Pad):
            low, source = _static(tensor.low), self._whole(op.operands[0])
            if any(not 0 <= a <= n - m for a, n, m in zip(low, shape, source.shape, strict=True)):
                raise UnreadableError("a pad is negative")
            return padded(source, shape, low, _scalar(tensor.value))
        return _node_of(tensor)

    def _whole(self, value: ir.Value) -> Node:
        known = self.tensor(value)
        return known.whole if isinstance(known, _Known) else _node_of(known)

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


def _scalar(value: tensors.Scalar) -> Expr:
    node = _node_of(tensors.Splat((), value.element, value))
    return node.at(())


def _node_of(tensor: tensors.Tensor) -> Node:
    stem = new_loop(1).name
    node = with_splits(lambda splits: _NodePuller(splits, stem).node(tensor))
    if isinstance(tensor, tensors.Reshape) and isinstance(node, Compute) and not node.is_view:
        assert isinstance(tensor.source, _Known)
        return reshaped(tensor.source.node, _static(tensor.shape))
    return node


class _NodePuller(Puller):
    """Pulls through one op, whose reduced loops get names that start with ``stem``."""

    def __init__(self, splits: dict[str, int], stem: str) -> None:
        super().__init__(splits)
        self._stem = stem

    def node(self, tensor: tensors.Tensor) -> Node:
        """Gives a tensor an axis for each loop that it takes to read its operands linearly."""
        groups: list[list[Loop]] = [[] for _ in tensor.shape]
        point = tuple(
            map(self._iterate, (f"d{n}" for n in range(len(groups))), tensor.shape, groups)
        )
        body = self._element(tensor, point, ())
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
