"""Keeps estimates that walk all dispatches from slowing the trials of a large program."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
_SHARE = 0.02


class Rationed(Generic[_Value]):
    """Repeats a function's last value for so long that calling it takes a small share of a core."""

    def __init__(self, function: Callable[[], _Value]) -> None:
        self._function = function
        self._renew()

    def __call__(self) -> _Value:
        if time.monotonic() >= self._expiry:
            self._renew()
        return self._value

    def _renew(self) -> None:
        start = time.thread_time()
        self._value = self._function()
        self._expiry = time.monotonic() + (time.thread_time() - start) / _SHARE
