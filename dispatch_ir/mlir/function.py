"""Reads a dispatch function into its graph and its signature."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass

from iree.compiler import ir

from dispatch_ir.graph import Dispatch, Scalar, Tensor, TensorStore, operands_of
from dispatch_ir.mlir.bindings import read_bindings
from dispatch_ir.mlir.tensors import GraphReader
from dispatch_ir.mlir.use_def import UseDefGraph, dynamic_sizes, nested_ops, producer
from dispatch_ir.mlir.values import UnreadableError
from dispatch_ir.problem import Site

MAX_DEPTH = 200
"""The longest chain of ops in a dispatch. All that walks its graph does so by recursion."""
_TOO_DEEP = f"it chains more ops than the limit of {MAX_DEPTH}"

_DIGITS = 16
# These follow from the others, and an op has them or not depending on how it was made.
_DERIVED_ATTRIBUTES = ("linalg.memoized_indexing_maps", "operandSegmentSizes")


@dataclass(frozen=True)
class Reading:
    """A dispatch, with the value in its function of each binding, scalar and tensor."""

    dispatch: Dispatch
    bindings: list[ir.Value]
    scalars: list[ir.Value]
    tensors: dict[Tensor, ir.Value]


def read_function(function: ir.OpView) -> Reading:
    """Reads one function of ``spec_view``. What cannot be read is said in ``unreadable``."""
    with function.context:
        use_def = UseDefGraph(function)
        reader = GraphReader(use_def)
        dispatch = _read_dispatch(use_def, reader)
        return Reading(dispatch, use_def.bindings, use_def.scalars, reader.origins())


def site_of(function: ir.OpView) -> Site:
    """Copies a function of ``spec_view`` out of its program."""
    with function.context, ir.Location.unknown():
        module = ir.Module.create()
        function.operation.clone(ip=ir.InsertionPoint(module.body))
    bytecode = io.BytesIO()
    module.operation.write_bytecode(bytecode)
    return Site(ir.SymbolTable.get_symbol_name(function).value, bytecode.getvalue())


def _read_dispatch(use_def: UseDefGraph, reader: GraphReader) -> Dispatch:
    signature = signature_of(use_def)
    scalars = tuple(str(scalar.type) for scalar in use_def.scalars)
    try:
        bindings = read_bindings(use_def, reader)
    except UnreadableError as reason:
        return Dispatch(signature, (), scalars, (), None, str(reason))
    try:
        stores = _read_stores(use_def, reader)
    except UnreadableError as reason:
        return Dispatch(signature, bindings, scalars, (), None, str(reason))
    return Dispatch(signature, bindings, scalars, stores, reader.root())


def _read_stores(use_def: UseDefGraph, reader: GraphReader) -> tuple[TensorStore, ...]:
    try:
        stores = tuple(store for op in use_def.stores for store in reader.stores(op))
    except RecursionError:
        raise UnreadableError(_TOO_DEEP) from None
    level: set[Tensor | Scalar] = {store.tensor for store in stores}
    for _ in range(MAX_DEPTH):
        level = {operand for node in level for operand in operands_of(node)}
    if level:
        raise UnreadableError(_TOO_DEEP)
    return stores


def signature_of(use_def: UseDefGraph) -> str:
    """Hashes the graph, leaving out names, locations, the prologue and buffer offsets."""
    return hashlib.sha256("\n".join(_lines(use_def)).encode()).hexdigest()[:_DIGITS]


def _lines(use_def: UseDefGraph) -> Iterator[str]:
    leaves = [*use_def.bindings, *use_def.scalars]
    numbers = {value: number for number, value in enumerate(leaves)}

    def numbered(values: list[ir.Value]) -> list[str]:
        return [f"{numbers.setdefault(v, len(numbers))}:{_format_type(v.type)}" for v in values]

    for binding in use_def.bindings:
        yield f"binding {numbered([binding, *dynamic_sizes(binding)])}"
    producers = [producer(use.value) for use in use_def.uses if use.value not in leaves]
    for top in dict.fromkeys([*use_def.stores, *producers]):
        for op in reversed(list(nested_ops(top))):
            arguments = [a for region in op.regions for block in region for a in block.arguments]
            values = [numbered(list(group)) for group in (op.operands, op.results, arguments)]
            yield f"{op.name} {values} {_format_attributes(op)}"


def _format_type(type_: ir.Type) -> str:
    """A memref's layout is left out, since it holds the buffer's offset."""
    if isinstance(type_, ir.MemRefType):
        return f"memref {type_.shape} {type_.element_type}"
    return str(type_)


def _format_attributes(op: ir.Operation) -> list[str]:
    if op.name == "memref.assume_alignment":
        return []
    names = sorted(name for name in op.attributes if name not in _DERIVED_ATTRIBUTES)
    return [f"{name}={op.attributes[name]}" for name in names]
