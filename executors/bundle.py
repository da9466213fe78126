"""A compiled program with what it needs to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dispatch_ir.sample import Value
from executors.spill import Data, Spilled


@dataclass(frozen=True)
class Archive:
    """A file of weights. ``path`` is the user's name for it, unless the tuner wrote it."""

    scope: str
    data: Spilled
    path: Path | None = None

    @property
    def kind(self) -> str:
        return self.path.suffix[1:].lower() if self.path else "irpa"


@dataclass(frozen=True)
class Bundle:
    """A user's whole program. Its calls are timed from a fresh state, if they change any.

    Attributes:
        keeps_state: Whether it has globals that a call may change.
    """

    module: Data
    archives: tuple[Archive, ...] = ()
    keeps_state: bool = False


Module = Data | Bundle


@dataclass(frozen=True)
class CustomModule:
    """What another compiler has built, and the pickled ``Hooks`` that can load it."""

    binary: bytes
    hooks: bytes


@dataclass(frozen=True)
class Peer:
    """Another runtime. In a child, ``load`` takes inputs and threads, and gives one call of it."""

    load: Callable[[Sequence[Value], int], Callable[[], object]]


Entrant = Module | CustomModule | Peer
"""What can take part in a race."""


def bundled(module: Module) -> Bundle:
    return module if isinstance(module, Bundle) else Bundle(module)
