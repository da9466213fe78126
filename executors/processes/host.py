"""Starts commands, and workers that call Python functions, on this machine under limits."""

import contextlib
import functools
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, Generic, TypeVar, TypeVarTuple

from executors.processes.forkserver import ForkServer
from executors.processes.machine import require_space
from executors.processes.reaper import ScratchFolder
from executors.processes.supervisor import (
    Child,
    ChildError,
    ChildTimeoutError,
    ResourceLimits,
    Supervisor,
    describe_exit,
)
from executors.spill import Data, spilled

_Result = TypeVar("_Result")
_Kept = TypeVar("_Kept")
_Arguments = TypeVarTuple("_Arguments")

_STDERR_BYTES = 1 << 20


class Worker:
    """The driver's end of one forked child. Functions, arguments and results are pickled.

    Every call raises ``ChildError`` if the function raises or the child dies, ``ChildTimeoutError``
    if it takes too long, ``CancelledError`` if the work is given up, and ``OSError`` if the disk is
    full. The worker is of no more use after any of these.
    """

    def __init__(self, child: Child, channel: Connection, exit_reason: Callable[[], str]) -> None:
        self.child = child
        self._channel = channel
        self._exit_reason = exit_reason

    def call(
        self, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments, timeout: float
    ) -> _Result:
        """Gives the result of a function."""
        result: _Result = self._request(function, arguments, timeout, keep=False)
        return result

    def keep(
        self, factory: Callable[[*_Arguments], _Kept], *arguments: *_Arguments, timeout: float
    ) -> "Remote[_Kept]":
        """Makes an object that stays in the child. From then on only its methods can be called."""
        self._request(factory, arguments, timeout, keep=True)
        return Remote(self)

    def _request(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], timeout: float, keep: bool
    ) -> Any:
        with contextlib.suppress(OSError):  # The read below finds out why.
            self._channel.send((function, arguments, keep))
        try:
            self.child.wait_for(self._channel, timeout)
            result, error = self._channel.recv()
        except ChildTimeoutError:
            self.child.signal(signal.SIGKILL)
            raise ChildTimeoutError(f"stopped after {timeout:.3g} s") from None
        except (EOFError, OSError):
            raise ChildError(self._exit_reason()) from None
        if error is not None:
            require_space(error)
            raise ChildError(error)
        return result


class Remote(Generic[_Kept]):
    """An object that lives in a worker."""

    def __init__(self, worker: Worker) -> None:
        self.child = worker.child
        self._call: Callable[..., Any] = worker.call

    def call(
        self,
        method: Callable[[_Kept, *_Arguments], _Result],
        *arguments: *_Arguments,
        timeout: float,
    ) -> _Result:
        """Gives the result of one of the object's methods, which is passed unbound."""
        result: _Result = self._call(method, *arguments, timeout=timeout)
        return result


@dataclass(frozen=True)
class Exit:
    """How a command ended.

    Attributes:
        code: Negative for a signal, and ``None`` if the command was stopped at its timeout.
        cpu_seconds: Includes the command's own children.
    """

    code: int | None
    stderr: str
    cpu_seconds: float


class Host:
    """Owns the children and the temporary files of one executor.

    Children have sessions of their own, so Ctrl-C in the terminal does not reach them.

    Args:
        preload: The modules that workers find already imported.
    """

    def __init__(self, preload: Sequence[str]) -> None:
        self.scratch = ScratchFolder()
        self.supervisor = Supervisor()
        try:
            self._server = ForkServer(self.scratch, preload)
        except BaseException:
            self.scratch.close()
            raise

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        """Gives an empty folder for the time being."""
        with tempfile.TemporaryDirectory(dir=self.scratch.path, ignore_cleanup_errors=True) as name:
            yield Path(name)

    def command(
        self, arguments: Sequence[str], stdin: Data, resources: ResourceLimits, timeout: float
    ) -> Exit:
        """Runs a program to its end.

        Raises:
            CancelledError: If the work is given up.
            OSError: If the disk is full.
        """
        kept = spilled(stdin)
        with (
            self.folder() as folder,
            kept.path.open("rb") as source,
            subprocess.Popen(
                arguments,
                stdin=source,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={**self.scratch.environment, "TMPDIR": str(folder)},
                start_new_session=True,
            ) as process,
        ):
            assert process.stderr
            with self.supervisor.watch(process.pid, resources) as child:
                stderr, ended = _drain(child, process.stderr, timeout)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            require_space(stderr)
        return Exit(process.returncode if ended else None, stderr, usage.ru_utime + usage.ru_stime)

    @contextlib.contextmanager
    def worker(self, resources: ResourceLimits) -> Iterator[Worker]:
        """Gives a fresh worker, and kills it at the end."""
        ours, theirs = Pipe()
        with ours, tempfile.TemporaryFile(dir=self.scratch.path) as log:
            with theirs:
                pid = self._server.fork(theirs.fileno(), log.fileno())
            exit_code = functools.cache(lambda: self._server.reap(pid))

            def exit_reason() -> str:
                child.signal(signal.SIGKILL)
                return ": ".join([f"the process {describe_exit(exit_code())}", *_stderr_tail(log)])

            try:
                with self.supervisor.watch(pid, resources) as child:
                    yield Worker(child, ours, exit_reason)
            finally:
                exit_code()

    def close(self) -> None:
        """Ends every child and removes every temporary file."""
        self._server.close()
        self.scratch.close()


def _drain(child: Child, pipe: IO[bytes], timeout: float) -> tuple[str, bool]:
    """Reads a child's output, and tells whether it ended in time."""
    output, ended = b"", False
    with contextlib.suppress(ChildTimeoutError):
        while True:
            timeout = child.wait_for(pipe, timeout)
            if not (chunk := os.read(pipe.fileno(), _STDERR_BYTES)):
                break
            output += chunk[: _STDERR_BYTES - len(output)]
        child.wait_for_exit(timeout)
        ended = True
    return output.decode(errors="replace"), ended


def _stderr_tail(log: IO[bytes]) -> list[str]:
    log.seek(0)
    lines = log.read(_STDERR_BYTES).decode(errors="replace").strip().splitlines()
    return [line[:300] for line in lines[-1:]]
