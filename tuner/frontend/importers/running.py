"""Runs an importer in a child under limits, since a damaged model can crash or hang it."""

import importlib
import pickle
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from dispatch_ir.archives import OWN_SCOPE
from executors.bundle import Archive
from executors.processes.host import Host
from executors.processes.supervisor import ResourceLimits, describe_exit
from executors.spill import Spilled
from tuner.errors import InputError, TunerError
from tuner.frontend.importers.formats import Model, format_of

REFUSED = 2
"""The exit status of a child whose output is not a program, but the reason why there is none."""

IS_CONFINED = ContextVar("is_confined", default=False)
"""Set by a caller that is itself a child under limits, and so need not start another."""

_DIAGNOSTIC = re.compile(r"error: (.+)")


def import_program(model: Model, archives: Sequence[str], timeout: float) -> Spilled:
    """Gives bytecode that holds all weights, and in which a model has the sizes of its inputs.

    Raises:
        InputError: If the model, an input or an archive is at fault, or an extra is missing.
    """
    if (kind := format_of(model.path)) is None:
        return _call(model.path, ("archives", "embed", (model.path, archives)), timeout)
    if archives:
        raise InputError(f"{kind.name} models name their own weights: leave --parameters out")
    kind.require_installed()
    return _call(model.path, (kind.suffix, "convert", (model,)), timeout)


def import_with_archive(
    model: Model, archives: Sequence[str], timeout: float
) -> tuple[Spilled, Archive]:
    """Gives a model that takes its large weights from an archive, and that archive."""
    if model.path.suffix.lower() != ".onnx":
        raise InputError(
            "only ONNX and MLIR keep weights in archives: leave --external-weights out"
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.irpa")
        program = import_program(replace(model, archive=path), archives, timeout)
        return program, Archive(OWN_SCOPE, Spilled(path))


def ask(model: Model, function: str, *arguments: object, timeout: float) -> Any:
    """Calls another of the functions that ``Format`` lists."""
    kind = format_of(model.path)
    assert kind
    answer = _call(model.path, (kind.suffix, function, (model, *arguments)), timeout)
    return pickle.loads(answer.read())


def perform(module: str, function: str, arguments: tuple[object, ...]) -> bytes:
    """Calls an importer in this process."""
    result = getattr(importlib.import_module(f"{__package__}.{module}"), function)(*arguments)
    return result if isinstance(result, bytes) else pickle.dumps(result)


def _call(path: Path, call: tuple[str, str, tuple[object, ...]], timeout: float) -> Spilled:
    if IS_CONFINED.get():
        return Spilled(perform(*call))
    resources = ResourceLimits.of_machine()
    with closing(Host(preload=[])) as host, host.folder() as folder:
        output = folder / "output"
        request = pickle.dumps((*call, str(output)))
        ended = host.command([sys.executable, "-P", "-m", __package__], request, resources, timeout)
        if ended.code == 0:
            return Spilled(output)
        if ended.code is None:
            raise TunerError(f"importing {path} was stopped after {timeout:.3g} s")
        if ended.code == REFUSED and output.exists():
            reasons = [output.read_text(encoding="utf-8"), *_DIAGNOSTIC.findall(ended.stderr)[:1]]
        else:
            crash = f"{path} may be damaged, as its importer {describe_exit(ended.code)}"
            reasons = [crash, *ended.stderr.strip().splitlines()[-1:]]
    raise InputError(": ".join(each[:500] for each in reasons))
