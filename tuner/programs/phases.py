"""Taking a module from one of IREE's compilation phases to a later one."""

from collections.abc import Sequence
from concurrent.futures import Future

from executors.interface import Build, Executor
from executors.parking import Data, bytes_of
from search_spaces.outcome import Status
from tuner.errors import TunerError

TIMEOUT = 1800.0
"""The seconds that one step may take in a command that has no ``--budget``."""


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
