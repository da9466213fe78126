"""Reads sorts, scatters and Fourier transforms as nodes, and writes those that rules have made."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, linalg

from dispatch_ir import graph as tensors
from dispatch_ir.elements import is_float
from dispatch_ir.loop_nest.expression import cast, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.ordering import descends, worst_entry
from dispatch_ir.loop_nest.pulling import scalar_expression
from dispatch_ir.mlir.scalars import ScalarReader
from dispatch_ir.mlir.structured import read_region
from dispatch_ir.mlir.use_def import CONSTANT, producer, yielded
from dispatch_ir.mlir.values import Values
from dispatch_ir.rules import require
from dispatch_ir.sample import Array
from rewrites.ir.nodes import Node, Part, Placed, axes, compute, opened, reshaped
from rewrites.ir.sizes import Shape
from rewrites.ir.whole_ops import Scattered, Sorted, Spectrum, update_and_old
from rewrites.mlir.extents import Extents
from rewrites.mlir.scalars import number
from rewrites.mlir.size_inference import FunctionSizes

_STAGE = "iree_linalg_ext.fft"


class Nodes(Values, Protocol):
    sizes: FunctionSizes

    def whole(self, value: ir.Value) -> Node:
        """Gives the node of a tensor."""

    def mapped(self, shape: Shape, element: tensors.Scalar) -> Node:
        """Gives the node that has a scalar at each point."""


def read_sort(value: ir.Value, nodes: Nodes) -> Node:
    """The sort has keys, and perhaps their positions, which may break ties."""
    op = producer(value)
    keys, *others = map(nodes.whole, list(op.operands)[: len(op.results)])
    axis, point = op.attributes["dimension"].value, axes(keys.shape)
    counts_up = [opened(x.at(point)) is cast("index_cast", point[axis], x.element) for x in others]
    require(all(x.element != "index" for x in (keys, *others)), "an index has no fixed width")
    require(counts_up in ([], [True]), "it sorts more than keys and their positions")
    element, order = str(value.type.element_type), descends(read_region(op, nodes)[0])
    return Sorted(keys.shape, element, (keys,), value, axis, order, value != op.results[0])


def write_top_k(node: Sorted, keys: ir.Value, extents: Extents) -> Sequence[ir.Value]:
    """Writes the op's first version, since IREE's own lowering of the second mistakes ties.

    That starts from its outputs, so those have the worst value at the last position.
    """
    element, outputs = keys.type.element_type, []
    for start in worst_entry(str(element), descends=node.descends):
        kind, sizes = extents.type(node.shape, start.element), extents.dynamic(node.shape)
        empty = ir.Operation.create("tensor.empty", [kind], sizes).result
        outputs.append(linalg.fill(number(start), outs=[empty]))
    attributes = {
        "dimension": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), node.axis),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 0, 1, 1]),
    }
    types = [each.type for each in outputs]
    op = ir.Operation.create("iree_linalg_ext.topk", types, [keys, *outputs], attributes, regions=1)
    with ir.InsertionPoint(block := op.regions[0].blocks.append(element, element)):
        high, low = list(block.arguments)[:: 1 if node.descends else -1]
        if is_float(str(element)):
            above = arith.cmpf(arith.CmpFPredicate.UGT, high, low)
            first = arith.andi(above, arith.cmpf(arith.CmpFPredicate.ORD, low, low))
        else:
            first = arith.cmpi(arith.CmpIPredicate.sgt, high, low)
        ir.Operation.create("iree_linalg_ext.yield", [], [first])
    return list(op.results)


def read_scatter(value: ir.Value, nodes: Nodes) -> Node:
    op = producer(value)
    order = list(op.attributes["dimension_map"])
    require(len(op.operands) == 3 and order == sorted(order), "it is masked or permuted")
    updates, table, original = map(nodes.whole, op.operands)
    if table.shape[-1] != len(order):
        table = reshaped(table, (*table.shape, 1))
    if listed := _unflattened(op, nodes):
        updates, table = listed
    require(updates.shape == table.shape[:-1] + original.shape[len(order) :], "its slices are cut")
    combined = scalar_expression(read_region(op, nodes)[0], update_and_old(original.element))
    inputs = updates, table, original
    return Scattered(original.shape, original.element, inputs, value, combined, op)


def _unflattened(scatter: ir.Operation, nodes: Nodes) -> tuple[Node, Node] | None:
    """Undoes PyTorch's lowering, in which one flat loop lists each update and its coordinates."""
    updates, table, _ = scatter.operands
    lister = _defined_by(updates, "linalg.generic")
    source = lister and _defined_by(yielded(lister)[-1], "tensor.extract")
    if not lister or not source or [*_columns(table), updates] != list(lister.results):
        return None
    point = list(source.operands)[1:]
    parts = {at: part for at in point if (part := _defined_by(at, "arith.remsi"))}
    shape = tuple(nodes.sizes.size(parts[at].operands[1]) if at in parts else 1 for at in point)
    chain = [list(part.operands) for part in parts.values()]
    quotients = (_defined_by(outer[0], "arith.divsi") for outer in chain[:-1])
    is_row_major = [each and list(each.operands) for each in quotients] == chain[1:]
    if not chain or not is_row_major or not _defined_by(chain[-1][0], "linalg.index"):
        return None
    if len(lister.operands) > len(lister.results) or nodes.whole(updates).shape != (
        math.prod(shape),
    ):
        return None
    known: dict[ir.Value, tensors.Scalar] = {at: tensors.LoopIndex(point.index(at)) for at in parts}
    known[chain[-1][0]] = tensors.Apply("index", "linalg.index", ())  # No node may depend on it.
    *places, value = map(
        ScalarReader(lister.regions[0].blocks[0], known, nodes).read, yielded(lister)
    )
    columns = [nodes.mapped((*shape, 1), place) for place in places]
    return nodes.mapped(shape, value), _side_by_side(columns)


