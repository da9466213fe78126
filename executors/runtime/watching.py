"""Checks and measures the dispatches of a whole build, on the operands that they meet in it."""

import ctypes
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from dispatch_ir.graph import Dispatch
from dispatch_ir.reference import NoReferenceError, OutOfRangeError, expect
from dispatch_ir.reference.comparison import mismatch
from dispatch_ir.sample import Array, Launch, Sample, Value
from dispatch_ir.storage import from_bytes, storage_bytes
from dispatch_ir.target import Target
from executors.base import Run, Watched
from executors.bundle import Module
from executors.emulation.library import DispatchState
from executors.outcome import Failure, Outcome, Status
from executors.runtime.device import Device, ModuleError, values_of
from executors.runtime.harness import keep_freed_pages, run_on

_POISON = 0xCD
_MOST_CALLS = 5
_MEASURING_SECONDS = 0.2


def watch_program(
    module: Module,
    name: str,
    inputs: Sequence[Value],
    threads: int,
    target: Target,
    watched: Watched,
) -> Run:
    """Calls a function with its dispatches in sight. Its outputs are those of a call without."""
    keep_freed_pages()
    watcher = _Watcher(watched)
    function = Device(None, target).load(module, name, watcher)
    watcher.costs.clear()  # Those of initializers.
    outputs, calls = values_of(function.call(function.arguments(inputs))), [watcher.finish()]
    if not target.is_counted:
        calls, end = [], time.monotonic() + _MEASURING_SECONDS
        while not calls or (len(calls) < _MOST_CALLS and time.monotonic() < end):
            function.call(function.arguments(inputs))
            calls.append(watcher.finish())
        del function
        seen, outputs = outputs, run_on(Device(threads, target), module, name, inputs)
        passed = [each.status is Status.OK for each in watcher.checks.values()]
        if passed and all(passed) and not all(map(_is_same, seen, outputs)):
            raise ModuleError("its results on local-task differ from those on local-sync")
    costs = {each: statistics.median(call.get(each, 0.0) for call in calls) for each in calls[0]}
    return Run(Status.OK, "", outputs, watcher.checks, costs, watcher.constants)


def _is_same(first: Value, second: Value) -> bool:
    return np.asarray(first).tobytes() == np.asarray(second).tobytes()


class _Watcher:
    """See ``Watch``."""

    def __init__(self, watched: Watched) -> None:
        self._due = {(each.function, each.constants): (each, watched[each]) for each in watched}
        self.constants: dict[str, tuple[int, ...]] = {}
        self.checks: dict[Launch, Outcome] = {}
        self.costs: dict[str, float] = defaultdict(float)

    def __call__(self, name: str, state: DispatchState, run: Callable[[], float]) -> None:
        def measured() -> None:
            self.costs[name] += run()

        constants = tuple((ctypes.c_uint32 * state.constant_count).from_address(state.constants))
        self.constants.setdefault(name, constants)
        due = self._due.pop((name, constants), None)
        if due and (outcome := _check(*due, state, measured)):
            self.checks[due[0]] = outcome
        else:
            measured()

    def finish(self) -> dict[str, float]:
        """Ends a call, and gives its costs."""
        costs, self.costs = self.costs, defaultdict(float)
        self._due.clear()
        return costs


def _check(
    launch: Launch, dispatch: Dispatch, state: DispatchState, run: Callable[[], None]
) -> Outcome | None:
    """Runs and judges a dispatch, or does neither if its operands are not what was foreseen."""
    buffers = [
        np.asarray((ctypes.c_uint8 * size).from_address(start)) for start, size in state.buffers()
    ]
    operands = []
    for binding, shape, (at, start) in zip(
        dispatch.bindings, launch.shapes, launch.places, strict=True
    ):
        size = storage_bytes(shape, binding.element)
        if at >= len(buffers) or start + size > buffers[at].size:
            return None
        operands.append((binding, shape, buffers[at][start : start + size]))
    written = [each for each in operands if each[0].access != "readonly"]

    def before(data: Array) -> Array:
        is_changed = any(np.may_share_memory(data, other) for *_, other in written)
        return data.copy() if is_changed else data

    arrays = tuple(
        None if binding.access == "writeonly" else from_bytes(before(data), shape, binding.element)
        for binding, shape, data in operands
    )
    try:
        expected = expect(dispatch, Sample(launch.scalars, arrays))
    except (OutOfRangeError, MemoryError):
        return None
    except NoReferenceError as error:
        run()
        return Outcome(Status.RUN_ERROR, f"{Failure.NO_REFERENCE}: {error}")
    _poison(dispatch, [data for *_, data in operands])
    run()
    actual = [from_bytes(data, shape, binding.element) for binding, shape, data in written]
    fault = mismatch(expected, actual)
    return Outcome(Status.WRONG_RESULT, fault) if fault else Outcome(Status.OK)


def _poison(dispatch: Dispatch, operands: Sequence[Array]) -> None:
    """Spoils the buffers that are to be written whole, so that no element is right by luck."""
    for store in dispatch.stores:
        binding, data = dispatch.bindings[store.binding], operands[store.binding]
        is_alone = sum(np.may_share_memory(data, other) for other in operands) == 1
        if is_alone and binding.access == "writeonly" and store.window.sizes == binding.shape:
            data.fill(_POISON)
