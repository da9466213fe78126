"""Checks and times modules on a board that has only IREE's runtime tools, one call at a time."""

import json
import pickle
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

import numpy as np
from iree import runtime as rt

from dispatch_ir.elements import TOOL_SPELLINGS, for_tools
from dispatch_ir.reference.comparison import mismatch
from dispatch_ir.sample import Array, Value, timed
from dispatch_ir.storage import element_of, from_bytes, to_bytes
from dispatch_ir.target import Target
from executors.base import AnyTask, Run, Task, Timing
from executors.bundle import CustomModule, Entrant, Module, Peer, bundled
from executors.outcome import Outcome, Status
from executors.processes.remote import BoardError, CommandResults, run_commands
from executors.processes.supervisor import ChildError
from executors.racing import timing_of, weighted
from executors.runners.base import CallRequest, Slot, Yardstick
from executors.runtime.device import packed_bits, worker_memory_flag
from executors.runtime.harness import ENTRY, Case, inputs_of
from executors.spill import bytes_of
from executors.toolchain import CACHING

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

_LOCKS: dict[str, threading.Lock] = {}
_TRIAL_SECONDS = 0.05
_RACE_ROUNDS = 7
"""Enough for the sign test of ``executors.racing``."""

_RUN, _BENCHMARK = "iree-run-module", "iree-benchmark-module"
_POISONED = ("--device=local-sync", "--device_allocator=debug")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_SHORTEST_TURN = 0.01
_PRINTED = re.compile(r"^result\[\d+\]: (?:hal\.buffer_view\s+)?(\w+)=", re.M)
_DECLARED = re.compile(r"%output\d+: tensor<((?:\d+x)*(?:complex<\w+>|[sufbi]\w*\d\w*))>")


@dataclass(frozen=True)
class SshRunner:
    """See ``Runner``."""

    target: Target

    def unsupported(self) -> str:
        board, tools, script = self.target.measure, (_RUN, _BENCHMARK), 'command -v "$0" || true'
        try:
            results = run_commands(board, {}, [("sh", "-c", script, tool) for tool in tools])
            missing = " or ".join(tool for at, tool in enumerate(tools) if not results.stdout(at))
        except BoardError as error:
            return str(error)
        return missing and f"{board} has no {missing}: put IREE's runtime tools on its PATH"

    def evaluate(
        self, slot: Slot, task: AnyTask, module: bytes, cases: Path, yardstick: Yardstick
    ) -> Outcome:
        assert isinstance(task, Task)  # A custom kernel is refused a board.
        elements = [b.element for b in task.problem.dispatch.bindings if b.access != "readonly"]
        if wrong := self._ask(slot, slot.run_timeout, check, module, cases, elements):
            return Outcome(Status.WRONG_RESULT, wrong)
        timings = []
        for sample in timed(task.samples):
            turn = [module], ENTRY, inputs_of(sample), 1, _TRIAL_SECONDS
            timings += self._ask(slot, slot.run_timeout, time_in_turns, *turn)
        timing = weighted(timings, [sample.share for sample in timed(task.samples)])
        return Outcome(Status.OK if timing.cost else Status.RUN_ERROR, timing.reason, timing.cost)

    def run(self, slot: Slot, module: Module, call: CallRequest, timeout: float) -> Run:
        outputs = self._ask(slot, timeout, call_once, _code(module), call.function, call.inputs)
        return Run(Status.OK, outputs=outputs)

    def race(
        self, slot: Slot, modules: Sequence[Entrant], call: CallRequest, seconds: float
    ) -> list[Timing]:
        timeout = seconds + slot.run_timeout * len(modules)
        turns = list(map(_code, modules)), call.function, call.inputs, _RACE_ROUNDS, seconds
        try:
            return self._ask(slot, timeout, time_in_turns, *turns)
        except ChildError as error:
            return [Timing(None, reason=str(error))] * len(modules)

    def _ask(
        self,
        slot: Slot,
        timeout: float,
        function: Callable[[Target, *_Arguments], _Result],
        *arguments: *_Arguments,
    ) -> _Result:
        lock = _LOCKS.setdefault(self.target.measure, threading.Lock())
        with slot.resources.holding(lock), slot.builder() as worker:
            return worker.call(function, self.target, *arguments, timeout=timeout)


RUNNER = SshRunner


def call_once(
    target: Target,
    module: bytes,
    name: str,
    inputs: Sequence[Value],
    device: Sequence[str] = (),
    types: Sequence[str] = (),
) -> tuple[Array, ...]:
    """Gives the results of one call, by default on the device that code is timed on.

    A raw file has no type. Those that are neither given nor declared take another call to print.
    """
    files, arguments = _arguments(module, name, inputs)
    count, declared = _results_of(module, name)
    types, paths = types or declared, [f"out/result{position}.bin" for position in range(count)]
    command = [_RUN, "--module=0.vmfb", *(device or _device(target)), *arguments]
    commands = [[*command, *(f"--output=@{path}" for path in paths)]]
    commands += [[*command, "--output_max_element_count=0"]] * (len(types) < count)
    results = run_commands(target.measure, {**files, "0.vmfb": module}, commands)
    results.stdout(0)
    types = _PRINTED.findall(results.stdout(1).decode()) if commands[1:] else types
    return tuple(_array(results.files[path], kind) for path, kind in zip(paths, types, strict=True))


