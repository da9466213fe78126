"""Ops that sort."""

from importers.errors import UnsupportedError
from importers.onnx.definitions import axis_of, op
from importers.onnx.ops.shapes import natural
from importers.tensors.emission import require
from importers.tensors.movement import concatenate, move_axis, narrow, pad_axis, pick, reshape
from importers.tensors.nests import MAX, SUM, generate, reduce
from importers.tensors.ordering import scan, sort, take, true_places
from importers.tensors.scalars import I64, Scalar, scalar, size
from importers.tensors.values import Point, Tensor, listed, volume


@op("TopK")
def top_k(
    x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    """The results are in order whether or not that is asked for."""
    axis, count = axis_of(axis, x.rank), natural(size(k.item()))
    require(scalar(count) <= x.shape[axis], "k is larger than its axis")
    ordered = sort(x, axis, descending=bool(largest), is_cut=isinstance(count, int))
    return tuple(narrow(each, axis, 0, count) for each in ordered)


@op("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    data, along = (reshape(x, [volume(x.shape)]), 0) if axis is None else (x, axis_of(axis, x.rank))
    slices = move_axis(data, along, 0)
    length, width = slices.shape[0], volume(slices.shape[1:])
    if not isinstance(width, int):
        raise UnsupportedError("of slices whose size is dynamic")
    rows, order = reshape(slices, (length, width)), generate([length], lambda at: at[0])
    for column in reversed(range(width)):
        order = take(order, sort(take(pick(rows, 1, column), order, 0), 0)[1], 0)
    rows = take(rows, order, 0)
    before = narrow(pad_axis(rows, 0, 1, 0), 0, 0, length)

    def is_new(at: Point, k: Point) -> Scalar:
        return (scalar(at[0]).equals(0) | rows[at + k].differs(before[at + k])).to(I64)

    opens = reduce(MAX, [length], [width], is_new)
    starts, runs = true_places(opens), scan(SUM, opens, 0)
    ends = narrow(concatenate([starts, listed([length])], 0), 0, 1, starts.shape[0])
    firsts, counts = (
        take(order, starts, 0),
        generate(starts.shape, lambda at: ends[at] - starts[at]),
    )
    inverse = take(generate([length], lambda at: runs[at] - 1), sort(order, 0)[1], 0)
    if not sorted:
        firsts, by_first = sort(firsts, 0)
        counts, inverse = take(counts, by_first, 0), take(sort(by_first, 0)[1], inverse, 0)
    return take(data, firsts, along), firsts, inverse, counts
