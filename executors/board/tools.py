"""Calls and times modules with ``iree-run-module`` and ``iree-benchmark-module`` on a board."""

import io
import json
import pickle
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from iree import runtime as rt

from executors.board.shell import BoardError, Harvest, run_commands
from executors.checking import mismatch
from executors.comparison import summarize
from executors.interface import Timing, Value
from executors.runtime.bench import ENTRY, Case
from executors.runtime.device import worker_memory_flag
from executors.sample import Array
from search_spaces.target import Target

_RUN, _BENCHMARK = "iree-run-module", "iree-benchmark-module"
_POISONED = ("--device=local-sync", "--device_allocator=debug")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_SHORTEST_TURN = 0.01


def missing_tools(target: Target) -> list[str]:
    """Lists the tools that are not on the board's ``PATH``."""
    tools = (_RUN, _BENCHMARK)
    script = 'command -v "$0" || true'
    harvest = run_commands(target.measure, {}, [("sh", "-c", script, tool) for tool in tools])
    return [tool for position, tool in enumerate(tools) if not harvest.stdout(position)]


def call(
    target: Target, module: bytes, name: str, inputs: Sequence[Value], device: Sequence[str] = ()
) -> tuple[Array, ...]:
    """Gives the results of one call, by default on the device that code is timed on."""
    files, arguments = _arguments(name, inputs)
    paths = [f"out/result{position}.npy" for position in range(_result_count(module, name))]
    command = [_RUN, "--module=0.vmfb", *(device or _device(target)), *arguments]
    command += [f"--output=@{path}" for path in paths]
    harvest = run_commands(target.measure, {**files, "0.vmfb": module}, [command])
    harvest.stdout(0)
    return tuple(np.load(io.BytesIO(harvest.files[path]), allow_pickle=False) for path in paths)


def check(target: Target, module: bytes, cases: Path) -> str | None:
    """Says how a candidate is wrong on ``local-sync``, or on ``local-task`` for the first case."""
    loaded: list[Case] = pickle.loads(cases.read_bytes())
    calls = [*((case, _POISONED) for case in loaded), (loaded[0], _pool(target))]
    faults = (
        mismatch(case.expected, call(target, module, ENTRY, case.inputs, device))
        for case, device in calls
    )
    return next(filter(None, faults), None)


def time_in_turns(
    target: Target,
    modules: Sequence[bytes],
    name: str,
    inputs: Sequence[Value],
    rounds: int,
    seconds: float,
) -> list[Timing]:
    """Times each module once in each round, for about ``seconds`` in all."""
    files, arguments = _arguments(name, inputs)
    files |= {f"{position}.vmfb": module for position, module in enumerate(modules)}
    turn = max(_SHORTEST_TURN, seconds / max(1, rounds * len(modules)))
    arguments += [*_device(target), "--benchmark_format=json"]
    arguments.append(f"--benchmark_min_time={turn:.3f}s")
    commands = [[_BENCHMARK, f"--module={n}.vmfb", *arguments] for n in range(len(modules))]
    harvest = run_commands(target.measure, files, commands * rounds)
    turns = range(rounds * len(modules))
    return [_timing(harvest, turns[position :: len(modules)]) for position in range(len(modules))]


def _timing(harvest: Harvest, turns: Sequence[int]) -> Timing:
    try:
        reports = [json.loads(harvest.stdout(turn))["benchmarks"][0] for turn in turns]
    except BoardError as error:
        return Timing(None, reason=str(error))
    return summarize([each["real_time"] * _SECONDS[each["time_unit"]] for each in reports])


def _device(target: Target) -> tuple[str, ...]:
    return _pool(target) if target.threads > 1 else ("--device=local-sync",)


def _pool(target: Target) -> tuple[str, ...]:
    workers = f"--task_topology_group_count={target.threads}"
    return "--device=local-task", workers, worker_memory_flag(target)


def _arguments(name: str, inputs: Sequence[Value]) -> tuple[dict[str, bytes], list[str]]:
    """Gives the files and the flags of a call."""
    files, flags = {}, [f"--function={name}"]
    for position, value in enumerate(inputs):
        if isinstance(value, np.ndarray):
            saved = io.BytesIO()
            np.save(saved, np.asarray(value, order="C"))
            files[f"{position}.npy"] = saved.getvalue()
            flags.append(f"--input=@{position}.npy")
        else:
            flags.append(f"--input={value + 0}")  # A bool becomes a number.
    return files, flags


def _result_count(module: bytes, name: str) -> int:
    instance = rt.VmInstance()
    loaded = rt.VmModule.copy_buffer(instance, module)  # It has to outlive its function.
    function = loaded.lookup_function(name)
    if function is None:
        raise BoardError(f"the module has no function @{name}")
    # The bindings show the calling convention, with a letter for each result, only in the repr.
    (results,) = re.findall(r"\(0\w*_(\w*)\), reflection", repr(function))
    return len(results.replace("v", ""))
