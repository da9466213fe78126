"""Runs ``iree-compile`` under limits: on one candidate, or on a whole program."""

import functools
import hashlib
import io
import pickle
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cloudpickle
from iree.compiler import ir

from dispatch_ir.mlir.view import without_locations
from dispatch_ir.problem import RefusedError
from executors.base import AnyTask, Build, CustomTask, Task
from executors.cpu_check import cpu_check_for
from executors.custom_builder import build_custom
from executors.outcome import Failure, Status
from executors.processes.host import Exit, Host
from executors.processes.supervisor import (
    ChildError,
    ChildTimeoutError,
    ResourceLimits,
    describe_exit,
)
from executors.runners.base import Slot
from executors.spill import Data, contents_of
from executors.toolchain import CPU_CHECK, ONE_THREAD, WITH_CPU_CHECK, compiler_path, spec_flag
from search_spaces.space import DEFAULT, Config
from strategies.registry import install_strategy, strategy_named
from strategies.spec.indexing import SPEC_PASS
from strategies.spec.linking import Assignment
from strategies.spec.writer import applied_signature, needs_one_thread, open_spec

_ERROR = re.compile(r"^(?:<stdin>:(?P<line>\d+):\d+: |.*?)error: (?P<message>.+)", re.I | re.M)
_NO_MEMORY = re.compile("out of memory|bad_alloc|Cannot allocate memory|failed to map segment")

_TRIAL_FLAGS = (
    "--compile-from=executable-sources",
    ONE_THREAD,
    "--mlir-print-op-on-diagnostic=false",
    "--iree-vm-emit-polyglot-zip=true",
)
_MLIR_TIMEOUT = 10.0
"""The least time for work with the MLIR bindings, however tight the compiler's own limit is."""


def compile_source(
    host: Host,
    resources: ResourceLimits,
    source: Data,
    flags: Sequence[str],
    spec: str | None,
    timeout: float,
) -> Build:
    """Compiles MLIR text or bytecode. Intermediate phases come out as bytecode."""
    with host.folder() as folder:
        output = folder / "output"
        command = [
            compiler_path(),
            "-",
            *(f for f in flags if f != WITH_CPU_CHECK),
            "-o",
            str(output),
        ]
        if any(flag.lstrip("-").startswith("compile-to") for flag in flags):
            command.append("--emit-mlir-bytecode")
        if WITH_CPU_CHECK in flags and (check := cpu_check_for(flags)):
            (folder / "check.mlir").write_text(check, encoding="utf-8")
            command.append(f"{CPU_CHECK}={folder / 'check.mlir'}")
        if spec is not None:
            (folder / "spec.mlir").write_text(spec, encoding="utf-8")
            command += [
                spec_flag(flags, folder / "spec.mlir"),
                *[ONE_THREAD] * needs_one_thread(spec),
            ]
        ended = host.command(command, source, resources, timeout)
        if ended.code == 0 and output.exists():
            return Build(Status.OK, "", contents_of(output), ended.stderr, ended.cpu_seconds)
    if ended.code is None:
        status, reason = Status.COMPILE_TIMEOUT, f"the compiler was stopped after {timeout:.3g} s"
    else:
        status, reason = Status.COMPILE_ERROR, _reason(ended, ended.code, resources)
    return Build(status, reason, b"", ended.stderr, ended.cpu_seconds)


def _reason(ended: Exit, code: int, resources: ResourceLimits) -> str:
    """Picks the line of the diagnostics that says most."""
    if _NO_MEMORY.search(ended.stderr):
        return f"{Failure.OUT_OF_MEMORY} (the limit is {resources.memory >> 20} MiB)"
    if error := _ERROR.search(ended.stderr):
        place = f"line {error['line']}: " if error["line"] else ""
        return f"{place}{error['message']}"[:400]
    lines = ended.stderr.strip().splitlines()
    if code > 0 and lines:
        return lines[0].removeprefix(f"{compiler_path()}: ")[:400]
    assertions = [line[line.index("Assertion") :][:300] for line in lines if "Assertion" in line]
    return ": ".join([f"the compiler {describe_exit(code)}", *assertions[:1]])


