"""A process that pays for the heavy imports once, and forks a fresh worker on request.

A worker is warm within milliseconds, yet nothing that a candidate does to it outlives it.
``multiprocessing``'s own fork server does not serve: it re-runs the user's main script.
"""

import contextlib
import gc
import importlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from executors.processes.reaper import ScratchFolder

_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_FORK = b"fork"
_MESSAGE_BYTES = 32


class ForkServer:
    """The driver's handle on the server, which it starts again if it has died."""

    def __init__(self, scratch: ScratchFolder, preload: Sequence[str]) -> None:
        self._scratch = scratch
        self._preload = preload
        self._log = scratch.path / "forkserver.log"
        self._lock = threading.Lock()
        self._start()

    def fork(self, channel: int, log: int) -> int:
        """Starts a worker that serves on one descriptor and prints to another. Gives its id."""
        with self._lock:
            pid = self._ask(_FORK, channel, log)
            if pid is None:
                self.close()
                self._start()
                pid = self._ask(_FORK, channel, log)
            if pid is None:
                raise RuntimeError(f"worker processes do not start:\n{self._log.read_text()}")
            return pid

    def reap(self, pid: int) -> int:
        """Gives the exit code of a worker that has ended or was killed."""
        with self._lock:
            code = self._ask(str(pid).encode())
            return 1 if code is None else code

    def close(self) -> None:
        """Ends the server, but not its workers."""
        self._control.close()
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Workers import what the driver does, wherever the current folder is by now.
        paths = [path for path in sys.path if Path(path).is_absolute()]
        search_path = os.pathsep.join([*paths, str(Path(__file__).parents[2])])
        with theirs, self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *self._preload],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd=self._scratch.path,
                env={**self._scratch.environment, **_ONE_THREAD, "PYTHONPATH": search_path},
                start_new_session=True,
            )

    def _ask(self, request: bytes, *descriptors: int) -> int | None:
        try:
            socket.send_fds(self._control, [request], descriptors)
            return int(self._control.recv(_MESSAGE_BYTES))
        except (OSError, ValueError):
            return None


def _serve_forks(control: socket.socket) -> None:
    while True:
        request, descriptors, _, _ = socket.recv_fds(control, _MESSAGE_BYTES, 2)
        if not request:
            return
        answer = _fork(control, *descriptors) if request == _FORK else _reap(int(request))
        control.send(str(answer).encode())


def _fork(control: socket.socket, channel: int, log: int) -> int:
    pid = os.fork()
    if pid == 0:
        os.dup2(os.open(os.devnull, os.O_RDONLY), control.fileno())
        os.dup2(log, sys.stdout.fileno())
        os.dup2(log, sys.stderr.fileno())
        _serve_calls(Connection(channel))
    os.setpgid(pid, pid)
    os.close(channel)
    os.close(log)
    return pid


def _reap(pid: int) -> int:
    with contextlib.suppress(ChildProcessError):
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return 1


def _serve_calls(channel: Connection) -> NoReturn:
    """Answers ``Worker``'s requests. It never runs exit handlers, which print leak warnings."""
    kept: list[object] = []
    try:
        while True:
            try:
                function, arguments, keep = channel.recv()
                result = function(*kept, *arguments)
                if keep:
                    kept, result = [result], None
                channel.send((result, None))
            except EOFError:
                break
            except Exception as error:
                channel.send((None, _one_line(error)))
    finally:
        os._exit(1)


def _one_line(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    message = " ".join(str(error).split())
    if isinstance(error, LookupError | TypeError | AttributeError | AssertionError) or not message:
        message = f"{type(error).__name__}: {message}"
    return message[:400]


if __name__ == "__main__":
    gc.disable()
    for name in sys.argv[1:]:
        importlib.import_module(name)
    # A collection in a worker would otherwise touch, and so copy, every page of the imports.
    gc.freeze()
    gc.enable()
    _serve_forks(socket.socket(fileno=sys.stdin.fileno()))
