"""Gives a program a rewritten version, and joins the versions of several targets in one file."""

import hashlib
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from iree.compiler import ir

from dispatch_ir.archives import OWN_SCOPE, write_archive
from dispatch_ir.rules import Report
from dispatch_ir.target import Target
from executors.base import Executor
from executors.bundle import Archive
from executors.spill import Data, Spilled, spilled
from rewrites.ir.graph import Graph
from rewrites.ir.printer import format_graph
from rewrites.mlir.globals import Constants
from rewrites.options import Options
from rewrites.recipes import Recipe, version_flag, version_in
from rewrites.versions import add_version, copy_versions, versions_of
from tuner.errors import TunerError
from tuner.frontend.archives import parameters_in
from tuner.frontend.modules import CALLS, called_ops, host_functions, parse, spilled_bytecode
from tuner.frontend.phases import advance, data_of, offloaded
from tuner.frontend.program import ASYNC_SUFFIX, Program, Version
from tuner.records import Rewriting

_ORIGINAL = "tuner.original"


def flag_for(recipe: Recipe, target: Target) -> str:
    """Gives the flag that selects one target's version under a recipe."""
    return version_flag(
        "rw" + hashlib.sha256(ascii((target.name, recipe)).encode()).hexdigest()[:6]
    )


def rewritten(
    program: Program,
    flags: Sequence[str],
    recipe: Recipe,
    options: Options,
    executor: Executor,
    timeout: float,
) -> Program:
    """Adds the version that some flags select. The rules run in a child.

    Raises:
        TunerError: If they fail or run out of time.
    """
    return explained(program, flags, recipe, options, executor, timeout, prints=False)[0]


def explained(
    program: Program,
    flags: Sequence[str],
    recipe: Recipe,
    options: Options,
    executor: Executor,
    timeout: float,
    *,
    prints: bool = True,
) -> tuple[Program, Rewriting]:
    """Does the same, and tells what the rules made of the graph."""
    name, original = version_in(flags), program.source.digest
    assert name
    build = advance(program.module, ("input", "abi"), flags, executor, timeout).result()
    wrapped = spilled(data_of(build, f"rewrite {program.path}"))
    shapes: dict[str, list[list[tuple[int, ...]]]] = {name: [] for name in program.functions}
    for call in program.calls:
        shapes[call.function].append([each.shape for each in call.inputs])
    arguments = shapes, program.archives, name, recipe, options, original, prints
    module, report, texts, archives = offloaded(
        _with_version, wrapped, *arguments, timeout=timeout, least_bytes=0
    )
    version = Version(
        name, tuple(report.applied), report.failures, original, tuple(report.choices.values())
    )
    changed = replace(
        program,
        module=module,
        source=module,
        is_converted=True,
        reading_seconds=build.seconds,
        archives=archives,
        version=version,
    )
    before, after = ("\n\n".join(texts[side::2]) for side in (0, 1))
    declined = tuple(dict.fromkeys(report.declined))
    return changed, Rewriting(before, after, dict(report.applied), declined)


def _with_version(
    bytecode: Data,
    shapes: Mapping[str, Sequence[Sequence[tuple[int, ...]]]],
    archives: tuple[Archive, ...] | None,
    name: str,
    recipe: Recipe,
    options: Options,
    original: str,
    prints: bool,
) -> tuple[Spilled, Report, list[str], tuple[Archive, ...] | None]:
    """``shapes`` has those of each function's calls. The version's archive replaces the old."""
    module = parse(bytecode)
    if name in versions_of(module):
        return spilled_bytecode(module), Report(), [], archives
    calls = (op for op in called_ops(module, *shapes) if op.operation.name in CALLS)
    called = {*shapes, *(op.attributes["callee"].value for op in calls)}
    functions = {
        key: (op, shapes.get(key.removesuffix(ASYNC_SUFFIX), ()))
        for key, op in host_functions(module).items()
        if key in called
    }
    constants = Constants(module, name, None if archives is None else parameters_in(archives))
    texts: list[str] = []

    def show(*graphs: Graph) -> None:
        texts.extend(map(format_graph, graphs if prints else ()))

    report = add_version(module, functions, name, recipe, options, constants, show)
    module.operation.attributes[_ORIGINAL] = ir.StringAttr.get(original, module.context)
    if archives is not None and constants.archived:
        with tempfile.TemporaryDirectory() as folder:
            write_archive(path := Path(folder, "weights.irpa"), constants.archived)
            archives = (
                *(each for each in archives if each.path),
                Archive(OWN_SCOPE, Spilled(path)),
            )
    return spilled_bytecode(module), report, texts, archives


def beside(
    program: Program, existing: Path, kept: Collection[str], timeout: float
) -> Spilled | None:
    """Gives a file that serves a program, and the exports for which another file was written.

    Args:
        kept: The versions that those exports select.

    Returns:
        ``None`` if the other file is not of the same original.
    """
    other, original = (
        Spilled(existing),
        program.version.original if program.version else program.source.digest,
    )
    if other.digest == original:
        return program.source
    try:
        return offloaded(
            _joined, other, program.source, bool(program.version), original, kept, timeout=timeout
        )
    except TunerError:
        return None


def _joined(
    other: Data, own: Spilled, has_version: bool, original: str, kept: Collection[str]
) -> Spilled | None:
    try:
        source = parse(other)
    except ir.MLIRError:
        return None
    attributes = source.operation.attributes
    if _ORIGINAL not in attributes or attributes[_ORIGINAL].value != original:
        return None
    if not has_version:
        return spilled(other)
    goal = parse(own, source.context)
    copy_versions(source, goal, set(kept) - versions_of(goal))
    return spilled_bytecode(goal)
