"""Builds the program of one op that its family, sizes and types describe in full."""

from iree.compiler import ir
from iree.compiler.dialects import arith, func, linalg, tensor

from dispatch_ir.elements import is_float
from dispatch_ir.families.canonical import OPERANDS, operand_shape, operand_types
from dispatch_ir.families.summary import Family, Summary
from tuner.errors import InputError

_STEPS = {"strides": [1, 1], "dilations": [1, 1]}
_BUILDERS = {
    Family.MATMUL: (linalg.matmul, {}),
    Family.BATCH_MATMUL: (linalg.batch_matmul, {}),
    Family.CONV: (linalg.conv_2d_nhwc_hwcf, _STEPS),
    Family.DEPTHWISE: (linalg.depthwise_conv_2d_nhwc_hwc, _STEPS),
}


def plain_program(summary: Summary) -> str:
    """Gives a ``@main`` that takes row-major or channels-last inputs, and sums from zero.

    Raises:
        InputError: For a family whose ops differ in more than their shape, or unusable types.
    """
    if summary.family not in _BUILDERS:
        raise InputError(
            f"a shape does not say what this {summary.family} computes, and a spec must match "
            "that: query the program's file instead"
        )
    build, attributes = _BUILDERS[summary.family]
    elements = operand_types(summary)
    shapes = [operand_shape(axes, summary.named_sizes) for axes in OPERANDS[summary.family]]

    def main(left: ir.Value, right: ir.Value) -> ir.Value:
        element = ir.Type.parse(elements[-1])
        zero = arith.constant(element, 0.0 if is_float(elements[-1]) else 0)
        zeros = linalg.fill(zero, outs=[tensor.empty(list(shapes[-1]), element)])
        return build(left, right, outs=[zeros], **attributes)

    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        try:
            types = map(ir.RankedTensorType.get, shapes[:-1], map(ir.Type.parse, elements))
            with ir.InsertionPoint(module.body):
                func.FuncOp.from_py_func(*types)(main)
            module.operation.verify()
        except (ir.MLIRError, TypeError, ValueError):
            raise InputError(
                f"MLIR has no {summary.description}: check its sizes and types"
            ) from None
        return str(module)
