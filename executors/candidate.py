"""Turns a config into a module, and proves that the config reached the dispatch."""

import functools
import hashlib
import io
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import cloudpickle
from iree.compiler import ir

from executors.compiler import ONE_THREAD, compile_source
from executors.interface import Build
from executors.processes.supervisor import ChildError, ChildTimeoutError
from executors.slot import Slot
from executors.task import Task
from search_spaces.outcome import Status
from search_spaces.space import DEFAULT, Config, RefusedError
from strategies.bytecode import without_locations
from strategies.registry import register_strategy, strategy_named
from strategies.sealing import SPEC_PASS
from strategies.site import Assignment
from strategies.spec import applied_signature, build_spec

_TRIAL_FLAGS = (
    "--compile-from=executable-sources",
    ONE_THREAD,
    "--mlir-print-op-on-diagnostic=false",
    "--iree-vm-emit-polyglot-zip=true",
)
_MLIR_TIMEOUT = 10.0
"""The least time for work with the MLIR bindings, however tight the compiler's own limit is."""


def build_candidate(slot: Slot, task: Task, config: Config, timeout: float) -> Build:
    """Compiles a task under a config. The compiler dumps the dispatch right after the spec ran."""
    mlir_timeout = max(timeout, _MLIR_TIMEOUT)
    assignment = None if config == DEFAULT else Assignment(task.site, task.problem, config)
    build = Build(Status.COMPILE_ERROR)
    try:
        with slot.builder() as worker, slot.host.folder() as dumps:
            source = worker.call(_without_locations, task.module, timeout=mlir_timeout)
            flags, spec = [*task.flags, *_TRIAL_FLAGS], None
            if assignment:
                strategy = cloudpickle.dumps(strategy_named(config.strategy))
                spec = worker.call(_spec, assignment, strategy, timeout=mlir_timeout)
                flags += [
                    f"--mlir-print-ir-after={SPEC_PASS}",
                    f"--mlir-print-ir-tree-dir={dumps}",
                ]
            build = compile_source(slot.host, slot.allowance, source, flags, spec, timeout)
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


def code_bytes(module: bytes) -> int:
    """Gives the size of the executables in a module, which is also a zip archive."""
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
    register_strategy(assignment.config.strategy, pickle.loads(strategy))
    return build_spec([assignment])


def _require_marker(dumps: Path, signature: str) -> None:
    with shared_context():
        for dump in dumps.rglob("*.mlir"):
            module = ir.Module.parse(dump.read_text())
            functions = [op for op in module.body if op.operation.name == "func.func"]
            if signature in map(applied_signature, functions):
                return
    raise ValueError("the spec did not match the dispatch")
