"""How one loop of a nest is cut into blocks and tiles."""

from dataclasses import dataclass

from search_spaces.knobs import round_up
from search_spaces.nests.expression import Var
from search_spaces.nests.nest import Loop

TAILS = ("peel", "pad", "mask", "scalar")
"""What is done about a last, partial tile.

``peel`` gives it code of its own, ``pad`` rounds it up to a whole tile by moving it back over its
neighbour, ``mask`` has every tile check its bounds, and ``scalar`` goes element by element.
"""


@dataclass(frozen=True)
class Level:
    """One loop's part in a schedule.

    Attributes:
        lanes: How many iterations share a vector.
        unroll: How many vectors, or scalars, make a tile.
        block: How many iterations a workgroup takes, rounded up to tiles. 0 is all of them.
        inner: Whether its lanes are the inner axis of a vector with two.
    """

    loop: Loop
    lanes: int = 1
    unroll: int = 1
    tail: str = "peel"
    block: int = 0
    inner: bool = False

    @property
    def tile(self) -> int:
        """How many iterations a tile takes."""
        return self.lanes * self.unroll

    @property
    def whole_block(self) -> int:
        """The block in whole tiles."""
        return round_up(self.block, self.tile)

    @property
    def slot(self) -> Var:
        """Stands for where the tile begins in its block: always a multiple of ``tile``."""
        return Var("index", f"{self.loop.name}.slot")

    @property
    def offset(self) -> Var:
        """Stands for the position in the tile."""
        return Var("index", f"{self.loop.name}.offset")


@dataclass(frozen=True)
class Folding:
    """How reductions run.

    Attributes:
        lanes: Above 1, vectors run along the last reduced loop and are folded at the end.
        unroll: How far that loop is unrolled.
        ways: How many accumulators the unrolled steps take turns on.
        window: The reduced loops before it are unrolled in full while they make at most this many
            steps together.
    """

    lanes: int = 1
    unroll: int = 1
    ways: int = 1
    tail: str = "peel"
    window: int = 1
