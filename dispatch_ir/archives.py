"""Parameter archives: weights that lie outside a program, and are mapped rather than read."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from iree import runtime as rt
from iree.compiler import ir

from dispatch_ir.mlir.use_def import attribute_of
from dispatch_ir.sample import Array

OWN_SCOPE = "tuned"
"""Of the archives that the tuner writes."""
LEAST_BYTES = 16 << 10
"""Smaller weights stay in the program."""

Parameters = Mapping[tuple[str, str], Array]
"""The bytes of each parameter, by its scope and its key."""

_NAMED = re.compile(r'#(?:flow|stream)\.parameter\.named<(?:"([^"]*)"::)?"([^"]*)"')


def open_archive(path: Path, kind: str) -> rt.ParameterIndex:
    """``kind`` is a suffix such as ``irpa``."""
    entries = rt.ParameterIndex()
    entries.load(str(path), format=kind)
    return entries


def map_archive(path: Path, kind: str) -> dict[str, Array]:
    """Gives the bytes of each key."""
    file, found = np.asarray(np.memmap(path, np.uint8, "r")), {}
    for key, entry in open_archive(path, kind).items():
        if entry.is_splat:
            found[key] = np.resize(np.frombuffer(entry.splat_pattern, np.uint8), entry.length)
        else:
            found[key] = file[entry.file_storage[1] :][: entry.length]
    return found


def write_archive(path: Path, arrays: Mapping[str, Array]) -> None:
    entries = rt.ParameterIndex()
    for key, array in arrays.items():
        entries.add_buffer(key, array.reshape(-1).view(np.uint8))
    entries.create_archive_file(str(path))


def parameter_of(op: ir.OpView) -> tuple[str, str] | None:
    """Gives the scope and the key of a global whose value lies in an archive."""
    value = attribute_of(op, "initial_value") if op.operation.name == "util.global" else None
    found = type(value) is ir.Attribute and _NAMED.match(str(value))
    return (found[1] or "", found[2]) if found else None


def declare_parameter(name: str, key: str, kind: ir.Type) -> None:
    """Adds a global for a key of the tuner's own archive."""
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(kind),
        "initial_value": ir.Attribute.parse(
            f'#flow.parameter.named<"{OWN_SCOPE}"::"{key}"> : {kind}'
        ),
    }
    ir.Operation.create("util.global", attributes=attributes)


def load_global(name: str, kind: ir.Type) -> ir.Value:
    attributes = {"global": ir.FlatSymbolRefAttr.get(name), "is_immutable": ir.UnitAttr.get()}
    return ir.Operation.create("util.global.load", [kind], attributes=attributes).result
