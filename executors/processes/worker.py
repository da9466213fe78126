"""Calls Python functions in a child that may crash or hang."""

import contextlib
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar, TypeVarTuple

from executors.processes.disk import require_space
from executors.processes.supervisor import Child, ChildError, ChildTimeoutError

_Result = TypeVar("_Result")
_Kept = TypeVar("_Kept")
_Arguments = TypeVarTuple("_Arguments")


class Worker:
    """The driver's end of one forked child. Functions, arguments and results are pickled.

    Every call raises ``ChildError`` if the function raises or the child dies, ``ChildTimeoutError``
    if it takes too long, ``CancelledError`` if the work is given up, and ``OSError`` if the disk is
    full. The worker is of no more use after any of these.
    """

    def __init__(self, child: Child, channel: Connection, autopsy: Callable[[], str]) -> None:
        self.child = child
        self._channel = channel
        self._autopsy = autopsy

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
            raise ChildError(self._autopsy()) from None
        if error is not None:
            require_space(error)
            raise ChildError(error)
        return result


class Remote(Generic[_Kept]):
    """An object that lives in a worker."""

    def __init__(self, worker: Worker) -> None:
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
