"""Forms the dispatches of a program with many weights, which stay in memory meanwhile.

IREE's bytecode at ``executable-sources`` spells the weights in hexadecimal. To write and to parse
that takes longer than a whole compile, and seven times their memory. So a child does what
``iree-compile`` would, through the same C interface, and takes the weights out before it writes.
"""

import ctypes
import io
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from iree.compiler.api import Output, Session, Source, ctypes_dl

from executors.spill import Data, Spilled, spilled
from tuner.frontend.constants import AS_ZIP, take_constants


def dispatches_and_weights(
    module: Data, flags: Sequence[str]
) -> tuple[bytes, list[str], Spilled, float]:
    """Compiles from ``input`` to ``executable-sources``. A process can do that only once.

    Returns:
        The module without its weights, their names, their compiled holder, and the CPU time.
    """
    start, kept = time.process_time(), spilled(module)
    ctypes_dl._initializeGlobalCL("iree-compile", *flags)
    session = Session()
    session.set_flags(AS_ZIP)
    forming = session.invocation()
    _bound(forming, "input", "executable-sources")
    if not (forming.parse_source(Source.open_file(session, str(kept.path))) and forming.execute()):
        raise ValueError("the program does not compile")
    seconds, sources = time.process_time() - start, forming.export_module()
    names, holder = take_constants(sources)
    sources.write_bytecode(bytecode := io.BytesIO())
    writing = session.invocation()
    _bound(writing, "hal", "end")
    writing.import_module(holder.operation)
    if not writing.execute():
        raise ValueError("the weights do not compile")
    with tempfile.TemporaryDirectory() as folder:
        output = Output.open_file(f"{folder}/weights")
        writing.output_vm_bytecode(output)
        output.keep()
        output.close()
        return bytecode.getvalue(), names, Spilled(Path(folder, "weights")), seconds


def _bound(invocation: object, first: str, last: str) -> None:
    """Sets the phases, for which the Python interface has no method."""
    for end, phase in (("From", first), ("To", last)):
        setter = getattr(ctypes_dl._dylib, f"ireeCompilerInvocationSetCompile{end}Phase")
        setter.argtypes, setter.restype = [ctypes.c_void_p, ctypes.c_char_p], None
        setter(vars(invocation)["_inv_p"], phase.encode())
