"""The entry points of the reader."""

import io
from dataclasses import dataclass

from iree.compiler import ir

from search_spaces.dispatch import Dispatch, Scalar, Store, Tensor, operands_of
from strategies.anatomy import Anatomy
from strategies.reading.bindings import read_bindings
from strategies.reading.signature import signature_of
from strategies.reading.tensors import GraphReader
from strategies.reading.values import UnreadableError
from strategies.site import Site

MAX_DEPTH = 200
"""The longest chain of ops in a dispatch. All that walks its graph does so by recursion."""
_TOO_DEEP = f"it chains more ops than the limit of {MAX_DEPTH}"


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
        anatomy = Anatomy(function)
        reader = GraphReader(anatomy)
        dispatch = _read_dispatch(anatomy, reader)
        return Reading(dispatch, anatomy.bindings, anatomy.scalars, reader.origins())


def site_of(function: ir.OpView) -> Site:
    """Copies a function of ``spec_view`` out of its program."""
    with function.context, ir.Location.unknown():
        module = ir.Module.create()
        function.operation.clone(ip=ir.InsertionPoint(module.body))
    bytecode = io.BytesIO()
    module.operation.write_bytecode(bytecode)
    return Site(ir.SymbolTable.get_symbol_name(function).value, bytecode.getvalue())


def _read_dispatch(anatomy: Anatomy, reader: GraphReader) -> Dispatch:
    signature = signature_of(anatomy)
    scalars = tuple(str(scalar.type) for scalar in anatomy.scalars)
    try:
        bindings = read_bindings(anatomy, reader)
    except UnreadableError as reason:
        return Dispatch(signature, (), scalars, (), None, str(reason))
    try:
        stores = _read_stores(anatomy, reader)
    except UnreadableError as reason:
        return Dispatch(signature, bindings, scalars, (), None, str(reason))
    return Dispatch(signature, bindings, scalars, stores, reader.root())


def _read_stores(anatomy: Anatomy, reader: GraphReader) -> tuple[Store, ...]:
    try:
        stores = tuple(reader.store(op) for op in anatomy.stores)
    except RecursionError:
        raise UnreadableError(_TOO_DEEP) from None
    level: set[Tensor | Scalar] = {store.tensor for store in stores}
    for _ in range(MAX_DEPTH):
        level = {operand for node in level for operand in operands_of(node)}
    if level:
        raise UnreadableError(_TOO_DEEP)
    return stores
