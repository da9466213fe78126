"""Writes modules as MLIR bytecode."""

import io

from iree.compiler import ir
from iree.compiler.passmanager import PassManager


def without_locations(source: str | bytes) -> bytes:
    """Parses a module in the current context, and drops what would become debug information."""
    operation = ir.Module.parse(source).operation
    PassManager.parse("builtin.module(strip-debuginfo)").run(operation)
    stream = io.BytesIO()
    operation.write_bytecode(stream)
    return stream.getvalue()
