"""What each side of a duel is, inside its process."""

import gc
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dispatch_ir.sample import Array


@dataclass(frozen=True)
class Side:
    """A computation that is ready to be called.

    Attributes:
        result: That of its first call.
        version: Names the library, and the code that it chose for this CPU.
    """

    call: Callable[[], object]
    result: Array
    version: str = ""

    def introduce(self) -> tuple[Array, str]:
        """Gives the result and the version to the driver."""
        return self.result, self.version

    def turn(self, seconds: float) -> float:
        """Gives the median wall time of one call, after one that wakes threads and fills caches."""
        gc.disable()
        self.call()
        marks = [time.perf_counter()]
        while marks[-1] - marks[0] < seconds:
            self.call()
            marks.append(time.perf_counter())
        return statistics.median(end - start for start, end in itertools.pairwise(marks))


Loader = Callable[[Sequence[Array]], Side]
