"""Runs the steps of a job file at once, each in a driver process of its own.

One Python process feeds only so many cores. Ctrl-C reaches the parent, which passes it on once.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Generic, TypeVar

import cloudpickle

from executors.processes.supervisor import describe_exit
from search_spaces.registry import register_space, registered_spaces
from strategies.registry import install_strategy, registered_strategies
from tuner.records import Progress, Watcher

_Result = TypeVar("_Result")
_TICK_SECONDS = 1.0


class Drivers(Generic[_Result]):
    """Calls functions in child processes, and passes their progress on.

    Args:
        most: Gives how many may run now.

    Attributes:
        interrupted: Whether the user has pressed Ctrl-C. No further function starts then.
    """

    def __init__(self, most: Callable[[], int], progress: Watcher | None) -> None:
        self._most, self._progress = most, progress or (lambda _: None)
        self._running: dict[Connection, tuple[int, subprocess.Popen[bytes]]] = {}
        self.interrupted = False

    def run(
        self, functions: Sequence[Callable[[Watcher], _Result]]
    ) -> Iterator[tuple[int, _Result | str]]:
        """Yields each one's position as it ends, with its result or with how its process died."""
        waiting = deque(enumerate(functions))
        try:
            while self._running or (waiting and not self.interrupted):
                try:
                    while waiting and not self.interrupted and len(self._running) < self._most():
                        self._start(*waiting.popleft())
                    yield from self._receive()
                except KeyboardInterrupt:
                    if self.interrupted:
                        return
                    self.interrupted = True
                    for _, process in self._running.values():
                        process.send_signal(signal.SIGINT)
        finally:
            for channel, (_, process) in self._running.items():
                process.kill()
                process.wait()
                channel.close()

    def _start(self, position: int, function: Callable[[Watcher], _Result]) -> None:
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdout=sys.__stderr__,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        self._running[ours] = position, process
        ours.send_bytes(cloudpickle.dumps((registered_strategies(), registered_spaces(), function)))

    def _receive(self) -> Iterator[tuple[int, _Result | str]]:
        ready = wait(list(self._running), _TICK_SECONDS)
        for channel in [each for each in self._running if each in ready]:
            try:
                message = channel.recv()
            except (EOFError, OSError):
                message = f"its driver {describe_exit(self._running[channel][1].wait())}"
            if isinstance(message, Progress):
                self._progress(message)
                continue
            position, process = self._running.pop(channel)
            with channel:
                process.wait()
            yield position, message


def _serve(channel: Connection) -> None:
    def die_with_parent() -> None:
        channel.poll(None)
        os.kill(os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGTERM, lambda *_: None)  # The parent gets it too, and passes it on.
    strategies, spaces, function = pickle.loads(channel.recv_bytes())
    threading.Thread(target=die_with_parent, daemon=True).start()
    for name, strategy in strategies.items():
        install_strategy(name, strategy)
    for space in spaces:
        register_space(space)
    channel.send(function(channel.send))


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        _serve(Connection(int(sys.argv[1])))
