"""Small questions about the ops around a value."""

from typing import TypeAlias

from iree.compiler import ir
from iree.compiler.dialects import arith, tensor

from dispatch_ir.graph import Scalar, Tensor
from dispatch_ir.mlir.scalars import read_number
from dispatch_ir.mlir.use_def import CONSTANT, producer
from dispatch_ir.mlir.values import UnreadableError, is_dynamic

Size: TypeAlias = int | ir.Value


def defined_by(value: ir.Value, *names: str) -> ir.Operation | None:
    """Gives the op that has a value as its result, if it has one of some names."""
    is_result = not isinstance(value.owner, ir.Block)
    return producer(value) if is_result and producer(value).name in names else None


def folded(value: ir.Value) -> Size:
    """Gives the number of an integer that is constant."""
    op = defined_by(value, CONSTANT)
    return int(op.attributes["value"].value) if op else value


def sizes_of(value: ir.Value) -> list[Size]:
    """Gives a tensor's shape, and asks for its dynamic sizes at the insertion point."""
    return [
        tensor.dim(value, arith.constant(ir.IndexType.get(), axis)) if is_dynamic(size) else size
        for axis, size in enumerate(value.type.shape)
    ]


def corner(value: ir.Value, sizes: list[Size], last: int | None = None) -> ir.Value:
    """Takes the box of some sizes at a tensor's origin. ``last`` picks on one more axis."""
    static = [size if isinstance(size, int) else ir.ShapedType.get_dynamic_size() for size in sizes]
    kind = ir.RankedTensorType.get(static, value.type.element_type)
    offsets, box = [0] * len(sizes), static
    if last is not None:
        offsets, box = [*offsets, last], [*static, 1]
    dynamic = [size for size in sizes if not isinstance(size, int)]
    return tensor.ExtractSliceOp(kind, value, [], dynamic, [], offsets, box, [1] * len(box)).result


class Constants:
    """Reads the constants that a region captures, and nothing else."""

    def scalar(self, value: ir.Value) -> Scalar:
        if op := defined_by(value, CONSTANT):
            return read_number(op.attributes["value"])
        raise UnreadableError("a region captures a variable")

    def tensor(self, value: ir.Value) -> Tensor:
        raise UnreadableError("a region captures a tensor")
