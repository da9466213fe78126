"""Weights that an MLIR program names, and that lie in parameter archives such as ``.irpa``."""

import codecs
from collections.abc import Sequence
from pathlib import Path

from iree.compiler import ir, passmanager

from tuner.errors import InputError
from tuner.frontend.modules import bytecode_of, parse, symbol_name

_ANY_SIZE = 1 << 62
_REFERENCES = ("#flow.parameter.named", "#stream.parameter.named")


def embed(path: Path, archives: Sequence[str]) -> bytes:
    """Gives a program with the weights from archives, each spelled ``FILE`` or ``SCOPE=FILE``."""
    try:
        module = parse(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except ir.MLIRError as error:
        raise InputError(f"{path}: {error.error_diagnostics[0].message}") from None
    for archive in archives:
        options = f'paths="{archive}" maximum-size={_ANY_SIZE}'
        try:
            passes = f"builtin.module(iree-io-import-parameters{{{options}}})"
            passmanager.PassManager.parse(passes, module.context).run(module.operation)
        except (ValueError, ir.MLIRError):
            raise InputError(
                f"--parameters {archive} is no readable archive, or does not fit {path}"
            ) from None
    return bytecode_of(module)


def missing_weights(module: ir.Module) -> list[str]:
    """Names the globals whose values are still in an archive."""
    values = (
        (op, op.attributes["initial_value"])
        for op in module.body
        if op.operation.name == "util.global" and "initial_value" in op.attributes
    )
    return [
        symbol_name(op)
        for op, value in values
        if type(value) is ir.Attribute and str(value).startswith(_REFERENCES)
    ]
