"""Dispatch functions as a tuning spec sees them."""

import io

from iree.compiler import ir
from iree.compiler.passmanager import PassManager

MATERIALIZE_ENCODINGS = "iree-codegen-materialize-device-encoding"
"""IREE runs this pass after a spec. Ours run it first, to see ``mmt4d`` and its packs."""

_FUNCTION_PASSES = (
    "iree-codegen-type-propagation",
    "iree-codegen-bubble-up-ordinal-ops",
    "iree-codegen-bufferize-copy-only-dispatches",
    "iree-codegen-decompose-softmax",
    "iree-linalg-ext-convert-attention-to-online-attention",
    MATERIALIZE_ENCODINGS,
)
_PIPELINE = (
    "builtin.module(hal.executable(hal.executable.variant("
    "iree-codegen-configuration-preprocessing-pipeline,"
    f"builtin.module(func.func({','.join(_FUNCTION_PASSES)})))))"
)


def spec_view(module: ir.Module) -> list[ir.OpView]:
    """Runs, in place, the passes that lead from ``executable-sources`` up to a spec's matchers.

    Returns:
        The dispatch functions, in the module's order.
    """
    PassManager.parse(_PIPELINE, module.context).run(module.operation)
    return dispatch_functions(module)


def dispatch_functions(module: ir.Module) -> list[ir.OpView]:
    """Lists the functions that a program's executables define."""
    ops = [module.operation]
    for name in ("hal.executable", "hal.executable.variant", "builtin.module", "func.func"):
        ops = [child for op in ops for child in _children(op) if child.operation.name == name]
    return [function for function in ops if _children(function)]


def _children(op: ir.OpView) -> list[ir.OpView]:
    return [child for region in op.regions for block in region for child in block]


def without_locations(source: str | bytes) -> bytes:
    """Parses a module in the current context, and drops what would become debug information."""
    operation = ir.Module.parse(source).operation
    PassManager.parse("builtin.module(strip-debuginfo)").run(operation)
    stream = io.BytesIO()
    operation.write_bytecode(stream)
    return stream.getvalue()
