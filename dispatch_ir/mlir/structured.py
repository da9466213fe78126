"""Reads the ops that have an iteration space: structured ops, and those of ``iree_linalg_ext``."""

from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import linalg

from dispatch_ir.families.summary import LINALG_EXT
from dispatch_ir.graph import (
    Access,
    Argument,
    Attention,
    Edge,
    Extract,
    LinalgExt,
    LoopIndex,
    Scalar,
    Shape,
    Size,
    Structured,
    Subscript,
)
from dispatch_ir.mlir.scalars import ScalarReader, index_op, read_subscripts
from dispatch_ir.mlir.use_def import attribute_of, is_structured, producer, reduction_loops, yielded
from dispatch_ir.mlir.values import ComplexValues, UnreadableError, Values, is_complex

_DIALECT = "iree_linalg_ext."
ATTENTION = f"{_DIALECT}online_attention"
GATHER = f"{_DIALECT}gather"
EDGES = "decomposition_config"
"""The one attribute of an attention in which IREE carries notes of ours along."""
_ATTENTION_ATTRIBUTES = {"indexing_maps", EDGES, "operandSegmentSizes"}


def has_iteration_space(op: ir.Operation) -> bool:
    """Tells whether ``read_nest`` is for an op."""
    return op.name == GATHER or is_structured(op) or _is_linalg_ext(op)


def read_nest(op: ir.Operation, values: ComplexValues) -> Structured | Attention | LinalgExt:
    """Reads a structured op, a gather, an online attention or another op of its dialect."""
    if op.name == ATTENTION:
        return _read_attention(op, values)
    if _is_linalg_ext(op):
        return _read_linalg_ext(op, values)
    return _read_gather(op, values) if op.name == GATHER else _read_structured(op, values)


def _read_structured(op: ir.Operation, values: ComplexValues) -> Structured:
    """Reads a generic or named ``linalg`` op. A complex operand or result becomes two."""
    maps = [attribute.value for attribute in linalg.get_indexing_maps(op)]
    block, accesses, arguments = op.regions[0].blocks[0], list[Access](), {}
    for at, (operand, indexing_map) in enumerate(zip(op.operands, maps, strict=True)):
        parts = values.parts(operand)
        if at < len(block.arguments):
            own = [Argument(part.element, n) for n, part in enumerate(parts, len(accesses))]
            arguments[block.arguments[at]] = own
        accesses += [Access(part, read_subscripts(indexing_map)) for part in parts]
    body = ScalarReader(block, {a: own[0] for a, own in arguments.items()}, values, arguments)
    yields = tuple(part for value in yielded(op) for part in body.parts(value))
    inputs = len(accesses) - len(yields)
    return Structured(
        op.name,
        _extents(accesses, maps[0].n_dims),
        reduction_loops(op),
        tuple(accesses[:inputs]),
        tuple(accesses[inputs:]),
        yields,
    )


def _is_linalg_ext(op: ir.Operation) -> bool:
    return op.name.removeprefix(_DIALECT).partition("_v")[0] in LINALG_EXT


def _read_linalg_ext(op: ir.Operation, values: ComplexValues) -> LinalgExt:
    if any(is_complex(operand.type) for operand in op.operands):
        raise UnreadableError(f"{op.name} is not supported on complex numbers")
    operands = tuple(values.parts(operand)[0] for operand in op.operands)
    inputs = len(operands) - len(op.results)
    return LinalgExt(
        op.name.removeprefix(_DIALECT),
        operands[:inputs],
        operands[inputs:],
        {name: _plain(op.attributes[name]) for name in op.attributes},
        read_region(op, values) if len(op.regions) else (),
    )


def read_region(op: ir.Operation, values: Values) -> tuple[Scalar, ...]:
    """Reads what an op's region yields."""
    block = op.regions[0].blocks[0]
    arguments = {arg: Argument(str(arg.type), i) for i, arg in enumerate(block.arguments)}
    return tuple(map(ScalarReader(block, arguments, values).read, yielded(op)))


def _plain(attribute: ir.Attribute) -> object:
    if isinstance(attribute, ir.DenseI64ArrayAttr):
        return tuple(attribute)
    return attribute.value if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr) else True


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


def _read_attention(op: ir.Operation, values: ComplexValues) -> Attention:
    """Reads an online attention as the plain attention that it was made from."""
    scores = list(op.regions[0].blocks[0].arguments)
    if yielded(op) != scores or not set(op.attributes) <= _ATTENTION_ATTRIBUTES:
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
        frozenset(edge for edge in Edge if edge.value in (attribute_of(op, EDGES) or ())),
    )


def is_copy(op: ir.Operation) -> bool:
    """Tells whether a generic op copies its one input, unchanged, to its one output."""
    if op.name != "linalg.generic" or len(op.operands) != 2:
        return False
    source, target = (attribute.value for attribute in linalg.get_indexing_maps(op))
    moves_nothing = source == target and source.is_permutation
    return bool(moves_nothing and yielded(op) == [op.regions[0].blocks[0].arguments[0]])


def read_padding(op: ir.Operation, values: Values) -> Scalar:
    """Reads the value that ``tensor.pad`` fills in."""
    return ScalarReader(op.regions[0].blocks[0], {}, values).read(yielded(op)[0])


def _accesses(
    operands: Sequence[ir.Value], maps: Sequence[ir.AffineMap], values: ComplexValues
) -> tuple[Access, ...]:
    tensors = (values.parts(value)[0] for value in operands)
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
