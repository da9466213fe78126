"""Does work on a program's weights in a child, so that the driver never holds them."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeVar, TypeVarTuple

from executors.parking import Data, Parked
from executors.processes.host import Host
from executors.processes.supervisor import Allowance, ChildError
from tuner.errors import TunerError

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

_LARGE_BYTES = 16 << 20
"""A smaller module is not worth the start of a child."""


def offloaded(
    function: Callable[[Data, *_Arguments], _Result],
    module: Data,
    *arguments: *_Arguments,
    timeout: float,
) -> _Result:
    """Calls a function of a module. Large parts of its result should be ``Parked``."""
    if not isinstance(module, Parked) or module.path.stat().st_size < _LARGE_BYTES:
        return function(module, *arguments)
    with closing(Host(preload=[])) as host, host.worker(Allowance.of_machine()) as worker:
        try:
            result = worker.call(_or_refusal, function, (module, *arguments), timeout=timeout)
        except ChildError as error:
            raise TunerError(f"cannot read the program: {error}") from None
    if isinstance(result, TunerError):
        raise result
    return result


def _or_refusal(
    function: Callable[..., _Result], arguments: tuple[object, ...]
) -> _Result | TunerError:
    try:
        return function(*arguments)
    except TunerError as error:
        return error
