"""Scatters whole slices, where PyTorch's lowering lists the coordinates of every element.

That lowering flattens the index and the source, and writes one row of coordinates for each element.
An index that is broadcast over the last axes needs one row for each slice, and the source none.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import arith, linalg, tensor

from dispatch_ir.mlir.use_def import yielded
from rewrites.algorithms.matching import Size, corner, defined_by, folded


def scatter_slices(scatter: ir.Operation) -> bool:
    updates, table, *_, original = scatter.operands
    lister, rank = defined_by(updates, "linalg.generic"), original.type.rank
    if lister is None or len(scatter.operands) > 3 or len(lister.operands) != rank + 1:
        return False
    if list(scatter.attributes["dimension_map"]) != list(range(rank)):
        return False
    if [*_columns(table), updates] != list(lister.results):
        return False
    *places, value = yielded(lister)
    source = defined_by(value, "tensor.extract")
    point = list(source.operands)[1:] if source else []
    sizes = _sizes(point, lister) if len(point) == rank else None
    chosen = [at for at, place in enumerate(places) if sizes and not _is_cast_of(place, point[at])]
    lookup = _uncast(places[chosen[0]]) if len(chosen) == 1 else None
    if not (source and sizes and lookup) or list(lookup.operands)[1:] != point:
        return False
    index, axes = _before_broadcast(lookup.operands[0])
    partial = (axis for axis, size in enumerate(original.type.shape) if sizes[axis] != size)
    depth = 1 + max([*chosen, *filter(None, axes), *partial])
    with ir.InsertionPoint(scatter):
        rows = _coordinates(index, axes, sizes[:depth], chosen[0], table.type.element_type)
        scatter.operands[0], scatter.operands[1] = corner(source.operands[0], sizes), rows
    scatter.attributes["dimension_map"] = ir.DenseI64ArrayAttr.get(list(range(depth)))
    return True


def _columns(table: ir.Value) -> list[ir.Value]:
    """Lists the columns that a table is put together from, in order."""
    if concat := defined_by(table, "tensor.concat"):
        return list(concat.operands) if concat.attributes["dim"].value == 1 else []
    width, columns = table.type.shape[-1], list[ir.Value]()
    while insertion := defined_by(table, "tensor.insert_slice"):
        if list(insertion.attributes["static_offsets"]) != [0, width - 1 - len(columns)]:
            return []
        column, table = list(insertion.operands)[:2]
        columns.insert(0, column)
    return columns or [table]


def _sizes(point: Sequence[ir.Value], lister: ir.Operation) -> list[Size] | None:
    """Gives the shape of which a point is the loop's index, taken apart in row-major order."""
    sizes: list[Size] = []
    parts = [defined_by(at, "arith.remsi") for at in point]
    proper = [part for part in parts if part]
    for at, part in zip(point, parts, strict=True):
        if not part and folded(at) != 0:
            return None
        sizes.append(folded(part.operands[1]) if part else 1)
    if not proper or not defined_by(proper[-1].operands[0], "linalg.index"):
        return None
    for outer, inner in itertools.pairwise(proper):
        quotient = defined_by(outer.operands[0], "arith.divsi")
        if not quotient or list(quotient.operands) != list(inner.operands):
            return None
    length = _length(lister.operands[-1])
    return sizes if length is not None and _factors([length]) == _factors(sizes) else None


def _length(vector: ir.Value) -> Size | None:
    if vector.type.has_static_shape:
        return int(vector.type.shape[0])
    fill = defined_by(vector, "linalg.fill")
    empty = defined_by(fill.operands[1] if fill else vector, "tensor.empty")
    return folded(empty.operands[0]) if empty else None


def _factors(sizes: Sequence[Size]) -> tuple[int, Counter[Size]]:
    numbers, values, pending = [], Counter[Size](), list(sizes)
    for size in pending:
        if isinstance(size, int):
            numbers.append(size)
        elif product := defined_by(size, "arith.muli"):
            pending += map(folded, product.operands)
        else:
            values[size] += 1
    return math.prod(numbers), values


def _is_cast_of(place: ir.Value, at: ir.Value) -> bool:
    cast = defined_by(place, "arith.index_cast")
    return bool(cast.operands[0] == at if cast else folded(place) == folded(at) == 0)


def _uncast(place: ir.Value) -> ir.Operation | None:
    """Gives the lookup that a coordinate is, at whatever width."""
    cast = defined_by(place, "arith.trunci", "arith.extsi")
    return defined_by(cast.operands[0] if cast else place, "tensor.extract")


def _before_broadcast(index: ir.Value) -> tuple[ir.Value, list[int | None]]:
    """Gives the tensor that an index repeats, and the index's axis for each of its own."""
    op, rank = defined_by(index, "linalg.generic"), index.type.rank
    if op and len(op.operands) == 2 and yielded(op) == [op.regions[0].blocks[0].arguments[0]]:
        read, written = (each.value for each in op.attributes["indexing_maps"])
        zero = ir.AffineConstantExpr.get(0)
        is_plain = all(isinstance(e, ir.AffineDimExpr) or e == zero for e in read.results)
        if is_plain and written == ir.AffineMap.get_identity(rank):
            return op.operands[0], [None if e == zero else e.position for e in read.results]
    return index, list(range(rank))


def _coordinates(
    index: ir.Value, axes: Sequence[int | None], sizes: list[Size], chosen: int, element: ir.Type
) -> ir.Value:
    """Gives each slice its own coordinates, but for one that comes from the index."""
    rank, integer = len(sizes), ir.IndexType.get()
    table = tensor.empty([*sizes, rank], element)
    kinds = ir.ArrayAttr.get([ir.Attribute.parse("#linalg.iterator_type<parallel>")] * (rank + 1))
    op = linalg.GenericOp([table.type], [], [table], [ir.AffineMap.get_identity(rank + 1)], kinds)
    with ir.InsertionPoint(op.regions[0].blocks.append(element)):
        *point, column = (linalg.IndexOp(loop).result for loop in range(rank + 1))
        at = [arith.constant(integer, 0) if axis is None else point[axis] for axis in axes]
        value = arith.index_cast(integer, tensor.extract(index, at))
        for axis in set(range(rank)) - {chosen}:
            is_own = arith.cmpi(arith.CmpIPredicate.eq, column, arith.constant(integer, axis))
            value = arith.select(is_own, point[axis], value)
        linalg.yield_([arith.index_cast(element, value)])
    return op.result
