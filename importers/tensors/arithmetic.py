"""Broadcasting, reductions over axes, and matrix products."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from importers.tensors.emission import require
from importers.tensors.functions import exp
from importers.tensors.movement import reshape, resolved
from importers.tensors.nests import PEAK, SUM, Fold, generate, reduce, unfolded
from importers.tensors.scalars import (
    BOOL,
    F32,
    DType,
    Operand,
    Scalar,
    Size,
    is_float,
    minimum,
    scalar,
)
from importers.tensors.values import Computed, Constant, Point, Shape, Tensor, spelled

_FEW_WEIGHTS = 1 << 12


def broadcast_shape(*shapes: Shape) -> Shape:
    """Sizes that are both dynamic are taken to be equal, which ``stretched`` has checked."""
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    proper = ([size for size in column if size != 1] or [1] for column in columns)
    return tuple(next((n for n in sizes if isinstance(n, int)), sizes[0]) for sizes in proper)


def stretched(x: Tensor, shape: Shape) -> Callable[[Point], Scalar]:
    """Reads a tensor as if it were broadcast to a shape."""
    fault = f"the shape {spelled(x.shape)} does not broadcast to {spelled(shape)}"
    require(x.rank <= len(shape), fault)
    pairs = list(zip(x.shape, shape[len(shape) - x.rank :], strict=True))
    for own, wanted in pairs:
        require(scalar(own).equals(wanted) | scalar(own).equals(1), fault)
    x = resolved(x, [b if isinstance(a, Scalar) and isinstance(b, Scalar) else a for a, b in pairs])

    def element(at: Point) -> Scalar:
        axes = zip(at[len(shape) - x.rank :], x.shape, shape[len(shape) - x.rank :], strict=True)
        return x[[i if a == b else 0 if a == 1 else minimum(i, a - 1) for i, a, b in axes]]

    return element


def elementwise(function: Callable[..., Operand], *operands: Tensor) -> Tensor:
    shape = broadcast_shape(*(each.shape for each in operands))
    readers = [stretched(each, shape) for each in operands]
    return generate(shape, lambda at: function(*(read(at) for read in readers)))


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else generate(shape, stretched(x, shape))


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """Has a vector broadcast along one of so many axes."""
    return reshape(x, (*x.shape, *[1] * (rank - axis - x.rank)))


def astype(x: Tensor, dtype: DType) -> Tensor:
    """Narrow weights stay narrow, since they are read faster."""
    if x.dtype == dtype:
        return x
    is_narrow = x.dtype != BOOL and x.dtype.itemsize < min(4, dtype.itemsize)
    is_large = isinstance(x, Constant) and x.array.size > _FEW_WEIGHTS and x.rank > 1
    source = unfolded(x) if is_narrow and is_large else x
    return generate(x.shape, lambda at: source[at].to(dtype))


def is_half(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize == 2


def widened(x: Tensor) -> Tensor:
    """Gives a float of 16 bits as ``f32``, and unrounded if that is at hand."""
    if not is_half(x.dtype):
        return x
    return x.unrounded if isinstance(x, Computed) and x.unrounded else astype(x, F32)


def rounded(x: Tensor, dtype: DType) -> Tensor:
    """The inverse of ``widened``."""
    narrow = astype(x, dtype)
    is_kept = isinstance(narrow, Computed) and is_half(dtype) and x.dtype == F32
    return replace(narrow, unrounded=x) if is_kept and isinstance(narrow, Computed) else narrow


def reduce_axes(
    fold: Fold,
    x: Tensor,
    axes: Collection[int],
    term: Callable[[Scalar], Operand] = lambda element: element,
    *,
    keep: bool = False,
) -> Tensor:
    """With ``keep``, the axes stay, with a size of 1."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    order = [*kept, *sorted(axes)]
    sizes = [x.shape[axis] for axis in order]
    result = reduce(
        fold,
        sizes[: len(kept)],
        sizes[len(kept) :],
        lambda at, k: term(x[[(*at, *k)[order.index(axis)] for axis in range(x.rank)]]),
    )
    return reshape(result, without(x.shape, axes, 1)) if keep else result


def without(shape: Sequence[Size], axes: Collection[int], *stand_in: Size) -> Shape:
    """Leaves some axes out, or puts a size in their place."""
    return tuple(n for axis, own in enumerate(shape) for n in (stand_in if axis in axes else [own]))


def below_peak(x: Tensor, axes: Collection[int]) -> Tensor:
    return elementwise(Scalar.__sub__, x, reduce_axes(PEAK, x, axes, keep=True))


def softmax(x: Tensor, axes: Collection[int]) -> Tensor:
    weights = elementwise(exp, below_peak(x, axes))
    return elementwise(Scalar.__truediv__, weights, reduce_axes(SUM, weights, axes, keep=True))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiplies as NumPy does."""
    require(a.rank > 0 and b.rank > 0, "a factor has no axis")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    depths = a.shape[-1], b.shape[max(b.rank - 2, 0)]
    fault = f"matrices of the shapes {spelled(a.shape)} and {spelled(b.shape)} do not fit"
    require(scalar(depths[0]).equals(depths[1]), fault)
    depth = depths[isinstance(depths[1], int)]
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    left = stretched(resolved(a, (*a.shape[:-1], depth)), (*batch, *rows, depth))
    right = stretched(resolved(b, (*b.shape[:-2], depth, *columns)), (*batch, depth, *columns))
    middle = len(batch) + len(rows)
    return reduce(
        SUM,
        (*batch, *rows, *columns),
        [depth],
        lambda at, k: left((*at[:middle], *k)) * right((*at[: len(batch)], *k, *at[middle:])),
    )
