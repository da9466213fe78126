"""Builds a program of many dispatches, which no example provides."""

from itertools import pairwise

from iree.compiler import ir
from iree.compiler.dialects import arith, func, linalg, tensor

from benchmarks.catalog import FUNCTION
from tuner.frontend.modules import new_module

_ROWS = 8


def layers(count: int) -> str:
    """Gives a chain of small matmuls, each with another factor and, up to 646, another shape."""
    widths = [27 + n // 2 % 17 if n % 2 else 8 + n // 2 % 19 for n in range(count + 1)]
    with new_module() as module:
        f32 = ir.F32Type.get()

        def splat(like: ir.Value, value: float) -> ir.Value:
            values = ir.DenseElementsAttr.get_splat(like.type, ir.FloatAttr.get(f32, value))
            return arith.constant(like.type, values)

        def chain(state: ir.Value, *weights: ir.Value) -> ir.Value:
            for layer, (matrix, width) in enumerate(zip(weights, widths[1:], strict=True)):
                empty = tensor.empty([_ROWS, width], f32)
                zeros = linalg.fill(arith.constant(f32, 0.0), outs=[empty])
                product = linalg.matmul(state, matrix, outs=[zeros])
                scaled = arith.mulf(product, splat(product, (1 + layer / count) / 32))
                state = arith.addf(scaled, splat(product, 1.0))
            return state

        types = [ir.RankedTensorType.get(each, f32) for each in pairwise([_ROWS, *widths])]
        func.FuncOp.from_py_func(*types, name=FUNCTION)(chain)
        return str(module)
