"""Reads the graph of tensors that leads to a function's stores."""

import math

import numpy as np
from iree.compiler import ir

from dispatch_ir.graph import (
    Attention,
    Constant,
    Empty,
    LinalgExt,
    Load,
    Pack,
    Pad,
    Reshape,
    Result,
    Root,
    Scalar,
    Shape,
    Size,
    Slice,
    Splat,
    Stage,
    Structured,
    Symbol,
    Tensor,
    TensorStore,
    Tiling,
    Unpack,
    Window,
    whole,
)
from dispatch_ir.mlir.bindings import read_view
from dispatch_ir.mlir.scalars import ScalarReader, read_number
from dispatch_ir.mlir.structured import (
    has_iteration_space,
    is_copy,
    normalized_attention,
    read_nest,
    read_padding,
)
from dispatch_ir.mlir.use_def import CONSTANT, LOAD, STORE, UseDefGraph, producer
from dispatch_ir.mlir.values import (
    UnreadableError,
    is_complex,
    is_dynamic,
    part_type,
    read_sizes,
    read_window,
    window_shape,
)


class GraphReader:
    """Turns the values of one function into nodes, so that one value is one node."""

    def __init__(self, use_def: UseDefGraph) -> None:
        self._use_def = use_def
        self._tensors: dict[ir.Value, Tensor] = {}
        self._nests: dict[ir.Operation, Structured | Attention | LinalgExt] = {}
        self._complex: dict[ir.Value, tuple[Tensor, ...]] = {}
        symbols = {value: Symbol(i, str(value.type)) for i, value in enumerate(use_def.scalars)}
        self._scalars = ScalarReader(use_def.function.regions[0].blocks[0], symbols, self)

    def scalar(self, value: ir.Value) -> Scalar:
        """Reads a scalar that is defined at the function's top level."""
        return self._scalars.read(value)

    def tensor(self, value: ir.Value) -> Tensor:
        """Reads a tensor and all that it is computed from."""
        if value not in self._tensors:
            if not _is_plain(value.type) or is_complex(value.type):
                raise UnreadableError(f"{value.type} is no plain tensor")
            self._tensors[value] = self._compute(value)
        return self._tensors[value]

    def parts(self, value: ir.Value) -> tuple[Tensor, ...]:
        """Reads an operand, or both parts of a complex one. A scalar is a ``Splat`` of rank 0."""
        if not isinstance(value.type, ir.ShapedType):
            return tuple(Splat((), part.element, part) for part in self._scalars.parts(value))
        if not (_is_plain(value.type) and is_complex(value.type)):
            return (self.tensor(value),)
        if value not in self._complex:
            self._complex[value] = self._compute(value), self._compute(value, 1)
        return self._complex[value]

    def stores(self, op: ir.Operation) -> list[TensorStore]:
        """Reads a store, or the copy between memrefs that stands for a load and a store."""
        if op.name == STORE:
            tensor, target, *_ = op.operands
            binding, window = self._binding(target), read_window(op, self)
            return [
                TensorStore(part, binding, _of_part(window, tensor, number))
                for number, part in enumerate(self.parts(tensor))
            ]
        if not is_copy(op) or is_complex(op.operands[0].type):
            raise UnreadableError(f"{op.name} writes to memory")
        (source, read), (target, written) = (read_view(view, self) for view in op.operands)
        element = str(source.type.element_type)
        load = Load(window_shape(read), element, self._binding(source), read)
        return [TensorStore(load, self._binding(target), written)]

    def root(self) -> Root | None:
        """Gives the node of the root op, once the stores are read. Fills and copies have none."""
        op = self._use_def.root
        if op is None or len(op.results) == 0:
            return None
        node = self._nests.get(op) or self._tensors.get(op.results[0])
        return node if isinstance(node, Root) else None

    def origins(self) -> dict[Tensor, ir.Value]:
        """Gives the value that each tensor was read from."""
        return {tensor: value for value, tensor in self._tensors.items()}

    def _binding(self, value: ir.Value) -> int:
        if value not in self._use_def.bindings:
            raise UnreadableError(f"a binding comes from {producer(value).name}")
        return self._use_def.bindings.index(value)

    def _compute(self, value: ir.Value, part: int = 0) -> Tensor:
        op, element = producer(value), part_type(value.type.element_type)
        if op.name == CONSTANT and not is_complex(value.type):
            return _constant(op.attributes["value"], tuple(value.type.shape), element)
        if op.name == "tensor.empty":
            return Empty(read_sizes(value.type.shape, op.operands, self), element)
        if op.name == LOAD:
            window = _of_part(read_window(op, self), value, part)
            return Load(window_shape(window), element, self._binding(op.operands[0]), window)
        if op.name == "linalg.fill":
            shape = self.parts(op.operands[1])[part].shape
            return Splat(shape, element, self._scalars.parts(op.operands[0])[part])
        if has_iteration_space(op):
            results = list(op.results)
            at = results.index(value)
            output = self.parts(op.operands[at - len(results)])[part]
            position = at + part + sum(is_complex(earlier.type) for earlier in results[:at])
            return Result(output.shape, element, self._nest(op), position)
        return self._rearrangement(op, part)

    def _nest(self, op: ir.Operation) -> Structured | Attention | LinalgExt:
        op = normalized_attention(op) or op
        if op not in self._nests:
            self._nests[op] = read_nest(op, self)
        return self._nests[op]

    def _rearrangement(self, op: ir.Operation, part: int) -> Tensor:
        """Reads an op that moves the elements of its first operand without computing."""
        match op.name:
            case "tensor.extract_slice":
                source, window = self.parts(op.operands[0])[part], read_window(op, self)
                return Slice(window_shape(window), source.element, source, window)
            case "tensor.expand_shape" | "tensor.collapse_shape" | "tensor.cast":
                source = self.parts(op.operands[0])[part]
                return Reshape(self._reshaped(op, source.shape), source.element, source)
            case "tensor.pad":
                return self._pad(op)
            case "tensor.insert_slice" if _is_pad(op):
                source, filled = map(self.tensor, list(op.operands)[:2])
                assert isinstance(filled, Splat)
                low = read_window(op, self).offsets
                return Pad(filled.shape, source.element, source, low, filled.value)
            case "iree_codegen.fusion_barrier":
                return self._stage(op.operands[0])
            case "linalg.pack":
                source, target = map(self.tensor, list(op.operands)[:2])
                tiling = _tiling(op, len(source.shape))
                padding = self.scalar(op.operands[2]) if len(op.operands) > 2 else None
                return Pack(target.shape, source.element, source, tiling, padding)
            case "linalg.unpack":
                source, target = map(self.tensor, list(op.operands)[:2])
                return Unpack(target.shape, source.element, source, _tiling(op, len(target.shape)))
        raise UnreadableError(f"{op.name} is not supported")

    def _stage(self, value: ir.Value) -> Stage:
        shape, parts = tuple(value.type.shape), list[tuple[Tensor, Window]]()
        while (op := producer(value)).name == "tensor.insert_slice" and not _is_pad(op):
            parts.insert(0, (self.tensor(op.operands[0]), read_window(op, self)))
            value = op.operands[1]
        if not isinstance(first := self.tensor(value), Empty):
            parts.insert(0, (first, whole(shape)))
        return Stage(shape, first.element, tuple(parts))

    def _reshaped(self, op: ir.Operation, source: Shape) -> Shape:
        if op.name == "tensor.expand_shape":
            return read_sizes(op.attributes["static_output_shape"], list(op.operands)[1:], self)
        if op.name == "tensor.cast":
            return self._shape(op.result, list(source))
        groups = (
            [source[axis.value] for axis in group] for group in op.attributes["reassociation"]
        )
        return self._shape(op.result, [_product(group) for group in groups])

    def _pad(self, op: ir.Operation) -> Pad:
        source = self.tensor(op.operands[0])
        dynamic = iter(list(op.operands)[1:])
        low, high = (
            read_sizes(op.attributes[f"static_{s}"], dynamic, self) for s in ("low", "high")
        )
        sizes = zip(source.shape, low, high, strict=True)
        shape = self._shape(op.result, [size if a == b == 0 else None for size, a, b in sizes])
        return Pad(shape, source.element, source, low, read_padding(op, self))

    def _shape(self, value: ir.Value, inferred: list[Size | None]) -> Shape:
        """Takes each size from the value's type, else from ``inferred``, else from its store."""
        if value.type.has_static_shape:
            return tuple(value.type.shape)
        stores = [op for op in self._use_def.stores if op.operands[0] == value]
        shape: list[Size] = []
        for axis, static in enumerate(value.type.shape):
            size = inferred[axis] if is_dynamic(static) else static
            if size is None:
                if not stores:
                    raise UnreadableError(f"{producer(value).name} computes a dynamic size")
                size = window_shape(read_window(stores[0], self))[axis]
            shape.append(size)
        return tuple(shape)


