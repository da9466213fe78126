"""Reads subspans, and the views of them in a dispatch that only copies."""

from typing import Literal, cast

from iree.compiler import ir

from dispatch_ir.graph import Binding, Shape, Window
from dispatch_ir.mlir.use_def import SUBSPAN, UseDefGraph, dynamic_sizes, producer
from dispatch_ir.mlir.values import (
    UnreadableError,
    Values,
    is_complex,
    part_type,
    read_sizes,
    read_window,
)

_Access = Literal["readonly", "writeonly", "readwrite"]
_TRANSPARENT = ("memref.assume_alignment", "memref.cast")


def read_bindings(use_def: UseDefGraph, values: Values) -> tuple[Binding, ...]:
    """Describes each binding of a function."""
    if any(str(bound_type(each).element_type) == "i1" for each in use_def.bindings):
        raise UnreadableError("a binding packs booleans into bits")  # Others are bytes by now.
    return tuple(
        Binding(
            _shape(binding, values) + (2,) * is_complex(bound_type(binding)),
            part_type(bound_type(binding).element_type),
            _access(binding, use_def, values),
        )
        for binding in use_def.bindings
    )


def bound_type(binding: ir.Value) -> ir.ShapedType:
    """Gives the tensor or memref type of a binding's contents."""
    if isinstance(binding.type, ir.MemRefType):
        return binding.type
    bound = ir.Type.parse(_parameters(binding)[1], binding.context)
    if not isinstance(bound, ir.RankedTensorType):
        raise UnreadableError(f"a binding holds {bound}, which is no tensor")
    return bound


def read_view(view: ir.Value, values: Values) -> tuple[ir.Value, Window]:
    """Follows a memref back to its subspan, and gives the part of it that the memref covers."""
    op = producer(view)
    if op.name == SUBSPAN:
        return view, _whole(_shape(view, values))
    if op.name in _TRANSPARENT:
        return read_view(op.operands[0], values)
    if op.name == "memref.subview":
        binding, outer = read_view(op.operands[0], values)
        if outer == _whole(_shape(binding, values)):
            return binding, read_window(op, values)
    raise UnreadableError(f"a binding is viewed through {op.name}")


def _shape(binding: ir.Value, values: Values) -> Shape:
    return read_sizes(bound_type(binding).shape, dynamic_sizes(binding), values)


def _whole(shape: Shape) -> Window:
    return Window((0,) * len(shape), shape, (1,) * len(shape))


def _parameters(binding: ir.Value) -> tuple[str, str]:
    """Splits ``dispatch.tensor<access:type>``, for which the bindings have no accessors."""
    access, _, bound = str(binding.type).partition("<")[2].removesuffix(">").partition(":")
    return access, bound


def _access(binding: ir.Value, use_def: UseDefGraph, values: Values) -> _Access:
    """A memref's type does not tell its access, so that is taken from its uses."""
    if not isinstance(binding.type, ir.MemRefType):
        return cast(_Access, _parameters(binding)[0])
    reads = [read_view(op.operands[0], values)[0] for op in use_def.stores]
    writes = [read_view(op.operands[-1], values) for op in use_def.stores]
    windows = [window for target, window in writes if target == binding]
    if not windows:
        return "readonly"
    overwritten = _whole(_shape(binding, values)) in windows and binding not in reads
    return "writeonly" if overwritten else "readwrite"
