"""The bytes of a program's weights.

IREE packs them into attributes that the bindings cannot look into. Its compiler can write them
out, though: a module file is also a ZIP archive of the constants that have a MIME type.
"""

import struct
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import util

from dispatch_ir.sample import Array
from executors.base import Executor
from executors.spill import Data, Spilled, spilled
from tuner.frontend.modules import bytecode_of, descendants, parse, spilled_bytecode
from tuner.frontend.phases import data_of

AS_ZIP = "--iree-vm-emit-polyglot-zip=true"

_ZIP_HEADER = struct.Struct("<26x2H")
"""That of a member. It ends with the lengths of the two fields that follow it."""


def parameter_name(scope: str, key: str) -> str:
    """Gives the name among a listing's constants of a weight that lies in an archive."""
    return f"{scope}::{key}"


def split_constants(bytecode: Data) -> tuple[bytes, list[str], Spilled]:
    """Does what ``take_constants`` does, to bytecode."""
    names, holder = take_constants(module := parse(bytecode))
    return bytecode_of(module), names, spilled_bytecode(holder)


def take_constants(module: ir.Module | ir.Operation) -> tuple[list[str], ir.Module]:
    """Replaces the value of each ``util.buffer.constant`` in the host code by a name.

    Returns:
        The names, and a module that holds their values.
    """
    body = module.operation.regions[0].blocks[0]
    hosts = (op for op in body if op.operation.name != "hal.executable")
    ops = [
        op for host in hosts for op in descendants(host) if isinstance(op, util.BufferConstantOp)
    ]
    values = dict.fromkeys(op.value for op in ops)
    names = {value: f"constant{index}" for index, value in enumerate(values)}
    holder = _returning(names, module.context)
    for op in ops:
        op.attributes["value"] = ir.StringAttr.get(names[op.value], module.context)
    return list(names.values()), holder


def read_constants(
    names: Sequence[str], holder: Data, executor: Executor, timeout: float
) -> dict[str, Array]:
    """Compiles a holder, and gives the bytes for each name."""
    if not names:
        return {}
    build = executor.compile(holder, ["--compile-from=hal", AS_ZIP], None, timeout)
    return constants_in(names, spilled(data_of(build.result(), "read the weights")))


def constants_in(names: Sequence[str], compiled: Spilled) -> dict[str, Array]:
    """Maps them from a compiled holder, which stores them as they are. A trace reads few."""
    data, constants = np.asarray(np.memmap(compiled.path, np.uint8, "r")), {}
    with zipfile.ZipFile(compiled.path) as archive:
        for member in archive.infolist():
            start = member.header_offset + _ZIP_HEADER.size
            start += sum(_ZIP_HEADER.unpack_from(data.data, member.header_offset))
            constants[PurePosixPath(member.filename).stem] = data[start : start + member.file_size]
    return {name: constants[name] for name in names}


def _returning(names: Mapping[ir.Attribute, str], context: ir.Context) -> ir.Module:
    """Builds a module with a function that returns each value as a buffer."""
    with context, ir.Location.unknown():
        module = ir.Module.create()
        kind = ir.FunctionType.get([], [ir.Type.parse("!util.buffer")] * len(names))
        function = util.FuncOp("main", ir.TypeAttr.get(kind), ip=ir.InsertionPoint(module.body))
        with ir.InsertionPoint(function.regions[0].blocks.append()):
            buffers = [
                util.buffer_constant(value, name=name, mime_type="application/octet-stream")
                for value, name in names.items()
            ]
            util.ReturnOp(buffers)
    return module
