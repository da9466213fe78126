"""Imports a model once for all runs that have the same files and sizes."""

import contextlib
import importlib.util
import math
import mmap
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from dispatch_ir.archives import OWN_SCOPE
from executors.bundle import Archive
from executors.processes.supervisor import ChildError
from executors.spill import Spilled
from importers.formats import Model, format_of
from importers.running import IS_CONFINED, import_model, import_with_archive
from tuner.cache import CacheEntry
from tuner.errors import translating_model_errors
from tuner.frontend.binding import CallShapes
from tuner.frontend.phases import in_child

_Result = TypeVar("_Result")
_EXTERNAL = re.compile(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
"""How ONNX starts to name a file of weights, up to the length of that name."""


def imported(
    model: Model, has_archive: bool, timeout: float
) -> tuple[Spilled, tuple[Archive, ...]]:
    """Gives the program, and its archive if it is to have one."""
    calls = model.shapes.calls if isinstance(model.shapes, CallShapes) else None
    data = [Path(text.partition("@")[2]) for call in calls or () for text in call if "@" in text]
    files = [model.path, *_weight_files(model.path), *data]
    digests = [
        Spilled(path).digest if os.access(path, os.R_OK) and path.is_file() else ""
        for path in files
    ]
    settings = model.path.suffix, calls, model.function, model.fixed_cache, has_archive
    entry = CacheEntry("imported", digests, settings, list(_libraries(model.path)))
    if kept := entry.read():
        return kept.files[0], tuple(Archive(OWN_SCOPE, each) for each in kept.files[1:])
    if has_archive:
        program, *archives = from_importer(import_with_archive, model, timeout=timeout)
    else:
        program, archives = from_importer(import_model, model, timeout=timeout), []
    entry.write(None, [program, *(each.data for each in archives)])
    return program, tuple(archives)


def from_importer(
    function: Callable[..., _Result], model: Model, *arguments: object, timeout: float
) -> _Result:
    """Calls a function of ``importers.running``, and raises its errors as the tuner's.

    A fork of a warm process saves a second of imports, and ONNX's libraries can share one with
    IREE's. After a crash there, a process of the importer's own tells the cause.
    """
    deadline = time.monotonic() + timeout
    if model.path.suffix.lower() == ".onnx" and not IS_CONFINED.get():
        with contextlib.suppress(ChildError):
            return in_child(_confined, Path.cwd(), function, (model, *arguments), timeout=timeout)
    with translating_model_errors():
        return function(model, *arguments, timeout=max(0.0, deadline - time.monotonic()))


def _confined(
    folder: Path, function: Callable[..., _Result], arguments: Sequence[object]
) -> _Result:
    os.chdir(folder)
    IS_CONFINED.set(True)
    with translating_model_errors():
        return function(*arguments, timeout=math.inf)


def _weight_files(path: Path) -> list[Path]:
    if not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        ends = [(found.end(), found[1]) for found in _EXTERNAL.finditer(data)]
        names = {data[at : at + (size[0] & 0x7F) + 0x80 * sum(size[1:])] for at, size in ends}
    return [path.parent / os.fsdecode(name) for name in sorted(names) if b"\0" not in name]


def _libraries(path: Path) -> Iterator[int]:
    """Yields when each of those that read the format was installed."""
    kind = format_of(path)
    for name in kind.packages if kind else ():
        found = importlib.util.find_spec(name)
        yield Path(found.origin).stat().st_mtime_ns if found and found.origin else 0
