"""Scans, sorts and scatters, which are ops of ``iree_linalg_ext``, and what is built on them."""

from collections.abc import Callable, Sequence
from importlib.metadata import version

import numpy as np
from iree.compiler import ir

from dispatch_ir.loop_nest.index import index
from importers.tensors.emission import builder, create, element_type, integer, positions
from importers.tensors.movement import flattened, narrow, pad_axis, reshape, with_axis
from importers.tensors.nests import SUM, Fold, full, generate
from importers.tensors.scalars import (
    I64,
    DType,
    Scalar,
    apply,
    maximum,
    scalar,
    size,
    where,
)
from importers.tensors.values import (
    Computed,
    Constant,
    Point,
    Tensor,
    constant,
    is_listable,
    static,
    volume,
)

Update = Callable[[Scalar, Scalar], Scalar]
"""Gives what a place holds, from what it held and an update."""


def scan(fold: Fold, x: Tensor, axis: int) -> Tensor:
    """Gives the running fold, which includes each element itself."""
    if isinstance(x, Constant):
        return constant(fold.ufunc.accumulate(x.array, axis, x.dtype))
    b, start = builder(), scalar(fold.start(x.dtype), x.dtype)
    outputs = [b.empty(x.shape, x.dtype), b.filled(with_axis(x.shape, axis), start)]
    op = _extension("scan", [b.tensor(x)], outputs, axis, inclusive=ir.BoolAttr.get(True))
    _add_region(op, [x.dtype] * 2, lambda so_far, term: apply(fold.name(x.dtype), so_far, term))
    return Computed(x.shape, x.dtype, op.results[0], b.depth)


def sort(
    x: Tensor, axis: int, *, descending: bool = False, is_cut: bool = False
) -> tuple[Tensor, Tensor]:
    """Gives the values in order, and where each was. Equal ones keep their order.

    Args:
        is_cut: Whether only a fixed number of them is used, of which the rewrites make a top-k.
    """
    places, b = generate(x.shape, lambda at: at[axis]), builder()
    if 0 in x.shape:
        return x, places
    if isinstance(places, Constant):  # The rewrites know positions by a loop that counts.
        loops = positions(x.shape)
        places = b.generic(loops, (), Scalar(index(loops[axis]), I64), None)

    def precedes(first: Scalar, second: Scalar, here: Scalar, there: Scalar) -> Scalar:
        is_better = first > second if descending else first < second
        return is_better | (first.equals(second) & (here < there))

    rows = [b.tensor(x), b.tensor(places)]
    is_in_place = version("iree-base-compiler").startswith("3.13")
    outputs = rows if is_in_place else [b.empty(x.shape, each.dtype) for each in (x, places)]
    op = _extension("sort", [] if is_in_place else rows, outputs, axis)
    _add_region(op, [x.dtype, x.dtype, I64, I64], precedes)
    values, order = op.results
    if not is_cut:  # IREE would put a result that is not used on the stack.
        create("util.optimization_barrier", [values.type, order.type], values, order)
    return Computed(x.shape, x.dtype, values, b.depth), Computed(x.shape, I64, order, b.depth)


def scatter(data: Tensor, places: Tensor, updates: Tensor, update: Update | None = None) -> Tensor:
    """Updates slices of a tensor in turn. Each row of ``places`` has the leading indices of one."""
    if 0 in updates.shape:
        return data
    if update is None and all(isinstance(each, Constant) for each in (data, places, updates)):
        whole, at, new = (
            each.array for each in (data, places, updates) if isinstance(each, Constant)
        )
        (result := np.array(whole))[tuple(at.T)] = new
        return constant(result)
    b, depth = builder(), (static(places.shape[1:]) or (0,))[0]
    copy = pad_axis(data, 0, 0, 1)  # IREE scatters in place, even in the caller's input.
    op = create(
        "iree_linalg_ext.scatter",
        [b.tensor(copy).type],
        list(map(_stored, (updates, places, copy))),
        regions=1,
        dimension_map=ir.DenseI64ArrayAttr.get(list(range(depth))),
        unique_indices=ir.BoolAttr.get(False),
    )
    _add_region(op, [data.dtype] * 2, lambda new, old: update(old, new) if update else new)
    return narrow(Computed(copy.shape, data.dtype, op.result, b.depth), 0, 0, data.shape[0])


def scatter_points(
    data: Tensor, updates: Tensor, place: Callable[[Point], Point], update: Update | None = None
) -> Tensor:
    """Sends each element of ``updates`` to the point that ``place`` gives for it."""
    count = volume(updates.shape)
    flat = generate(updates.shape, lambda at: scalar(flattened(place(at), data.shape)).to(I64))
    row = reshape(data, [volume(data.shape)])
    return reshape(
        scatter(row, reshape(flat, (count, 1)), reshape(updates, [count]), update), data.shape
    )


def true_places(mask: Tensor) -> Tensor:
    """Lists where a tensor is not zero, in row-major order. The length comes from data."""
    if isinstance(mask, Constant):
        return constant(np.flatnonzero(mask.array), I64)
    length = volume(mask.shape)
    flat = reshape(mask, [length])
    marks = pad_axis(generate([length], lambda at: flat[at].differs(0).to(I64)), 0, 1, 0)
    ranks = scan(SUM, marks, 0)
    goals = generate([length, 1], lambda at: where(flat[at[0]].differs(0), ranks[at[0]], length))
    found = scatter(full([length + 1], scalar(0)), goals, generate([length], lambda at: at[0]))
    count = narrow(ranks, 0, length, 1).item()
    return narrow(found, 0, 0, maximum(size(count), 0))


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Gathers along an axis, at indices that are not negative."""
    end = axis + indices.rank
    shape = with_axis(x.shape, axis, *indices.shape)
    return generate(shape, lambda at: x[(*at[:axis], indices[at[axis:end]], *at[end:])])


def _stored(x: Tensor) -> ir.Value:
    """Keeps IREE from computing an operand inside a scatter, where it would lie on the stack."""
    value, sizes = builder().tensor(x), builder().dynamic(x.shape)
    if isinstance(x, Constant) or is_listable(x.shape):
        return value
    hidden = create("util.optimization_barrier", [value.type], value).result
    return create("flow.tensor.tie_shape", [value.type], hidden, sizes).result if sizes else hidden


def _extension(
    name: str,
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    axis: int,
    **attributes: ir.Attribute,
) -> ir.Operation:
    kinds = [each.type for each in outputs]
    return create(
        f"iree_linalg_ext.{name}",
        kinds,
        inputs,
        outputs,
        regions=1,
        operandSegmentSizes=None,
        dimension=integer(axis),
        **attributes,
    )


def _add_region(op: ir.Operation, dtypes: Sequence[DType], body: Callable[..., Scalar]) -> None:
    b, block = builder(), op.regions[0].blocks.append(*map(element_type, dtypes))
    with b.inside(block):
        result = body(*map(b.given, block.arguments, dtypes))
        create("iree_linalg_ext.yield", [], b.value(result.plain))