def _array(data: bytes, kind: str) -> Array:
    *sizes, spelled = for_tools(kind).split("x")
    element = TOOL_SPELLINGS.get(spelled, spelled.lstrip("su"))
    array = from_bytes(np.frombuffer(data, np.uint8), tuple(map(int, sizes)), element)
    return array.view(f"u{array.itemsize}") if spelled.startswith("u") else array


def check(target: Target, module: bytes, cases: Path, elements: Sequence[str]) -> str | None:
    """Says how a candidate is wrong on ``local-sync``, or on ``local-task`` for the first case."""
    loaded: list[Case] = pickle.loads(cases.read_bytes())
    for case, device in (*((case, _POISONED) for case in loaded), (loaded[0], _pool(target))):
        shapes = (each.low.shape for each in case.expected)
        types = list(map(_spelled, shapes, elements))
        results = call_once(target, module, ENTRY, case.inputs, device, types)
        if fault := mismatch(case.expected, results):
            return fault
    return None


def _spelled(shape: Sequence[int], element: str) -> str:
    return for_tools("x".join([*map(str, shape), element]))


def time_in_turns(
    target: Target,
    modules: Sequence[bytes],
    name: str,
    inputs: Sequence[Value],
    rounds: int,
    seconds: float,
) -> list[Timing]:
    """Times each module once in each round, for about ``seconds`` in all."""
    files, arguments = _arguments(modules[0], name, inputs)
    files |= {f"{position}.vmfb": module for position, module in enumerate(modules)}
    turn = max(_SHORTEST_TURN, seconds / max(1, rounds * len(modules)))
    arguments += [*_device(target), "--benchmark_format=json"]
    arguments.append(f"--benchmark_min_time={turn:.3f}s")
    commands = [[_BENCHMARK, f"--module={n}.vmfb", *arguments] for n in range(len(modules))]
    results = run_commands(target.measure, files, commands * rounds)
    turns = range(rounds * len(modules))
    return [_timing(results, turns[position :: len(modules)]) for position in range(len(modules))]


def _code(module: Entrant) -> bytes:
    assert not isinstance(module, CustomModule | Peer)
    return bytes_of(bundled(module).module)


def _timing(results: CommandResults, turns: Sequence[int]) -> Timing:
    try:
        reports = [json.loads(results.stdout(turn))["benchmarks"][0] for turn in turns]
    except BoardError as error:
        return Timing(None, reason=str(error))
    return timing_of([each["real_time"] * _SECONDS[each["time_unit"]] for each in reports])


def _device(target: Target) -> tuple[str, ...]:
    return *(_pool(target) if target.threads > 1 else ("--device=local-sync",)), CACHING


def _pool(target: Target) -> tuple[str, ...]:
    workers = f"--task_topology_group_count={target.threads}"
    return "--device=local-task", workers, worker_memory_flag(target)


def _arguments(
    module: bytes, name: str, inputs: Sequence[Value]
) -> tuple[dict[str, bytes], list[str]]:
    """Gives the files and the flags of a call."""
    files, flags = {}, [f"--function={name}"]
    with _function(module, name) as function:
        widths = [packed_bits(function, position) for position in range(len(inputs))]
    for position, (value, width) in enumerate(zip(inputs, widths, strict=True)):
        if isinstance(value, np.ndarray):
            element = f"i{width}" if width else element_of(value.dtype)
            files[f"{position}.bin"] = to_bytes(value, element).tobytes()
            flags.append(f"--input={_spelled(value.shape, element)}=@{position}.bin")
        else:
            flags.append(f"--input={value + 0}")  # A bool becomes a number.
    return files, flags


@contextmanager
def _function(module: bytes, name: str) -> Iterator[Any]:
    instance = rt.VmInstance()
    loaded = rt.VmModule.copy_buffer(instance, module)  # It has to outlive its function.
    if (function := loaded.lookup_function(name)) is None:
        raise BoardError(f"the module has no function @{name}")
    yield function


def _results_of(module: bytes, name: str) -> tuple[int, list[str]]:
    """Counts a function's results, and gives the static tensor types that it declares for them."""
    # The bindings show the calling convention, with a letter for each result, only in the repr.
    with _function(module, name) as function:
        (results,) = re.findall(r"\(0\w*_(\w*)\), reflection", repr(function))
        declaration = function.reflection.get("iree.abi.declaration", "")
    return len(results.replace("v", "")), _DECLARED.findall(declaration)
