"""One call of a whole program."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from executors.interface import Run, Timing, Trace, Value
from executors.runtime.buffers import download
from executors.runtime.device import Device, values_of
from executors.sample import Array
from search_spaces.outcome import Status
from search_spaces.target import Target


def run_program(
    module: bytes,
    name: str,
    inputs: Sequence[Value],
    threads: int,
    trace: bool,
    target: Target | None = None,
) -> Run:
    """Calls a function once. Traces include those of the module's initializers."""
    first: dict[str, tuple[Array, ...]] = {}
    calls: Counter[str] = Counter()

    def record(key: str, views: list[Any]) -> None:
        calls[key] += 1
        if key not in first:
            first[key] = tuple(download(view) for view in views)

    function = Device.for_threads(threads, target).load(module, name, record if trace else None)
    arguments = function.arguments(inputs)
    start = time.perf_counter()
    results = function.call(arguments)
    seconds = time.perf_counter() - start
    traces = {key: Trace(arrays, calls[key]) for key, arrays in first.items()}
    outputs = values_of(results)
    del arguments, results  # On local-task, a buffer that outlives its device crashes when freed.
    return Run(Status.OK, outputs=outputs, traces=traces, seconds=seconds)


def count_program(module: bytes, name: str, inputs: Sequence[Value], target: Target) -> Timing:
    """Counts the instructions of one call, without those of the module's initializers."""
    function = Device(None, target).load(module, name)
    function.call(function.arguments(inputs))
    return function.last_count()