def _is_pad(insertion: ir.Operation) -> bool:
    source, goal, *dynamic = insertion.operands
    is_dense = set(insertion.attributes["static_strides"]) == {1} and not dynamic
    return is_dense and source.type.rank == goal.type.rank and producer(goal).name == "linalg.fill"


def _is_plain(kind: ir.Type) -> bool:
    return isinstance(kind, ir.RankedTensorType) and kind.encoding is None


def _of_part(window: Window, value: ir.Value, part: int) -> Window:
    """Narrows the window of a complex tensor to one part."""
    if not is_complex(value.type):
        return window
    dropped = (*window.dropped, len(window.sizes))
    return Window((*window.offsets, part), (*window.sizes, 1), (*window.strides, 1), dropped)


def _product(sizes: list[Size]) -> Size | None:
    static = math.prod(size for size in sizes if isinstance(size, int))
    symbols = [size for size in sizes if isinstance(size, Symbol)]
    if not symbols:
        return static
    return symbols[0] if static == 1 and len(symbols) == 1 else None


def _tiling(op: ir.Operation, rank: int) -> Tiling:
    tiles = tuple(op.attributes["static_inner_tiles"])
    if any(map(is_dynamic, tiles)):
        raise UnreadableError(f"{op.name} has a dynamic tile size")
    order = tuple(op.attributes["outer_dims_perm"]) if "outer_dims_perm" in op.attributes else ()
    return Tiling(tuple(op.attributes["inner_dims_pos"]), tiles, order or tuple(range(rank)))


def _constant(attribute: ir.Attribute, shape: Shape, element: str) -> Tensor:
    if not isinstance(attribute, ir.DenseElementsAttr):
        raise UnreadableError("a constant is not stored densely")
    if attribute.is_splat:
        return Splat(shape, element, read_number(attribute.get_splat_value()))
    try:
        values = np.array(memoryview(attribute)).ravel().tolist()
    except (BufferError, TypeError, ValueError) as error:
        raise UnreadableError(f"the bindings cannot read a constant of {element}") from error
    return Constant(shape, element, tuple(int(v) if isinstance(v, bool) else v for v in values))
