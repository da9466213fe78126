"""What the parts of the reader share: each other's entry points, and sizes."""

from collections.abc import Iterable
from typing import Protocol

from iree.compiler import ir

from dispatch_ir.graph import Number, Scalar, Shape, Size, Symbol, Tensor, Window


class UnreadableError(Exception):
    """The function holds something that the vocabulary cannot express."""


class Values(Protocol):
    """Reads the top-level values of one function, each only once."""

    def tensor(self, value: ir.Value) -> Tensor:
        """Reads a tensor."""

    def scalar(self, value: ir.Value) -> Scalar:
        """Reads a scalar."""


class ComplexValues(Values, Protocol):
    def parts(self, value: ir.Value) -> tuple[Tensor, ...]:
        """Reads a real tensor, or the real and the imaginary part of a complex one."""


def part_type(element: ir.Type) -> str:
    """Gives the type of both parts of a complex number, or any other type itself."""
    return str(element.element_type if isinstance(element, ir.ComplexType) else element)


def is_complex(kind: ir.Type) -> bool:
    """Tells whether a scalar is complex, or the elements of a tensor are."""
    return isinstance(
        kind.element_type if isinstance(kind, ir.ShapedType) else kind, ir.ComplexType
    )


def read_size(value: ir.Value, values: Values) -> Size:
    """Reads an index that is a constant or comes from the prologue."""
    match values.scalar(value):
        case Symbol() as symbol:
            return symbol
        case Number(value=number):
            return int(number)
    raise UnreadableError("a size is computed inside the dispatch")


def read_sizes(static: Iterable[int], dynamic: Iterable[ir.Value], values: Values) -> Shape:
    """Fills the gaps in a list of static sizes with the next of the dynamic ones."""
    rest = iter(dynamic)
    return tuple(read_size(next(rest), values) if is_dynamic(size) else size for size in static)


def read_window(op: ir.Operation, values: Values) -> Window:
    """Reads the offsets, sizes and strides that end an op's operands."""
    offsets, sizes, strides = (
        list(op.attributes[f"static_{name}"]) for name in ("offsets", "sizes", "strides")
    )
    if any(map(is_dynamic, strides)):
        raise UnreadableError(f"{op.name} has a dynamic stride")
    operands = list(op.operands)
    dynamic = iter(operands[len(operands) - sum(map(is_dynamic, offsets + sizes)) :])
    return Window(
        read_sizes(offsets, dynamic, values),
        read_sizes(sizes, dynamic, values),
        tuple(strides),
        _dropped_axes(sizes, op),
    )


def window_shape(window: Window) -> Shape:
    """Gives the shape of the box itself."""
    return tuple(size for axis, size in enumerate(window.sizes) if axis not in window.dropped)


def is_dynamic(size: int) -> bool:
    """Tells MLIR's mark for a dynamic size from a real one."""
    return bool(ir.ShapedType.is_dynamic_size(size))


def _dropped_axes(sizes: list[int], op: ir.Operation) -> tuple[int, ...]:
    box = op.results[0] if len(op.results) and "insert" not in op.name else op.operands[0]
    kept = list(box.type.shape)
    dropped = []
    for axis, size in enumerate(sizes):
        if kept and (size != 1 or kept[0] == 1 or len(kept) == len(sizes) - axis):
            kept.pop(0)
        else:
            dropped.append(axis)
    return tuple(dropped)
