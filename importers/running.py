"""Runs an importer in a child under limits, since a damaged model can crash or hang it."""

import importlib
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from dispatch_ir.archives import OWN_SCOPE
from dispatch_ir.sample import Array
from executors.bundle import Archive
from executors.processes.host import Host
from executors.processes.supervisor import ResourceLimits, describe_exit
from executors.spill import Spilled
from importers.errors import ImportTimeoutError, ModelError
from importers.formats import Model, format_of

REFUSED = 2
"""The exit status of a child whose output is not a program, but the reason why there is none."""

IS_CONFINED = ContextVar("is_confined", default=False)
"""Set by a caller that is itself a child under limits, and so need not start another."""

_DIAGNOSTIC = re.compile(r"error: (.+)")
_LONGEST_LINE = 1000
_MOST_FRAMES = 10_000
"""Sizes are defined in terms of each other, as deep as a model has layers."""


def import_model(model: Model, timeout: float) -> Spilled:
    """Gives bytecode that holds all weights, and in which a model has the sizes of its inputs.

    Raises:
        ModelError: If the model or a size is at fault, or an extra is missing.
        ImportTimeoutError: If it was stopped.
    """
    return _call("convert", model, (), timeout)


def import_with_archive(model: Model, timeout: float) -> tuple[Spilled, Archive]:
    """Gives a model that takes its large weights from an archive, and that archive."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.irpa")
        program = import_model(replace(model, archive=path), timeout)
        return program, Archive(OWN_SCOPE, Spilled(path))


def ask(model: Model, function: str, *arguments: object, timeout: float) -> Any:
    """Calls ``outputs`` or ``single_ops``, which ``Format`` describes."""
    return pickle.loads(_call(function, model, arguments, timeout).read())


def peer(model: Model, values: Sequence[Array], threads: int) -> Callable[[], object]:
    """Loads a model's own runtime in this process, and gives one call of it."""
    return _function("peer", model)(model, values, threads)  # type: ignore[no-any-return]


def perform(function: str, model: Model, *arguments: object) -> bytes:
    """Calls an importer in this process."""
    sys.setrecursionlimit(max(_MOST_FRAMES, sys.getrecursionlimit()))
    result = _function(function, model)(model, *arguments)
    return result if isinstance(result, bytes) else pickle.dumps(result)


def _function(name: str, model: Model) -> Any:
    kind = format_of(model.path)
    assert kind
    return getattr(importlib.import_module(f"{__package__}.{kind.module}"), name)


def _call(function: str, model: Model, arguments: tuple[object, ...], timeout: float) -> Spilled:
    kind = format_of(model.path)
    assert kind
    kind.require_installed()
    if IS_CONFINED.get():
        return Spilled(perform(function, model, *arguments))
    resources = ResourceLimits.of_machine()
    with closing(Host(preload=[])) as host, host.folder() as folder:
        output = folder / "output"
        request = pickle.dumps((function, (model, *arguments), str(output)))
        ended = host.command([sys.executable, "-P", "-m", __package__], request, resources, timeout)
        if ended.code == 0:
            return Spilled(output)
        if ended.code is None:
            raise ImportTimeoutError(f"importing {model.path} was stopped after {timeout:.3g} s")
        if ended.code == REFUSED and output.exists():
            reasons = [output.read_text(encoding="utf-8"), *_DIAGNOSTIC.findall(ended.stderr)[:1]]
        else:
            crash = f"{model.path} may be damaged, as its importer {describe_exit(ended.code)}"
            reasons = [crash, *ended.stderr.strip().splitlines()[-1:]]
    lines = ": ".join(reasons).splitlines()
    raise ModelError("\n".join(line[:_LONGEST_LINE] for line in lines))
