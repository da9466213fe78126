"""Products of matrices and of tensors, and determinants."""

import math
from collections import Counter
from collections.abc import Sequence

from importers.errors import ShapeError, UnsupportedError
from importers.onnx.definitions import MICROSOFT, op
from importers.onnx.ops.reductions import place_of
from importers.tensors.arithmetic import broadcast_shape, elementwise, matmul, stretched
from importers.tensors.movement import move_axis
from importers.tensors.nests import MAX, SUM, full, generate, reduce
from importers.tensors.scalars import F32, Scalar, Size, is_float, scalar, where
from importers.tensors.values import Point, Tensor

op("MatMul")(matmul)


def _times(value: Scalar, factor: float) -> Scalar:
    if is_float(value.dtype) or factor == int(factor):
        return value * factor
    return (value.to(F32) * factor).to(value.dtype)


def scaled_by(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else elementwise(lambda value: _times(value, factor), x)


def swapped(x: Tensor, wanted: int) -> Tensor:
    return move_axis(x, -1, -2) if wanted and x.rank > 1 else x


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    product = scaled_by(matmul(swapped(a, trans_a), swapped(b, trans_b)), alpha)
    return (
        product
        if c is None or not beta
        else elementwise(Scalar.__add__, product, scaled_by(c, beta))
    )


@op("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    trans_batch_a: int = 0,
    trans_batch_b: int = 0,
) -> Tensor:
    a, b = (
        move_axis(x, 0, -2) if wanted else x
        for x, wanted in ((a, trans_batch_a), (b, trans_batch_b))
    )
    return scaled_by(matmul(swapped(a, trans_a), swapped(b, trans_b)), alpha)


@op("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    """Contracts from the left, two operands at a time."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(left.split(",")) != len(operands):
        raise ShapeError(f"'{equation}' is not for {len(operands)} operands")
    terms = [_labels(text, x.rank) for text, x in zip(left.split(","), operands, strict=True)]
    counts = Counter(label for term in terms for label in term)
    batch = sorted(label for label in counts if not label.isalpha())[::-1]
    alone = sorted(label for label, count in counts.items() if count == 1 and label.isalpha())
    result = (
        _labels(right, len(right.replace("...", "")) + len(batch) * ("..." in right))
        if arrow
        else [*batch, *alone]
    )
    pending = list(zip(terms, operands, strict=True))
    while len(pending) > 2:
        later = {*result, *(label for term, _ in pending[2:] for label in term)}
        kept = [label for label in dict.fromkeys(pending[0][0] + pending[1][0]) if label in later]
        pending[:2] = [(kept, _contracted(pending[:2], kept))]
    return _contracted(pending, result)


def _labels(text: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end."""
    before, dots, after = text.partition("...")
    count = rank - len(before) - len(after)
    if count < 0 or (count and not dots):
        raise ShapeError(f"'{text}' is not for {rank} axes")
    return [*before, *(f"{n:02}" for n in reversed(range(count))), *after]


def _contracted(factors: Sequence[tuple[list[str], Tensor]], result: Sequence[str]) -> Tensor:
    sizes: dict[str, Size] = {}
    for term, x in factors:
        for label, n in zip(term, x.shape, strict=True):
            [sizes[label]] = broadcast_shape((sizes.get(label, 1),), (n,))
    summed = [label for label in sizes if label not in result]
    readers = [(term, stretched(x, tuple(map(sizes.__getitem__, term)))) for term, x in factors]

    def product(at: Point, k: Point) -> Scalar:
        places = dict(zip((*result, *summed), (*at, *k), strict=True))
        first, *others = (read(tuple(map(places.__getitem__, term))) for term, read in readers)
        return math.prod(others, start=first)

    return reduce(SUM, [sizes[n] for n in result], [sizes[n] for n in summed], product)


@op("Det")
def determinant(x: Tensor) -> Tensor:
    """Eliminates a column at a time, by its largest element."""
    if not isinstance(x.shape[-1], int):
        raise UnsupportedError("of a matrix whose size is dynamic")
    result = full(x.shape[:-2], scalar(1, x.dtype))
    for _ in range(x.shape[-1]):
        x, result = _eliminated(x, result)
    return result


def _eliminated(x: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
    """Gives the matrix that is left without the first column, and the product so far."""
    *batch, n, _ = x.shape
    best = place_of(MAX, generate((*batch, n), lambda at: abs(x[(*at, 0)])), len(batch))

    def left(at: Point) -> Scalar:
        *own, i, j = at
        top = best[own]
        row, pivot = where(top.equals(i + 1), 0, i + 1), x[(*own, top, 0)]
        share = where(pivot.equals(0), 0, x[(*own, row, 0)] / pivot)
        return x[(*own, row, j + 1)] - share * x[(*own, top, j + 1)]

    def product(at: Point) -> Scalar:
        signed = result[at] * x[(*at, best[at], 0)]
        return where(best[at].equals(0), signed, -signed)

    return generate((*batch, n - 1, n - 1), left), generate(batch, product)
