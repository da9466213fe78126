"""A board's side of trials, runs and races. It serves one at a time, while others compile."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar, TypeVarTuple

from executors.board import tools
from executors.interface import Run, Timing, Value
from executors.parking import Data, bytes_of
from executors.processes.supervisor import ChildError, ChildTimeoutError
from executors.runtime.bench import ENTRY, inputs_of
from executors.slot import Slot
from executors.task import Task
from executors.task_cache import TaskCache
from search_spaces.outcome import Outcome, Status
from search_spaces.target import Target

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

_LOCKS: dict[str, threading.Lock] = {}
_TRIAL_SECONDS = 0.05
_RACE_ROUNDS = 7
"""Enough for the sign test of ``executors.comparison``."""


def evaluate_on_board(slot: Slot, cache: TaskCache, task: Task, module: bytes) -> Outcome:
    """Checks a candidate on every sample, and times it on the first."""
    target, timeout = task.problem.target, slot.run_timeout
    try:
        if wrong := _ask(slot, timeout, tools.check, target, module, cache.cases(slot, task)):
            return Outcome(Status.WRONG_RESULT, wrong)
        call = [module], ENTRY, inputs_of(task.samples[0])
        (timing,) = _ask(slot, timeout, tools.time_in_turns, target, *call, 1, _TRIAL_SECONDS)
    except ChildTimeoutError as error:
        return Outcome(Status.RUN_TIMEOUT, f"the run was {error}")
    except ChildError as error:
        return Outcome(Status.RUN_ERROR, str(error))
    return Outcome(Status.OK if timing.cost else Status.RUN_ERROR, timing.reason, timing.cost)


def run_on_board(
    slot: Slot, target: Target, module: Data, name: str, inputs: Sequence[Value], timeout: float
) -> Run:
    """Calls a function once. Raises as ``Worker.call`` does."""
    return Run(
        Status.OK, outputs=_ask(slot, timeout, tools.call, target, bytes_of(module), name, inputs)
    )


def race_on_board(
    slot: Slot,
    target: Target,
    modules: Sequence[Data],
    name: str,
    inputs: Sequence[Value],
    seconds: float,
) -> list[Timing]:
    """Times modules in turns."""
    timeout = seconds + slot.run_timeout * len(modules)
    try:
        call = list(map(bytes_of, modules)), name, inputs, _RACE_ROUNDS, seconds
        return _ask(slot, timeout, tools.time_in_turns, target, *call)
    except ChildError as error:
        return [Timing(None, reason=str(error))] * len(modules)


def _ask(
    slot: Slot,
    timeout: float,
    function: Callable[[Target, *_Arguments], _Result],
    target: Target,
    *arguments: *_Arguments,
) -> _Result:
    lock = _LOCKS.setdefault(target.measure, threading.Lock())
    with slot.allowance.holding(lock), slot.builder() as worker:
        return worker.call(function, target, *arguments, timeout=timeout)
