"""The bytes of a program's weights.

IREE packs them into attributes that the bindings cannot look into. Its compiler can write them
out, though: a module file is also a ZIP archive of the constants that have a MIME type.
"""

import shutil
import tempfile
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

_LEAST_MAPPED_BYTES = 1 << 20


def parameter_name(scope: str, key: str) -> str:
    """Gives the name among a listing's constants of a weight that lies in an archive."""
    return f"{scope}::{key}"


def split_constants(bytecode: Data) -> tuple[bytes, list[str], Spilled]:
    """Replaces the value of each ``util.buffer.constant`` in the host code by a name.

    Returns:
        The module that is left, the names, and a module that holds their values.
    """
    module = parse(bytecode)
    hosts = (op for op in module.body if op.operation.name != "hal.executable")
    ops = [
        op for host in hosts for op in descendants(host) if isinstance(op, util.BufferConstantOp)
    ]
    values = dict.fromkeys(op.value for op in ops)
    names = {value: f"constant{index}" for index, value in enumerate(values)}
    holder = _returning(names, module.context) if names else Spilled(b"")
    for op in ops:
        op.attributes["value"] = ir.StringAttr.get(names[op.value], module.context)
    return bytecode_of(module), list(names.values()), holder


def read_constants(
    names: Sequence[str], holder: Data, executor: Executor, timeout: float
) -> dict[str, Array]:
    """Gives the bytes for each name. They are mapped from disk, since a trace reads few of them."""
    if not names:
        return {}
    flags = ["--compile-from=hal", "--iree-vm-emit-polyglot-zip=true"]
    build = executor.compile(holder, flags, None, timeout)
    weights = spilled(data_of(build.result(), "read the weights"))
    with zipfile.ZipFile(weights.path) as archive:
        files = {PurePosixPath(file).stem: file for file in archive.namelist()}
        return {name: _mapped(archive, files[name]) for name in names}


def _mapped(archive: zipfile.ZipFile, name: str) -> Array:
    if archive.getinfo(name).file_size < _LEAST_MAPPED_BYTES:
        return np.frombuffer(archive.read(name), np.uint8)
    with tempfile.TemporaryFile() as file, archive.open(name) as contents:
        shutil.copyfileobj(contents, file)
        return np.asarray(np.memmap(file, np.uint8, "r"))


def _returning(names: Mapping[ir.Attribute, str], context: ir.Context) -> Spilled:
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
    return spilled_bytecode(module)