def build_candidate(slot: Slot, task: AnyTask, config: Config, timeout: float) -> Build:
    """Compiles a task under a config."""
    if isinstance(task, CustomTask):
        return build_custom(slot, task, config, timeout)
    return _build_dispatch(slot, task, config, timeout)


def _build_dispatch(slot: Slot, task: Task, config: Config, timeout: float) -> Build:
    """The compiler dumps the dispatch right after the spec ran."""
    mlir_timeout = max(timeout, _MLIR_TIMEOUT)
    assignment = None if config == DEFAULT else Assignment(task.site, task.problem, config)
    build = Build(Status.COMPILE_ERROR)
    try:
        with slot.builder() as worker, slot.host.folder() as dumps:
            source = worker.call(_without_locations, task.module, timeout=mlir_timeout)
            flags, spec = [*task.flags, *_TRIAL_FLAGS], None
            if assignment:
                name = config.strategy
                strategy = task.strategies.get(name) or cloudpickle.dumps(strategy_named(name))
                spec = worker.call(_spec, assignment, strategy, timeout=mlir_timeout)
                flags += [
                    f"--mlir-print-ir-after={SPEC_PASS}",
                    f"--mlir-print-ir-tree-dir={dumps}",
                ]
            build = compile_source(slot.host, slot.resources, source, flags, spec, timeout)
            if assignment and build.status is Status.OK:
                signature = task.problem.dispatch.signature
                worker.call(_require_marker, dumps, signature, timeout=mlir_timeout)
            return build
    except ChildTimeoutError as error:
        return replace(build, status=Status.COMPILE_TIMEOUT, reason=f"the strategy was {error}")
    except (ChildError, RefusedError) as error:
        return replace(build, status=Status.COMPILE_ERROR, reason=str(error))


def code_digest(module: bytes) -> str:
    """Digests a candidate whole, since the workgroup count is in the host's part of it."""
    return hashlib.sha256(module).hexdigest()[:32]


def code_bytes(task: AnyTask, module: bytes) -> int:
    """Gives the size of the executables in a module. IREE's is also a zip archive."""
    if isinstance(task, CustomTask):
        return len(module)
    with zipfile.ZipFile(io.BytesIO(module)) as archive:
        return sum(
            each.file_size
            for each in archive.infolist()
            if each.filename.endswith((".so", "_fb.fb"))
        )


@functools.cache
def shared_context() -> ir.Context:
    """Gives a worker's context. It has no threads, so it can be made before the fork."""
    context = ir.Context()
    context.enable_multithreading(False)
    return context


def _without_locations(module: bytes) -> bytes:
    """Makes equal code give equal bytes."""
    with shared_context():
        return without_locations(module)


def _spec(assignment: Assignment, strategy: bytes) -> str:
    """The strategy comes along, as one that the user registered is known to the driver only."""
    install_strategy(assignment.config.strategy, pickle.loads(strategy))
    return open_spec([assignment])


def _require_marker(dumps: Path, signature: str) -> None:
    with shared_context():
        for dump in dumps.rglob("*.mlir"):
            module = ir.Module.parse(dump.read_text())
            functions = [op for op in module.body if op.operation.name == "func.func"]
            if signature in map(applied_signature, functions):
                return
    raise ValueError("the spec did not match the dispatch")


def build_program(
    slot: Slot, source: Data, flags: Sequence[str], spec: str | None, timeout: float
) -> Build:
    """Tries again after a kill, which says nothing of the program and could cost its export."""
    attempt = partial(compile_source, slot.host, slot.resources, source, flags, spec, timeout)
    build = attempt()
    return attempt() if build.failure is Failure.KILLED else build
