"""Starts commands and workers on this machine, under limits."""

import contextlib
import functools
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import IO

from executors.parking import Data, parked
from executors.processes.disk import require_space
from executors.processes.forkserver import ForkServer
from executors.processes.janitor import Scratch
from executors.processes.supervisor import (
    Allowance,
    Child,
    ChildTimeoutError,
    Supervisor,
    describe_exit,
)
from executors.processes.worker import Worker

_STDERR_BYTES = 1 << 20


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
        self.scratch = Scratch()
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
        self, arguments: Sequence[str], stdin: Data, allowance: Allowance, timeout: float
    ) -> Exit:
        """Runs a program to its end.

        Raises:
            CancelledError: If the work is given up.
            OSError: If the disk is full.
        """
        kept = parked(stdin)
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
            with self.supervisor.watch(process.pid, allowance) as child:
                stderr, ended = _drain(child, process.stderr, timeout)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            require_space(stderr)
        return Exit(process.returncode if ended else None, stderr, usage.ru_utime + usage.ru_stime)

    @contextlib.contextmanager
    def worker(self, allowance: Allowance) -> Iterator[Worker]:
        """Gives a fresh worker, and kills it at the end."""
        ours, theirs = Pipe()
        with ours, tempfile.TemporaryFile(dir=self.scratch.path) as log:
            with theirs:
                pid = self._server.fork(theirs.fileno(), log.fileno())
            exit_code = functools.cache(lambda: self._server.reap(pid))

            def autopsy() -> str:
                child.signal(signal.SIGKILL)
                return ": ".join([f"the process {describe_exit(exit_code())}", *_last_words(log)])

            try:
                with self.supervisor.watch(pid, allowance) as child:
                    yield Worker(child, ours, autopsy)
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


def _last_words(log: IO[bytes]) -> list[str]:
    log.seek(0)
    lines = log.read(_STDERR_BYTES).decode(errors="replace").strip().splitlines()
    return [line[:300] for line in lines[-1:]]
