"""Buffers whose bytes are computed only when something reads them.

No buffer is ever written to. Each has a list of the spans that commands have claimed, so a command
that runs late still sees its operands as they were when it was issued.
"""

import itertools
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from dispatch_ir.sample import Array

_NUMBERS = itertools.count()


@dataclass(eq=False)
class Command:
    """Turns the bytes of its operands into those of its targets."""

    operands: Sequence["Snapshot"]
    compute: Callable[[list[Array]], Sequence[Array]]
    results: Sequence[Array] | None = None
    number: int = field(default_factory=lambda: next(_NUMBERS))


@dataclass(frozen=True)
class _Span:
    """Addresses that hold a part of a command's result, which starts at ``origin``."""

    start: int
    end: int
    command: Command
    position: int
    origin: int


@dataclass(frozen=True)
class Snapshot:
    """A window of a buffer at one moment."""

    window: Array
    spans: Sequence[_Span] = ()

    def data(self) -> Array:
        """Its commands must have run."""
        if not self.spans:
            return self.window
        data, first = self.window.copy(), self.window.ctypes.data
        for span in self.spans:
            assert span.command.results
            result = span.command.results[span.position][span.start - span.origin :]
            data[span.start - first : span.end - first] = result[: span.end - span.start]
        return data


class LazyMemory:
    """Raises ``TimeoutError`` when it would compute after the deadline."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._spans: dict[int, list[_Span]] = {}

    def snapshot(self, window: Array) -> Snapshot:
        start = window.ctypes.data
        spans = self._spans.get(id(_buffer_of(window)), ())
        return Snapshot(window, _clipped(spans, start, start + window.size))

    def issue(self, command: Command, targets: Sequence[Array]) -> None:
        """A constant keeps its bytes."""
        for position, target in enumerate(targets):
            if not (target.size and target.flags.writeable):
                continue
            buffer, start = _buffer_of(target), target.ctypes.data
            if (key := id(buffer)) not in self._spans:
                weakref.finalize(buffer, _forget, weakref.ref(self), key)
            end, old = start + target.size, self._spans.get(key, ())
            new = _Span(start, end, command, position, start)
            self._spans[key] = [*_clipped(old, 0, start), new, *_clipped(old, end, 1 << 64)]

    def copy(self, source: Array, target: Array) -> None:
        self.issue(Command([self.snapshot(source)], list), [target])

    def read(self, window: Array) -> Array:
        return self.finish(Command([self.snapshot(window)], list))[0]

    def finish(self, command: Command) -> Sequence[Array]:
        """Runs a command, and before it those that it depends on."""
        due, pending = set[Command](), [command]
        while pending:
            if (each := pending.pop()) not in due and each.results is None:
                due.add(each)
                pending += [span.command for operand in each.operands for span in operand.spans]
        pending = sorted(due, key=lambda each: -each.number)
        due.clear()  # A result is freed once nothing can read it.
        while pending:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            each = pending.pop()
            each.results = each.compute([operand.data() for operand in each.operands])
            each.operands, each.compute = (), list
        return command.results or ()


def _forget(owner: "weakref.ref[LazyMemory]", key: int) -> None:
    if memory := owner():
        del memory._spans[key]


def _buffer_of(window: Array) -> object:
    return window if window.base is None else window.base


def _clipped(spans: Sequence[_Span], start: int, end: int) -> list[_Span]:
    return [
        span
        if start <= span.start and span.end <= end
        else replace(span, start=max(span.start, start), end=min(span.end, end))
        for span in spans
        if span.start < end and start < span.end
    ]
