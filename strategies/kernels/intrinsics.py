"""Calls to the widening multiply-add instructions, which LLVM does not reliably find by itself."""

from iree.compiler import ir

from search_spaces.nests.dots import Instruction
from strategies.kernels.builder import Builder, Code
from strategies.kernels.shuffles import broadcast, extract, shuffle

_NARROWEST = 4
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def multiply_add(
    b: Builder, instruction: Instruction, so_far: Code, left: Code, right: Code
) -> Code:
    """Adds the products of each group to a vector of ``i32``."""
    width = so_far.width
    if width < _NARROWEST:
        total = _repeated(b, so_far if width else broadcast(b, so_far, 1), _NARROWEST)
        left, right = (_repeated(b, each, _NARROWEST * instruction.group) for each in (left, right))
        total = multiply_add(b, instruction, total, left, right)
        return shuffle(b, total, total, range(width)) if width else extract(b, total, 0)
    if instruction.name == "pmaddwd":
        products = _call(b, f"llvm.x86.{_PMADDWD[width]}", [left, right], width)
        return b.op("arith.addi", [so_far, products], "i32", width)
    if instruction.name == "vpdpbusd":
        return _call(b, f"llvm.x86.avx512.vpdpbusd.{32 * width}", [so_far, left, right], width)
    return _call(
        b, f"llvm.aarch64.neon.sdot.v{width}i32.v{4 * width}i8", [so_far, left, right], width
    )


def _repeated(b: Builder, vector: Code, width: int) -> Code:
    return shuffle(b, vector, vector, [at % vector.width for at in range(width)])


def _call(b: Builder, name: str, operands: list[Code], width: int) -> Code:
    attributes = {
        "intrin": ir.StringAttr.get(name),
        "op_bundle_sizes": ir.DenseI32ArrayAttr.get([]),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(operands), 0]),
    }
    return b.op("llvm.call_intrinsic", operands, "i32", width, attributes)
