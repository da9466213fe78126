"""Weights that an MLIR program names, and that lie in parameter archives such as ``.irpa``."""

from collections.abc import Sequence
from pathlib import Path

from iree.compiler import ir, passmanager

from dispatch_ir.archives import OWN_SCOPE, Parameters, map_archive, parameter_of
from executors.bundle import Archive
from executors.spill import Data, Spilled
from tuner.errors import InputError
from tuner.frontend.modules import parse, spilled_bytecode, symbol_name

_ANY_SIZE = 1 << 62


def open_archives(spellings: Sequence[str]) -> tuple[Archive, ...]:
    """Holds on to the files that ``--parameters`` names, and copies none."""
    archives = []
    for spelling in spellings:
        scope, _, name = spelling.rpartition("=")
        try:
            archives.append(Archive(scope, Spilled(Path(name)), Path(name)))
            parameters_in(archives[-1:])
        except (OSError, RuntimeError, ValueError):
            raise InputError(f"--parameters {spelling} is no readable archive") from None
    return tuple(archives)


def parameters_in(archives: Sequence[Archive]) -> Parameters:
    mapped = ((each.scope, map_archive(each.data.path, each.kind)) for each in archives)
    return {(scope, key): data for scope, entries in mapped for key, data in entries.items()}


def embed(program: Data, path: Path, archives: Sequence[str]) -> Spilled:
    """Gives a program with the weights from archives, each spelled ``FILE`` or ``SCOPE=FILE``."""
    try:
        module = parse(program)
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
    return spilled_bytecode(module)


def missing_weights(module: ir.Module, archives: Sequence[Archive] | None) -> list[str]:
    """Names the globals that lie in none of the archives. The tuner's own is taken on trust."""
    known, named = parameters_in(archives or ()), ((op, parameter_of(op)) for op in module.body)
    return [
        symbol_name(op)
        for op, name in named
        if name and name not in known and (archives is None or name[0] != OWN_SCOPE)
    ]
