"""The bytes of a program's weights.

IREE packs them into attributes that the bindings cannot look into. Its compiler can write them
out, though: a module file is also a ZIP archive of the constants that have a MIME type.
"""

import io
import zipfile
from collections.abc import Sequence
from pathlib import PurePosixPath

from iree.compiler import ir
from iree.compiler.dialects import util

from executors.interface import Executor
from tuner.programs.modules import bytecode_of, descendants
from tuner.programs.phases import output_of


def read_constants(
    module: ir.Module, executor: Executor, timeout: float
) -> dict[ir.Attribute, bytes]:
    """Gives the contents of each ``util.buffer.constant`` in the host code, by its value."""
    hosts = (op for op in module.body if op.operation.name != "hal.executable")
    ops = [op for host in hosts for op in descendants(host)]
    values = list({op.value: None for op in ops if isinstance(op, util.BufferConstantOp)})
    if not values:
        return {}
    flags = ["--compile-from=hal", "--iree-vm-emit-polyglot-zip=true"]
    build = executor.compile(_returning(values, module.context), flags, None, timeout)
    with zipfile.ZipFile(io.BytesIO(output_of(build.result(), "read the weights"))) as archive:
        files = {PurePosixPath(name).stem: archive.read(name) for name in archive.namelist()}
    return {value: files[f"constant{index}"] for index, value in enumerate(values)}


def _returning(values: Sequence[ir.Attribute], context: ir.Context) -> bytes:
    """Builds a module with a function that returns each value as a buffer."""
    with context, ir.Location.unknown():
        module = ir.Module.create()
        kind = ir.FunctionType.get([], [ir.Type.parse("!util.buffer")] * len(values))
        function = util.FuncOp("main", ir.TypeAttr.get(kind), ip=ir.InsertionPoint(module.body))
        with ir.InsertionPoint(function.regions[0].blocks.append()):
            buffers = [
                util.buffer_constant(
                    value, name=f"constant{index}", mime_type="application/octet-stream"
                )
                for index, value in enumerate(values)
            ]
            util.ReturnOp(buffers)
    return bytecode_of(module)
