"""One call of a whole program."""

from collections.abc import Sequence

from executors.interface import Run, Timing, Value
from executors.parking import Data, bytes_of
from executors.runtime.device import Device, values_of
from search_spaces.outcome import Status
from search_spaces.target import Target


def run_program(
    module: Data, name: str, inputs: Sequence[Value], threads: int, target: Target | None
) -> Run:
    """Calls a function once."""
    function = Device.for_threads(threads, target).load(bytes_of(module), name)
    arguments = function.arguments(inputs)
    results = function.call(arguments)
    outputs = values_of(results)
    del arguments, results  # On local-task, a buffer that outlives its device crashes when freed.
    return Run(Status.OK, outputs=outputs)


def count_program(module: Data, name: str, inputs: Sequence[Value], target: Target) -> Timing:
    """Counts the instructions of one call, without those of the module's initializers."""
    function = Device(None, target).load(bytes_of(module), name)
    function.call(function.arguments(inputs))
    return function.last_count()
