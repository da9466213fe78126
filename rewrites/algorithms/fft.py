"""Computes a real FFT in a few passes of a large radix, in place of one pass for each bit.

After a pass, ``state[k, n]`` is term ``k`` of the transform of the samples ``n``, ``n + M`` and so
on, where ``n < M``, times its twiddle factor. Early passes have ``n`` in their lanes and the last
has ``k``, so no pass reverses bits.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import tensor

from dispatch_ir.elements import ceil_div
from dispatch_ir.loop_nest.expression import Expr
from dispatch_ir.loop_nest.index import Index
from dispatch_ir.loop_nest.linalg_ext import complex_product
from dispatch_ir.mlir.use_def import CONSTANT, producer, yielded
from dispatch_ir.sample import Array
from rewrites.algorithms.codelets import dft
from rewrites.algorithms.matching import corner, defined_by
from rewrites.graph import Compute, Graph, Node, Part, Placed, Source, Weights, axes, reshaped
from rewrites.reading import Use

_STAGE = "iree_linalg_ext.fft"
_MOST_BITS = 5
"""Of a pass's radix."""

Write = Callable[[Graph, Sequence[Use]], None]


def fft(last: ir.Operation, write: Write) -> bool:
    """``last`` is the stage that ends a transform whose users each take its first few terms."""
    kind = last.results[0].type
    slices = [[use.owner.operation for use in result.uses] for result in last.results]
    users = [user for own in slices for user in own]
    if not kind.has_static_shape or str(kind.element_type) != "f32" or 0 in kind.shape:
        return False
    *batch, length = kind.shape
    if not users or not all(map(_is_start, users)) or (samples := _samples(last, length)) is None:
        return False
    count = max(user.result.type.shape[-1] for user in users)
    source = reshaped(Source(tuple(kind.shape), "f32", samples), (math.prod(batch), length))
    with ir.InsertionPoint(last):
        pairs = tensor.empty([*batch, count, 2], kind.element_type)
        parts = [corner(pairs, [*batch, count], part) for part in (0, 1)]
        numbers = ir.RankedTensorType.get([*batch, count], ir.ComplexType.get(kind.element_type))
        segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 0, 0])}
        whole = ir.Operation.create("iree_tensor_ext.bitcast", [numbers], [pairs], segments)
    for old, new in zip(last.results, parts, strict=True):
        old.replace_all_uses_with(new)
    for joiner in _joiners(slices, numbers):
        joiner.result.replace_all_uses_with(whole.result)
    spectrum = reshaped(_transform(source, count), (*batch, count, 2))
    uses = [Use(op, op, 0) for op in (*map(producer, parts), whole)]
    write(Graph((spectrum,) * len(uses)), uses)
    return True


def _is_start(user: ir.Operation) -> bool:
    """Tells whether an op takes the first few elements of each row."""
    if user.name != "tensor.extract_slice" or len(user.operands) > 1:
        return False
    is_whole = user.result.type.shape[:-1] == user.operands[0].type.shape[:-1]
    steps = set(user.attributes["static_strides"])
    return is_whole and steps == {1} and not any(user.attributes["static_offsets"])


def _joiners(slices: Sequence[Sequence[ir.Operation]], numbers: ir.Type) -> list[ir.Operation]:
    """Finds the ops that do nothing but make complex numbers of both parts."""
    identity, found = ir.AffineMap.get_identity(numbers.rank), []
    for op in (use.owner.operation for real in slices[0] for use in real.result.uses):
        if op.name == "linalg.generic" and [each.type for each in op.results] == [numbers]:
            made = defined_by(yielded(op)[0], "complex.create")
            is_plain = all(each.value == identity for each in op.attributes["indexing_maps"])
            sides = [defined_by(each, "tensor.extract_slice") for each in list(op.operands)[:-1]]
            is_paired = len(sides) == 2 and all(map(operator.contains, slices, sides))
            arguments = list(op.regions[0].blocks[0].arguments)[:2]
            if made and is_plain and is_paired and list(made.operands) == arguments:
                found.append(op)
    return found


