"""Parsing whole modules and finding one's way in them."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from iree.compiler import ir

from executors.spill import Data, Spilled
from tuner.errors import InputError

FUNCTIONS = ("util.func", "func.func")
CALLS = ("util.call", "func.call")


def parse(bytecode: Data, context: ir.Context | None = None) -> ir.Module:
    """Parses a module, by default into a context of its own."""
    if isinstance(bytecode, Spilled):
        return ir.Module.parseFile(str(bytecode.path), context or ir.Context())
    return ir.Module.parse(bytecode, context or ir.Context())


@contextmanager
def new_module() -> Iterator[ir.Module]:
    """Gives an empty module in a context of its own, with the insertion point in its body."""
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            yield module


def bytecode_of(module: ir.Module) -> bytes:
    """Serializes a module."""
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def spilled_bytecode(module: ir.Module) -> Spilled:
    """Serializes a module that may hold weights, with no copy in memory."""
    with tempfile.NamedTemporaryFile() as file:
        module.operation.write_bytecode(file)
        file.flush()
        return Spilled(Path(file.name))


def descendants(op: ir.OpView) -> Iterator[ir.OpView]:
    """Yields every op nested in an op, parents first."""
    for region in op.regions:
        for block in region:
            for child in block:
                yield child
                yield from descendants(child)


def symbol_name(op: ir.OpView) -> str:
    """Gives the name that an op defines."""
    name: bytes = op.attributes["sym_name"].value_bytes
    try:
        return name.decode()
    except UnicodeDecodeError:
        shown = name.decode(errors="replace")
        raise InputError(f"the name @{shown} is not UTF-8: save the program as that") from None


def host_functions(module: ir.Module) -> dict[str, ir.OpView]:
    """Gives the functions outside executables that have a body, by name."""
    return {
        symbol_name(op): op
        for op in module.body
        if op.operation.name in FUNCTIONS and len(op.regions[0].blocks)
    }


def called_ops(module: ir.Module, *functions: str) -> Iterator[ir.OpView]:
    """Yields the ops of some functions and, once each, of all functions that they may call."""
    unvisited = host_functions(module)
    pending = [unvisited.pop(function) for function in reversed(functions)]
    while pending:
        for op in descendants(pending.pop()):
            yield op
            if op.operation.name in CALLS and op.attributes["callee"].value in unvisited:
                pending.append(unvisited.pop(op.attributes["callee"].value))
