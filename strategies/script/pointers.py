"""Describes memory at one of LLVM's pointers as a memref."""

from iree.compiler import ir
from iree.compiler.dialects import arith

_DESCRIPTOR = "!llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)>"


def pointer_type() -> ir.Type:
    return ir.Type.parse("!llvm.ptr")


def memref_at(pointer: ir.Value, size: ir.Value, kind: ir.MemRefType) -> ir.Value:
    """Gives a dense memref of one dimension. ``size`` is an ``i64``."""
    offset, stride = (arith.constant(size.type, each) for each in (0, 1))
    fields = {(0,): pointer, (1,): pointer, (2,): offset, (3, 0): size, (4, 0): stride}
    descriptor = ir.Operation.create("llvm.mlir.poison", [ir.Type.parse(_DESCRIPTOR)]).result
    for at, value in fields.items():
        position = {"position": ir.DenseI64ArrayAttr.get(at)}
        descriptor = ir.Operation.create(
            "llvm.insertvalue", [descriptor.type], [descriptor, value], position
        ).result
    return ir.Operation.create("builtin.unrealized_conversion_cast", [kind], [descriptor]).result