def _samples(last: ir.Operation, length: int) -> ir.Value | None:
    """Follows all stages back to the gather that reverses bits, and gives what that reads."""
    op, stages = last, length.bit_length() - 1
    for stage in range(stages, 0, -1):
        if op.name != _STAGE or len(op.operands) != 5:
            return None
        turns = np.exp(-2j * np.pi * np.arange(1 << (stage - 1)) / (1 << stage))
        if not (_equals(op.operands[1], turns.real) and _equals(op.operands[2], turns.imag)):
            return None
        parts, op = list(op.operands)[3:], producer(op.operands[3])
        if parts != list(op.results):
            return None
    order = np.arange(length).reshape([2] * stages).T.ravel()
    if op.name != "linalg.generic" or len(op.operands) != 3 or not _equals(op.operands[0], order):
        return None
    real, imaginary = yielded(op)
    lookup, zero = defined_by(real, "tensor.extract"), defined_by(imaginary, CONSTANT)
    if not lookup or not zero or zero.attributes["value"].value:
        return None
    samples, *rows, column = lookup.operands
    loops = [
        row and row.attributes["dim"].value for row in (defined_by(x, "linalg.index") for x in rows)
    ]
    cast = defined_by(column, "arith.index_cast")
    is_reversed = cast and cast.operands[0] == op.regions[0].blocks[0].arguments[0]
    is_alike = samples.type == last.results[0].type and loops == list(range(len(rows)))
    return samples if is_reversed and is_alike else None


def _equals(value: ir.Value, wanted: Array) -> bool:
    op = defined_by(value, CONSTANT)
    data = op and op.attributes["value"]
    if not isinstance(data, ir.DenseElementsAttr) or value.type.shape != list(wanted.shape):
        return False
    found = data.get_splat_value().value if data.is_splat else np.asarray(memoryview(data))
    return bool(np.allclose(found, wanted, rtol=0, atol=1e-6))


def _transform(samples: Node, count: int) -> Node:
    """Gives the first terms for each row, with the real and the imaginary part side by side."""
    rows, length = samples.shape
    bits = length.bit_length() - 1
    passes = ceil_div(bits, _MOST_BITS)
    *early, last = (1 << (bits + number) // passes for number in range(passes))
    state, done = reshaped(samples, (rows, 1, 1, length)), 1
    for radix, following in itertools.pairwise((*early, last)):
        shape = (rows, 1, 1, done, length // (done * radix))
        row, _, _, term, start = axes(shape)
        table, parts = _twiddles(radix, done, following, shape[-1]), []
        for block, pair in enumerate(_pass(state, radix, row, term, start)):
            twiddle = [table.at((part, block, term, start)) for part in (0, 1)]
            turned = complex_product(twiddle, pair) if block or done > 1 else pair
            parts += [
                Part(Compute(shape, "f32", body), (0, part, block, 0, 0), (1,) * 5)
                for part, body in enumerate(turned)
            ]
        done *= radix
        placed = Placed((rows, 2, radix, *shape[3:]), "f32", tuple(parts))
        state = reshaped(placed, (rows, 2, done, length // done))
    blocks = []
    whole, rest = divmod(count, done)
    for width, numbers in (done, range(whole)), (rest, range(whole, whole + bool(rest))):
        pairs = _pass(state, last, *axes((rows, width, 1))) if numbers else []
        blocks += [
            Part(Compute((rows, width, 1), "f32", body), (0, block * done, part), (1,) * 3)
            for block in numbers
            for part, body in enumerate(pairs[block])
        ]
    return Placed((rows, count, 2), "f32", tuple(blocks))


def _pass(state: Node, radix: int, row: Index, term: Index, start: Index) -> list[Sequence[Expr]]:
    """Gives, for each block ``q``, both parts of term ``term + q * done`` of the next state."""
    rows, parts, done, step = state.shape
    source = reshaped(state, (rows, parts, done, radix, step // radix))
    return dft(
        [[source.at((row, p, term, at, start)) for p in range(parts)] for at in range(radix)]
    )


def _twiddles(radix: int, done: int, following: int, starts: int) -> Node:
    """Gives the factors that the following pass needs on each result of this one."""
    terms, inputs = np.arange(radix * done), np.arange(starts) // (starts // following)
    turns = np.exp(-2j * np.pi * np.outer(terms, inputs) / (radix * done * following))
    shape = (2, radix, done, starts)
    return Weights(
        shape, "f32", np.stack([turns.real, turns.imag]).astype(np.float32).reshape(shape)
    )
