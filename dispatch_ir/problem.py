"""One dispatch to lower for one target, and the function of a program that it stands for."""

from dataclasses import dataclass

from dispatch_ir.graph import Dispatch, Size, Symbol
from dispatch_ir.target import Target


@dataclass(frozen=True)
class Problem:
    """One dispatch to lower for one target.

    Attributes:
        scalars: The value of each of the dispatch's symbols in the run that is tuned for. They
            guide the search only: a config must be right for all values.
        strict_fp: Whether float sums must keep their order.
    """

    dispatch: Dispatch
    scalars: tuple[int | float, ...]
    target: Target
    strict_fp: bool = False

    def size(self, size: Size) -> int:
        """Gives a size as it is in the run that is tuned for."""
        return int(self.scalars[size.position]) if isinstance(size, Symbol) else size


class RefusedError(Exception):
    """A strategy cannot lower this dispatch with this config. The message says why."""


@dataclass(frozen=True)
class Site:
    """One dispatch function, as a tuning spec sees it.

    Attributes:
        name: The name of the dispatch, for the spec's reader.
        function: MLIR bytecode of a module that holds the function alone. Matchers are cut from it.
    """

    name: str
    function: bytes