def _side_by_side(columns: Sequence[Node]) -> Node:
    *shape, _ = columns[0].shape
    ones = (1,) * len(columns[0].shape)
    parts = tuple(Part(node, (*[0] * len(shape), at), ones) for at, node in enumerate(columns))
    return Placed((*shape, len(parts)), columns[0].element, parts)


def _columns(table: ir.Value) -> list[ir.Value]:
    """Lists the columns that a table is put together from, in order."""
    if concat := _defined_by(table, "tensor.concat"):
        return list(concat.operands) if concat.attributes["dim"].value == 1 else []
    width, columns = table.type.shape[-1], list[ir.Value]()
    while insertion := _defined_by(table, "tensor.insert_slice"):
        if list(insertion.attributes["static_offsets"]) != [0, width - 1 - len(columns)]:
            return []
        column, table = list(insertion.operands)[:2]
        columns.insert(0, column)
    return columns or [table]


def read_spectrum(value: ir.Value, nodes: Nodes) -> Node:
    """Follows all stages back to the gather that reverses bits, and takes what that reads."""
    op, kind = producer(value), value.type
    require(kind.has_static_shape and str(kind.element_type) == "f32", "it is not static f32")
    is_imaginary, stages = value != op.results[0], kind.shape[-1].bit_length() - 1
    for stage in range(stages, 0, -1):
        turns = np.exp(-2j * np.pi * np.arange(1 << (stage - 1)) / (1 << stage))
        require(op.name == _STAGE and len(op.operands) == 5, "a stage is missing")
        is_usual = _equals(op.operands[1], turns.real) and _equals(op.operands[2], turns.imag)
        parts, op = list(op.operands)[3:], producer(op.operands[3])
        require(is_usual and parts == list(op.results), "a stage is unusual")
    order = np.arange(kind.shape[-1]).reshape([2] * stages).T.ravel()
    is_gather = (
        op.name == "linalg.generic" and len(op.operands) == 3 and _equals(op.operands[0], order)
    )
    require(is_gather and len(op.results) == 2, "its bits are not reversed")
    lookup = _defined_by(yielded(op)[0], "tensor.extract")
    require(lookup and lookup.operands[0].type == kind, "it has not the shape of its input")
    assert lookup
    samples, table = nodes.whole(lookup.operands[0]), nodes.whole(op.operands[0])
    *rows, column = point = axes(samples.shape)
    wanted = (
        samples.at([*rows, index(cast("index_cast", table.at([column]), "index"))]),
        zero("f32"),
    )
    require(
        tuple(opened(nodes.whole(each).at(point)) for each in op.results)
        == tuple(map(opened, wanted)),
        "its input is not real",
    )
    return Spectrum(samples.shape, "f32", (samples,), value, is_imaginary)


def read_complex(op: ir.Operation, nodes: Nodes) -> Node:
    """Reads an op that only joins both parts of a spectrum, as pairs of floats."""
    made = op.name == "linalg.generic" and _defined_by(yielded(op)[0], "complex.create")
    require(made and len(op.operands) == 3, "it does more than join two parts")
    identity, arguments = (
        ir.AffineMap.get_identity(op.result.type.rank),
        op.regions[0].blocks[0].arguments,
    )
    is_plain = all(each.value == identity for each in op.attributes["indexing_maps"])
    require(made and is_plain and list(made.operands) == list(arguments)[:2], "it moves elements")
    parts = list(map(nodes.whole, list(op.operands)[:2]))
    require(
        all(isinstance(x, Spectrum) for part in parts for x in part.operands or [part]),
        "it is no spectrum",
    )
    shape = (*parts[0].shape, 1)
    return _side_by_side([compute(shape, part.at(axes(shape)[:-1])) for part in parts])


def _equals(value: ir.Value, wanted: Array) -> bool:
    op = _defined_by(value, CONSTANT)
    data = op and op.attributes["value"]
    if not isinstance(data, ir.DenseElementsAttr) or value.type.shape != list(wanted.shape):
        return False
    found = data.get_splat_value().value if data.is_splat else np.asarray(memoryview(data))
    return bool(np.allclose(found, wanted, rtol=0, atol=1e-6))


def _defined_by(value: ir.Value, name: str) -> ir.Operation | None:
    is_result = not isinstance(value.owner, ir.Block)
    return producer(value) if is_result and producer(value).name == name else None


READERS = {
    "iree_linalg_ext.sort": read_sort,
    "iree_linalg_ext.scatter": read_scatter,
    _STAGE: read_spectrum,
}
