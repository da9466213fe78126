"""Calls to the widening multiply-add instructions, which LLVM does not reliably find by itself."""

from iree.compiler import ir

from dispatch_ir.isa import PLAIN, SMALL_BYTES, Instruction, dot_of
from dispatch_ir.target import Target
from strategies.emit.builder import Builder, SsaValue
from strategies.emit.shuffles import bitcast, broadcast, concatenate, extract, shuffle


def multiply_add(
    b: Builder,
    instruction: Instruction,
    target: Target,
    so_far: SsaValue,
    left: SsaValue,
    right: SsaValue,
) -> SsaValue:
    """Adds the products of each group to a vector of sums, at the widths that the target has."""
    width, intrinsics = so_far.width, instruction.intrinsics_on(target)
    if width < (narrowest := min(intrinsics)):
        total = _repeated(b, so_far if width else broadcast(b, so_far, 1), narrowest)
        left, right = (_repeated(b, each, narrowest * instruction.group) for each in (left, right))
        total = multiply_add(b, instruction, target, total, left, right)
        return shuffle(b, total, total, range(width)) if width else extract(b, total, 0)
    if width not in intrinsics:
        halves = zip(*(_halves(b, each) for each in (so_far, left, right)), strict=True)
        return concatenate(b, [multiply_add(b, instruction, target, *half) for half in halves])
    if intrinsics[width] == PLAIN:
        wide = [b.op("arith.extsi", [factor], "i32", width) for factor in (left, right)]
        return b.op("arith.addi", [so_far, b.op("arith.muli", wide, "i32", width)], "i32", width)
    if instruction is SMALL_BYTES and (of_pairs := dot_of("i16", target)):
        ones = b.constant("i16", [1] * 2 * width)
        pairs = _call(b, intrinsics[width], [left, right], ones)
        return multiply_add(b, of_pairs, target, so_far, pairs, ones)
    if instruction.accumulates:
        return _call(b, intrinsics[width], [so_far, left, right], so_far)
    products = _call(b, intrinsics[width], [left, right], so_far)
    return b.op("arith.addi", [so_far, products], "i32", width)


def nibbles_as_words(b: Builder, nibbles: SsaValue, *, is_signed: bool) -> SsaValue:
    """Widens ``i4`` to ``i32``: each lane takes its whole word, and shifts the rest away."""
    width, words = nibbles.width, bitcast(b, nibbles, "i32")
    spread = shuffle(b, words, words, [at // 8 for at in range(width)])
    ups = b.constant("i32", [28 - at % 8 * 4 for at in range(width)])
    top = b.op("arith.shli", [spread, ups], "i32", width)
    down = "arith.shrsi" if is_signed else "arith.shrui"
    return b.op(down, [top, b.constant("i32", [28] * width)], "i32", width)


def _halves(b: Builder, vector: SsaValue) -> list[SsaValue]:
    half = vector.width // 2
    return [shuffle(b, vector, vector, range(start, start + half)) for start in (0, half)]


def _repeated(b: Builder, vector: SsaValue, width: int) -> SsaValue:
    return shuffle(b, vector, vector, [at % vector.width for at in range(width)])


def _call(b: Builder, name: str, operands: list[SsaValue], like: SsaValue) -> SsaValue:
    attributes = {
        "intrin": ir.StringAttr.get(name),
        "op_bundle_sizes": ir.DenseI32ArrayAttr.get([]),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(operands), 0]),
    }
    return b.op("llvm.call_intrinsic", operands, like.element, like.width, attributes)
