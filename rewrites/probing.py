"""Runs the size arithmetic of a function for many sizes of its arguments at once."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import linalg

from dispatch_ir.graph import Scalar, Symbol, Tensor
from dispatch_ir.loop_nest.expression import walk
from dispatch_ir.loop_nest.nest import symbol
from dispatch_ir.loop_nest.pulling import scalar_expression
from dispatch_ir.mlir.scalars import ScalarReader
from dispatch_ir.mlir.use_def import is_scalar, is_structured, producer
from dispatch_ir.mlir.values import UnreadableError, is_dynamic, read_window
from dispatch_ir.problem import RefusedError
from dispatch_ir.sample import Array
from rewrites.evaluation import Evaluator, is_known

Axis = tuple[int, int]
"""The position of an argument, and of one of its axes."""

_SAME_SHAPE = ("tensor.cast", "hal.tensor.barrier", "util.optimization_barrier")
_SIZED_BY_OPERANDS = ("tensor.empty", "hal.tensor.import", "tensor.splat")


def queried_axis(op: ir.Operation) -> Axis | None:
    """Gives the axis of an argument whose size an op asks for."""
    if op.name == "hal.buffer_view.dim" and isinstance(op.operands[0].owner, ir.Block):
        return ir.BlockArgument(op.operands[0]).arg_number, op.attributes["index"].value
    return None


class Probes:
    """What follows from the sizes of the arguments alone. Each array has one entry for each probe.

    Attributes:
        shapes: Those of the tensors whose type is dynamic.
        offsets: Where the parts of concatenations start.
        valid: Whether the function accepts the probe's sizes.
    """

    def __init__(self, block: ir.Block, sizes: Mapping[Axis, Array]) -> None:
        self.valid = np.ones(len(next(iter(sizes.values()))), bool)
        self.scalars: dict[ir.Value, Array] = {}
        self.shapes: dict[ir.Value, list[Array]] = {}
        self.offsets: list[Array] = []
        self._asked: list[Array] = []
        for op in (each.operation for each in block):
            try:
                if axis := queried_axis(op):
                    self.scalars[op.result] = sizes[axis]
                else:
                    self._step(op)
            except (KeyError, UnreadableError, RefusedError):
                continue

    def scalar(self, value: ir.Value) -> Scalar:
        """Shows the readers of ``dispatch_ir`` a known value as a symbol."""
        self._asked.append(self.scalars[value])
        return Symbol(len(self._asked) - 1, str(value.type))

    def tensor(self, value: ir.Value) -> Tensor:
        raise UnreadableError("it depends on data")

    def _step(self, op: ir.Operation) -> None:
        operands, results = list(op.operands), list(op.results)
        if op.name == "cf.assert":
            self.valid &= self.scalars[operands[0]].astype(bool)
        elif op.name == "tensor.dim":
            self.scalars[op.result] = self._shape(operands[0])[self.scalars[operands[1]][0]]
        elif len(results) == 1 and is_scalar(results[0]):
            self.scalars[results[0]] = self._computed(op)
        elif any(map(_is_dynamic_tensor, (*operands, *results))):
            for result, shape in zip(results, self._shapes(op, operands), strict=False):
                if _is_dynamic_tensor(result):
                    self.shapes[result] = [self._each(size) for size in shape]

    def _computed(self, op: ir.Operation) -> Array:
        given = [value for value in op.operands if is_scalar(value)]
        symbols = {value: Symbol(at, str(value.type)) for at, value in enumerate(given)}
        expr = scalar_expression(ScalarReader(op.block, symbols, self).read(op.result))
        if not all(map(is_known, walk([expr]))):
            raise UnreadableError(f"{op.name} cannot be computed")
        known = {symbol(s.position, s.element): self.scalars[v] for v, s in symbols.items()}
        return self._each(Evaluator().value(expr, known, 1))

    def _each(self, value: Any) -> Array:
        value = self._asked[value.position] if isinstance(value, Symbol) else value
        return np.broadcast_to(value, self.valid.shape)

    def _shape(self, value: ir.Value) -> list[Array]:
        if _is_dynamic_tensor(value):
            return self.shapes[value]
        return list(map(self._each, value.type.shape)) if _is_tensor(value) else []

    def _sizes(self, static: Iterable[int], dynamic: Iterable[ir.Value]) -> list[Any]:
        rest = (self.scalars[value] for value in dynamic if isinstance(value.type, ir.IndexType))
        return [next(rest) if is_dynamic(size) else size for size in static]

    def _shapes(self, op: ir.Operation, operands: Sequence[ir.Value]) -> list[list[Any]]:
        if op.name in _SIZED_BY_OPERANDS:
            return [self._sizes(op.result.type.shape, operands[op.name == "tensor.splat" :])]
        if op.name in _SAME_SHAPE:
            return list(map(self._shape, operands[: len(op.results)]))
        if is_structured(op):
            self._require_equal_loops(op)
        outputs = operands[len(operands) - len(op.results) :]
        if op.name.startswith(("linalg.", "iree_linalg_ext.")):
            is_tied = [each.type for each in outputs] == [each.type for each in op.results]
            return list(map(self._shape, outputs)) if is_tied else []
        return [self._rearranged(op, operands)] if op.name.startswith("tensor.") else []

    def _rearranged(self, op: ir.Operation, operands: Sequence[ir.Value]) -> list[Any]:
        source = self._shape(operands[0])
        match op.name.removeprefix("tensor."):
            case "extract_slice":
                window = read_window(op, self)
                boxes = zip(window.offsets, window.sizes, window.strides, source, strict=True)
                for offset, size, stride, limit in boxes:
                    self.valid &= self._each(offset) + (self._each(size) - 1) * stride < limit
                return [n for axis, n in enumerate(window.sizes) if axis not in window.dropped]
            case "insert_slice":
                return self._shape(operands[1])
            case "collapse_shape":
                groups = op.attributes["reassociation"]
                return [math.prod(source[axis.value] for axis in group) for group in groups]
            case "expand_shape":
                shape = self._sizes(op.attributes["static_output_shape"], operands[1:])
            case "reshape" if producer(operands[1]).name == "tensor.from_elements":
                shape = [self.scalars[size] for size in producer(operands[1]).operands]
            case "pad":
                margins = [*op.attributes["static_low"], *op.attributes["static_high"]]
                sizes = self._sizes(margins, operands[1:])
                return [size + sum(sizes[at :: len(source)]) for at, size in enumerate(source)]
            case "concat":
                return self._concatenated(op.attributes["dim"].value, operands)
            case _:
                raise UnreadableError(f"{op.name} is not supported")
        self.valid &= math.prod(shape) == math.prod(source)
        return shape

    def _concatenated(self, along: int, operands: Sequence[ir.Value]) -> list[Array]:
        shape, *others = (list(self._shape(value)) for value in operands)
        for other in others:
            self.offsets.append(shape[along])
            shape[along] = other[along] = shape[along] + other[along]
            self.valid &= (np.array(shape) == np.array(other)).all(axis=0)
        return shape

    def _require_equal_loops(self, op: ir.Operation) -> None:
        extents: dict[int, Array] = {}
        for value, subscripts in zip(op.operands, linalg.get_indexing_maps(op), strict=True):
            for size, at in zip(self._shape(value), subscripts.value.results, strict=True):
                if isinstance(at, ir.AffineDimExpr):
                    self.valid &= extents.setdefault(at.position, size) == size


def _is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def _is_dynamic_tensor(value: ir.Value) -> bool:
    return _is_tensor(value) and not value.type.has_static_shape
