"""Makes tensors from a formula for one element: by NumPy, symbolically, or as a loop nest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce as fold_left
from typing import Any

import numpy as np

from dispatch_ir.loop_nest.expression import Expr, Literal, Var, walk
from dispatch_ir.loop_nest.index import index
from dispatch_ir.sample import Array
from importers.tensors.emission import builder, positions
from importers.tensors.scalars import (
    BOOL,
    I64,
    DType,
    Operand,
    Scalar,
    Size,
    apply,
    is_float,
    is_unsigned,
    limits,
    scalar,
)
from importers.tensors.symbols import Position
from importers.tensors.values import (
    Computed,
    Constant,
    Known,
    Listed,
    Point,
    Read,
    Tensor,
    constant,
    is_listable,
    listed,
    shape_of,
    static,
)
from rewrites.ir.evaluation import Evaluator, is_known

_SMALL_BYTES = 4 << 20
"""Beyond this, a constant is not computed if it is larger than what it is computed from."""
_MOST_TERMS = 1 << 25


@dataclass(frozen=True)
class Fold:
    """A way to reduce.

    Attributes:
        names: Its ``arith`` op for floats, for signed integers and for unsigned ones.
        start: Gives its result for no terms.
    """

    names: tuple[str, str, str]
    ufunc: np.ufunc
    start: Callable[[DType], float]

    def name(self, dtype: DType) -> str:
        return "arith." + self.names[0 if is_float(dtype) else 1 + is_unsigned(dtype)]


def _lowest(dtype: DType) -> float:
    return -math.inf if is_float(dtype) else limits(dtype)[0]


def _highest(dtype: DType) -> float:
    return math.inf if is_float(dtype) else limits(dtype)[1]


SUM = Fold(("addf", "addi", "addi"), np.add, lambda _: 0)
PRODUCT = Fold(("mulf", "muli", "muli"), np.multiply, lambda _: 1)
MAX = Fold(("maximumf", "maxsi", "maxui"), np.maximum, _lowest)
MIN = Fold(("minimumf", "minsi", "minui"), np.minimum, _highest)
PEAK = Fold(("maxnumf", "maxsi", "maxui"), np.fmax, _lowest)
"""A maximum that passes over NaN."""


def generate(sizes: Sequence[Size], element: Callable[[Point], Operand]) -> Tensor:
    """Makes a tensor that has ``element(at)`` at each point."""
    return reduce(SUM, sizes, (), lambda at, _: element(at))


def reduce(
    fold: Fold,
    sizes: Sequence[Size],
    extents: Sequence[Size],
    term: Callable[[Point, Point], Operand],
) -> Tensor:
    """Makes a tensor that has, at each point ``at``, the fold of ``term(at, k)`` over all ``k``."""
    shape, inner = shape_of(sizes), shape_of(extents)
    parallel, reduced = positions(shape), positions(inner, len(shape))
    body = scalar(term(_point(parallel), _point(reduced)))
    dtype = body.dtype
    if 0 in shape or 0 in inner:
        return full(shape, scalar(fold.start(dtype), dtype))
    if dtype == BOOL and reduced:
        numbers = reduce(fold, shape, inner, lambda at, k: scalar(term(at, k)).to(np.dtype("i1")))
        return generate(shape, lambda at: numbers[at].to(BOOL))
    parts = list(walk([body.expr]))
    if (array := _computed(fold, body, parts, parallel, reduced)) is not None:
        return constant(array)
    if is_listable((*shape, *inner)) and _follows_sizes(parts, dtype):
        outer, terms = static(shape) or (), list(np.ndindex(static(inner) or ()))
        items = [_joined(fold, [scalar(term(at, k)) for k in terms]) for at in np.ndindex(outer)]
        return listed(items, dtype, outer)
    start = fold.name(dtype), scalar(fold.start(dtype), dtype)
    return builder().generic(parallel, reduced, body, start if reduced else None)


def full(sizes: Sequence[Size], value: Scalar) -> Tensor:
    shape = shape_of(sizes)
    if (fixed := static(shape)) is not None and value.number is not None:
        return constant(np.broadcast_to(np.array(value.number).astype(value.dtype), fixed))
    if fixed is not None and is_listable(shape):
        return listed([value] * math.prod(fixed), value.dtype, fixed)
    return Computed(shape, value.dtype, builder().filled(shape, value), builder().depth)


def unfolded(tensor: Tensor) -> Tensor:
    """Hides that weights are constant, so that what widens them is left to the rewrites."""
    if not isinstance(tensor, Constant):
        return tensor
    return Computed(tensor.shape, tensor.dtype, builder().tensor(tensor))


def _point(loops: Sequence[Position]) -> Point:
    return tuple(Scalar(index(loop), I64) for loop in loops)


def _joined(fold: Fold, terms: Sequence[Scalar]) -> Scalar:
    def join(a: Scalar, b: Scalar) -> Scalar:
        return (
            a + b if fold is SUM else a * b if fold is PRODUCT else apply(fold.name(a.dtype), a, b)
        )

    return fold_left(join, terms)


def _follows_sizes(parts: Sequence[Expr], dtype: DType) -> bool:
    """Tells whether a formula may be arithmetic on shapes. Some sizes in those come from data."""
    tensors = [part.tensor for part in parts if isinstance(part, Read)]
    if all(isinstance(each, Known) for each in tensors):
        return True
    return not is_float(dtype) and any(isinstance(each, Listed) for each in tensors)


def _computed(
    fold: Fold,
    body: Scalar,
    parts: Sequence[Expr],
    parallel: Sequence[Position],
    reduced: Sequence[Position],
) -> Array | None:
    """Gives a tensor's numbers, if it has only constants to wait for and is worth keeping."""
    loops = (*parallel, *reduced)
    extents, reads = static([x.extent for x in loops]), [p for p in parts if isinstance(p, Read)]
    tables = [read.tensor.array for read in reads if isinstance(read.tensor, Constant)]
    if extents is None or len(tables) < len(reads):
        return None
    shape = extents[: len(parallel)]
    if isinstance(body.expr, Literal) and not reduced:
        return np.broadcast_to(np.array(body.number).astype(body.dtype), shape)
    is_closed = all(p in loops if isinstance(p, Var) else is_known(p) for p in parts)
    most_bytes = max([_SMALL_BYTES, *(table.nbytes for table in tables)])
    is_small = math.prod(shape) * body.dtype.itemsize <= most_bytes
    if not is_closed or not is_small or (reduced and math.prod(extents) > _MOST_TERMS):
        return None
    found: dict[Any, Array] = dict(zip(loops, np.indices(extents, sparse=True), strict=True))
    terms = _evaluated(body.plain, found, len(loops))
    terms = (
        terms.view(body.dtype) if body.dtype.kind == "u" else terms.astype(body.dtype, copy=False)
    )
    axes = tuple(range(len(shape), len(extents)))
    terms = np.broadcast_to(terms, extents)
    return np.asarray(fold.ufunc.reduce(terms, axes, body.dtype)) if axes else terms


def _evaluated(expr: Expr, found: dict[Any, Array], rank: int) -> Array:
    """A read that a select discards may lie outside its tensor."""
    for read in walk([expr], lambda part: not isinstance(part, Read)):
        if isinstance(read, Read) and read not in found:
            assert isinstance(read.tensor, Constant)
            table = read.tensor.array
            places = zip(read.point, table.shape, strict=True)
            at = tuple(np.clip(_evaluated(each, found, rank), 0, n - 1) for each, n in places)
            taken = np.asarray(table[at])
            is_packed = taken.dtype.kind == "V" and not is_float(taken.dtype)
            signed = f"i{taken.itemsize}"
            found[read] = taken.astype(signed) if is_packed or taken.dtype.kind == "u" else taken
    return Evaluator().value(expr, found, rank)
