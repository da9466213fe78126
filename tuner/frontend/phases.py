"""Takes a module from one of IREE's phases to a later one, and works on a large one in a child."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar, TypeVarTuple

from executors.base import Build, Executor
from executors.outcome import Status
from executors.processes.host import Host
from executors.processes.supervisor import ChildError, ResourceLimits
from executors.spill import Data, Spilled, bytes_of
from tuner.errors import TunerError

TIMEOUT = 1800.0
"""The seconds that one step may take in a command that has no ``--budget``."""

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

_LARGE_BYTES = 16 << 20
"""A smaller module is not worth the start of a child."""
_WARM: list[Host] = []


def advance(
    module: Data,
    phases: tuple[str, str],
    flags: Sequence[str],
    executor: Executor,
    timeout: float,
    spec: str | None = None,
) -> Future[Build]:
    """Starts compiling from the end of the first phase to the end of the second."""
    bounds = [f"--compile-from={phases[0]}", f"--compile-to={phases[1]}"]
    return executor.compile(module, [*flags, *bounds], spec, timeout)


def is_rejection(build: Build) -> bool:
    """Tells whether the compiler failed through the fault of its input, and not of the machine."""
    return build.status is Status.COMPILE_ERROR and build.failure is None


def output_of(build: Build, purpose: str) -> bytes:
    """Reads what ``data_of`` gives."""
    return bytes_of(data_of(build, purpose))


def data_of(build: Build, purpose: str) -> Data:
    """Gives what a build made, or raises a ``TunerError`` that reads "cannot <purpose>"."""
    if build.status is not Status.OK:
        raise TunerError(f"cannot {purpose}: {build.reason}")
    return build.data


def is_large(module: Data, least_bytes: int = _LARGE_BYTES) -> bool:
    return isinstance(module, Spilled) and module.path.stat().st_size >= least_bytes


@contextlib.contextmanager
def offloading_to(host: Host) -> Iterator[None]:
    """Lends ``in_child`` a host whose workers have imported the compiler already."""
    _WARM.append(host)
    try:
        yield
    finally:
        _WARM.remove(host)


def offloaded(
    function: Callable[[Data, *_Arguments], _Result],
    module: Data,
    *arguments: *_Arguments,
    timeout: float,
    least_bytes: int = _LARGE_BYTES,
) -> _Result:
    """Calls a function of a module. Large parts of its result should be ``Spilled``."""
    if not is_large(module, least_bytes):
        return function(module, *arguments)
    try:
        return in_child(function, module, *arguments, timeout=timeout)
    except ChildError as error:
        raise TunerError(f"cannot read the program: {error}") from None


def in_child(
    function: Callable[[*_Arguments], _Result], *arguments: *_Arguments, timeout: float
) -> _Result:
    """Passes a ``TunerError`` on, and otherwise raises as ``Worker.call`` does."""
    with contextlib.ExitStack() as stack:
        host = _WARM[-1] if _WARM else stack.enter_context(contextlib.closing(Host(preload=[])))
        worker = stack.enter_context(host.worker(ResourceLimits.of_machine()))
        result = worker.call(_or_refusal, function, arguments, timeout=timeout)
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
