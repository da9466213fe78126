"""Reads the ops that have an iteration space: structured ops, gathers and attention."""

from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import linalg

from dispatch_ir.graph import (
    Access,
    Argument,
    Attention,
    Extract,
    LoopIndex,
    Scalar,
    Shape,
    Size,
    Splat,
    Structured,
    Subscript,
)
from dispatch_ir.mlir.scalars import ScalarReader, index_op, read_subscripts
from dispatch_ir.mlir.use_def import is_scalar, producer, reduction_loops
from dispatch_ir.mlir.values import UnreadableError, Values

ATTENTION = "iree_linalg_ext.online_attention"
GATHER = "iree_linalg_ext.gather"
_ATTENTION_ATTRIBUTES = {"indexing_maps", "decomposition_config", "operandSegmentSizes"}


def read_nest(op: ir.Operation, values: Values) -> Structured | Attention:
    """Reads a structured op, a gather or an online attention."""
    if op.name == ATTENTION:
        return _read_attention(op, values)
    return _read_gather(op, values) if op.name == GATHER else _read_structured(op, values)


def _read_structured(op: ir.Operation, values: Values) -> Structured:
    """Reads a generic or named ``linalg`` op."""
    maps = [attribute.value for attribute in linalg.get_indexing_maps(op)]
    accesses = _accesses(op.operands, maps, values)
    block = op.regions[0].blocks[0]
    arguments = {arg: Argument(str(arg.type), i) for i, arg in enumerate(block.arguments)}
    body = ScalarReader(block, arguments, values)
    inputs = len(accesses) - len(op.results)
    return Structured(
        op.name,
        _extents(accesses, maps[0].n_dims),
        reduction_loops(op),
        accesses[:inputs],
        accesses[inputs:],
        tuple(map(body.read, _yielded(op))),
    )


def _read_gather(op: ir.Operation, values: Values) -> Structured:
    """Reads a gather as a loop nest over its output, whose body extracts from its source."""
    if len(op.operands) != 3:
        raise UnreadableError("a gather has a mask")
    source, indices, output = map(values.tensor, op.operands)
    axes = list(op.attributes["dimension_map"])
    rank = len(output.shape)
    batch = rank - len(source.shape) + len(axes)
    loops = tuple(_loop(loop, rank) for loop in range(rank))
    position: dict[int, Scalar] = {
        len(axes) + loop - batch: LoopIndex(loop) for loop in range(batch, rank)
    }
    inputs = []
    for column, axis in enumerate(axes):
        columns = (Subscript((0,) * rank, column),) * (len(indices.shape) - batch)
        inputs.append(Access(indices, loops[:batch] + columns))
        index: Scalar = Argument(indices.element, column)
        position[axis] = index if indices.element == "index" else index_op("index_cast", index)
    element = Extract(source.element, source, tuple(position[axis] for axis in sorted(position)))
    return Structured(
        op.name, output.shape, (), tuple(inputs), (Access(output, loops),), (element,)
    )


def normalized_attention(op: ir.Operation) -> ir.Operation | None:
    """Gives the online attention whose accumulator this op divides by its sum, if it does."""
    if op.name != "linalg.generic" or len(op.operands) != 3:
        return None
    attention = producer(op.operands[0])
    if attention.name != ATTENTION:
        return None
    accumulator, _, total = attention.results
    return attention if list(op.operands)[:2] == [total, accumulator] else None


def _read_attention(op: ir.Operation, values: Values) -> Attention:
    """Reads an online attention as the plain attention that it was made from."""
    scores = list(op.regions[0].blocks[0].arguments)
    if _yielded(op) != scores or not set(op.attributes) <= _ATTENTION_ATTRIBUTES:
        raise UnreadableError("an attention modifies its scores")
    maps = [attribute.value for attribute in op.attributes["indexing_maps"]]
    inputs = len(maps) - len(op.results)
    query, key, value, _, *mask = _accesses(list(op.operands)[:inputs], maps[:inputs], values)
    return Attention(
        _extents((query, key, value), maps[0].n_dims),
        query,
        key,
        value,
        mask[0] if mask else None,
        values.scalar(op.operands[3]),
        read_subscripts(maps[inputs]),
    )


def is_copy(op: ir.Operation) -> bool:
    """Tells whether a generic op copies its one input, unchanged, to its one output."""
    if op.name != "linalg.generic" or len(op.operands) != 2:
        return False
    source, target = (attribute.value for attribute in linalg.get_indexing_maps(op))
    moves_nothing = source == target and source.is_permutation
    return bool(moves_nothing and _yielded(op) == [op.regions[0].blocks[0].arguments[0]])


def read_padding(op: ir.Operation, values: Values) -> Scalar:
    """Reads the value that ``tensor.pad`` fills in."""
    return ScalarReader(op.regions[0].blocks[0], {}, values).read(_yielded(op)[0])


def _yielded(op: ir.Operation) -> list[ir.Value]:
    *_, terminator = op.regions[0].blocks[0]
    return list(terminator.operands)


def _accesses(
    operands: Sequence[ir.Value], maps: Sequence[ir.AffineMap], values: Values
) -> tuple[Access, ...]:
    tensors = (
        Splat((), str(value.type), values.scalar(value))
        if is_scalar(value)
        else values.tensor(value)
        for value in operands
    )
    return tuple(map(Access, tensors, map(read_subscripts, maps)))


def _loop(loop: int, loops: int) -> Subscript:
    return Subscript(tuple(int(other == loop) for other in range(loops)))


def _extents(accesses: Sequence[Access], loops: int) -> Shape:
    """Takes each loop's extent from an axis that it runs over, a static one if there is one."""
    sizes: dict[Subscript, Size] = {}
    for access in accesses:
        for subscript, size in zip(access.subscripts, access.tensor.shape, strict=True):
            if subscript not in sizes or isinstance(size, int):
                sizes[subscript] = size
    subscripts = [_loop(loop, loops) for loop in range(loops)]
    if not all(subscript in sizes for subscript in subscripts):
        raise UnreadableError("a loop runs over no axis alone")
    return tuple(sizes[subscript] for subscript in subscripts)
