"""Reads a block of ops on tensors into a graph. An op that cannot be read stays as it is."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from iree.compiler import ir

from dispatch_ir import graph as tensors
from dispatch_ir.loop_nest.expression import Literal
from dispatch_ir.mlir.locations import layers_at
from dispatch_ir.mlir.scalars import ScalarReader
from dispatch_ir.mlir.tensors import GraphReader
from dispatch_ir.mlir.use_def import (
    CONSTANT,
    Use,
    attribute_of,
    block_of,
    is_scalar,
    nested_ops,
    producer,
)
from dispatch_ir.mlir.values import UnreadableError, is_complex, read_window
from dispatch_ir.problem import RefusedError
from dispatch_ir.sample import Array
from rewrites.ir.evaluation import DTYPES
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import (
    Compute,
    Element,
    Node,
    Part,
    Placed,
    Source,
    padded,
    reshaped,
    weights,
)
from rewrites.ir.sizes import Shape, Size, sized
from rewrites.mlir.globals import array_of
from rewrites.mlir.pulling import NodeTensor, Symbols, pulled
from rewrites.mlir.size_inference import FunctionSizes
from rewrites.mlir.whole_ops import READERS, read_complex

_DEEPEST_WEIGHTS = 16
_PLAIN = (CONSTANT, "linalg.fill", "tensor.empty")
"""These stay if an op that stays needs them."""
_Loaded = Callable[[ir.Operation], Array | None]
"""Gives the data that a load of a global gets, if that is constant."""


def read_block(block: ir.Block, sizes: FunctionSizes, loaded: _Loaded) -> tuple[Graph, list[Use]]:
    """Gives a graph, and the place at which each of its results is used."""
    reader, ops = _Reader(block, sizes, loaded), [op.operation for op in block]
    unread = {op for op in ops if not reader.reads(op)}
    needed = set(map(producer, sizes.dimensions.values.values()))
    uses, results = [], []
    for op in reversed(ops):
        if op not in needed and (op not in unread or _is_pure_scalar(op)):
            continue
        for use in _uses(op):
            if node := reader.computed.get(use.value):
                uses.append(use)
                results.append(node)
            elif not isinstance(use.value.owner, ir.Block):
                needed.add(producer(use.value))
    return Graph(tuple(reversed(results)), reader.layers), uses[::-1]


def _uses(op: ir.Operation) -> Iterator[Use]:
    return (Use(op, user, at) for user in nested_ops(op) for at in range(len(user.operands)))


def _is_pure_scalar(op: ir.Operation) -> bool:
    """Such an op is needed only if another that stays uses it."""
    is_scalar = all(not isinstance(result.type, ir.ShapedType) for result in op.results)
    return is_scalar and op.name.startswith(("arith.", "math.", "tensor.extract", "tensor.dim"))


class _Reader(GraphReader):
    """Gives each tensor a node as soon as it is read, so that no recursion goes deep.

    Attributes:
        computed: The node of each value, unless its own op is as good.
    """

    def __init__(self, block: ir.Block, sizes: FunctionSizes, loaded: _Loaded) -> None:
        self._tensors, self._nests, self.sizes, self._loaded = {}, {}, sizes, loaded
        self.computed: dict[ir.Value, Node] = {}
        self.layers: dict[Node, tuple[str, ...]] = {}
        self._symbols = Symbols()
        known: dict[ir.Value, tensors.Scalar] = {
            value: tensors.Number(kind, size)
            if isinstance(size, int)
            else self._symbols.of(size, kind)
            for value, (kind, size) in sizes.scalars.items()
        }
        self._scalars_of = cache(lambda owner: ScalarReader(owner, known, self))
        self._block, self._scalars = block, self._scalars_of(block)

    def scalar(self, value: ir.Value) -> tensors.Scalar:
        return self._scalars_of(block_of(value)).read(value)

    def reads(self, op: ir.Operation) -> bool:
        """Reads an op, and tells whether the graph can do without it."""
        for value in op.results:
            with contextlib.suppress(UnreadableError, RefusedError):
                if not is_complex(value.type):
                    self.tensor(value)
                elif len(op.results) == 1:
                    self.computed[value] = read_complex(op, self)
        used = [result for result in op.results if any(True for _ in result.uses)]
        is_read = all(result in self.computed for result in used) or op.name in _PLAIN
        return bool(used) and is_read and op.name not in READERS

    def tensor(self, value: ir.Value) -> tensors.Tensor:
        if value not in self._tensors:
            kind = value.type
            if not isinstance(kind, ir.RankedTensorType) or str(kind.element_type) not in DTYPES:
                raise UnreadableError(f"{kind} is not supported")
            if any(isinstance(size, int) and size <= 0 for size in self.sizes.shape(value)):
                raise UnreadableError("a tensor is empty")
        return super().tensor(value)

    def whole(self, value: ir.Value) -> Node:
        known = self.tensor(value)
        return known.whole if isinstance(known, NodeTensor) else self._node_of(known)

    def mapped(self, shape: Shape, element: tensors.Scalar) -> Node:
        extents, loops = self._symbols.declared(shape), range(len(shape))
        subscripts = tuple(tensors.Subscript(tuple(int(a == b) for a in loops)) for b in loops)
        output = tensors.Access(tensors.Empty(extents, element.element), subscripts)
        op = tensors.Structured("linalg.generic", extents, (), (), (output,), (element,))
        return reshaped(self._node_of(tensors.Result(extents, element.element, op)), shape)

    def parts(self, value: ir.Value) -> tuple[tensors.Tensor, ...]:
        is_tensor = isinstance(value.type, ir.ShapedType)
        return (self.tensor(value),) if is_tensor else super().parts(value)

    def _shape(self, value: ir.Value, inferred: list[tensors.Size | None]) -> tensors.Shape:
        return self._symbols.declared(self.sizes.shape(value))

    def _compute(self, value: ir.Value, part: int = 0) -> tensors.Tensor:
        shape, element = self.sizes.shape(value), str(value.type.element_type)
        try:
            is_outside = block_of(value) != self._block and not self._is_fixed(value)
            if is_outside or isinstance(value.owner, ir.Block) or value in self.sizes.measured:
                raise UnreadableError("only the function knows it")
            found = self._read(value, shape, element)
        except (UnreadableError, RefusedError):
            source = Source(shape, element, value)
            return NodeTensor(self._symbols.declared(shape), element, source, source)
        if not isinstance(found, Node):
            return found
        op, whole = producer(value), reshaped(found, shape)
        if op.name not in _PLAIN:
            self.computed[value] = whole
        if found.operands and (names := layers_at(op.location)):
            self.layers.setdefault(found, names)
        return NodeTensor(self._symbols.declared(shape), element, found, whole)

    def _is_fixed(self, value: ir.Value, depth: int = _DEEPEST_WEIGHTS) -> bool:
        """Tells whether a tensor is made from weights alone. A body reads those for itself."""
        op = producer(value)
        if op.name == "util.global.load":
            return self._loaded(op) is not None
        operands = (x for user in nested_ops(op) for x in user.operands if not is_scalar(x))
        is_plain = depth > 0 and op.name.startswith((CONSTANT, "linalg.", "tensor."))
        return is_plain and all(self._is_fixed(each, depth - 1) for each in operands)

    def _read(self, value: ir.Value, shape: Shape, element: str) -> Node | tensors.Tensor:
        op = producer(value)
        if op.name == CONSTANT and isinstance(
            data := attribute_of(op, "value"), ir.DenseElementsAttr
        ):
            if not data.is_splat:
                return weights(array_of(data), element)
        elif op.name == "util.global.load" and (array := self._loaded(op)) is not None:
            return weights(array, element)
        elif op.name in READERS:
            return READERS[op.name](value, self)
        elif op.name == "tensor.reshape":
            source = self.tensor(op.operands[0])
            return self._node_of(tensors.Reshape(self._symbols.declared(shape), element, source))
        elif op.name == "tensor.concat":
            return self._concatenated(op, shape, element)
        elif op.name == "tensor.insert_slice":
            return self._inserted(op, shape, element)
        tensor = replace(super()._compute(value), shape=self._symbols.declared(shape))
        if isinstance(tensor, tensors.Pad):
            low, inner = self._symbols.sizes(tensor.low), self.whole(op.operands[0])
            high = (sized(n - m - a) for a, n, m in zip(low, shape, inner.shape, strict=True))
            if any(isinstance(margin, int) and margin < 0 for margin in (*low, *high)):
                raise UnreadableError("a pad is negative")
            return padded(inner, shape, low, self.mapped((), tensor.value).at(()))
        return tensor if isinstance(tensor, tensors.Empty) else self._node_of(tensor)

    def _concatenated(self, op: ir.Operation, shape: Shape, element: str) -> Node:
        along, parts = op.attributes["dim"].value, list[Part]()
        offsets: list[Size] = [0] * len(shape)
        for node in map(self.whole, op.operands):
            parts.append(Part(node, tuple(offsets), (1,) * len(shape)))
            offsets[along] = sized(offsets[along] + node.shape[along])
        return Placed(shape, element, tuple(parts))

    def _inserted(self, op: ir.Operation, shape: Shape, element: str) -> Node:
        """Reads an insertion into a fill, which is how inputs are padded and dilated."""
        (source, whole), window = map(self.whole, list(op.operands)[:2]), read_window(op, self)
        if window.dropped:
            raise UnreadableError("a slice drops axes")
        if not isinstance(whole, Compute) or not isinstance(whole.body, Literal):
            raise UnreadableError("a slice is inserted into data")
        part = Part(source, self._symbols.sizes(window.offsets), window.strides)
        return Placed(shape, element, (part,), whole.body)

    def _node_of(self, tensor: tensors.Tensor) -> Node:
        node = pulled(tensor, self._symbols)
        is_gather = (
            isinstance(node, Compute) and isinstance(node.body, Element) and not node.is_view
        )
        if (
            is_gather
            and isinstance(tensor, tensors.Reshape)
            and isinstance(tensor.source, NodeTensor)
        ):
            return reshaped(tensor.source.node, self._symbols.sizes(tensor.shape))
        return node
