"""What the spaces of generated kernels share: tiles, tails and scratch space.

Sizes and strides are those of the run that is tuned for. They guide choices, never legality.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from propcache.api import cached_property

from dispatch_ir.elements import bits, byte_size, ceil_div, round_up
from dispatch_ir.loop_nest.algebra import guards_of
from dispatch_ir.loop_nest.expression import Expr, Op, Var, walk
from dispatch_ir.loop_nest.index import Index
from dispatch_ir.loop_nest.memory import Buffer, Memory
from dispatch_ir.loop_nest.nest import Loop, Nest, symbol
from dispatch_ir.loop_nest.passes import (
    nest_of,
)
from dispatch_ir.problem import Problem, RefusedError
from dispatch_ir.target import KIB, Target
from search_spaces.space import Choices, Config, Knob, Knobs, SearchSpace, distinct

TAILS = ("peel", "pad", "mask", "scalar")
"""What is done about a last, partial tile.

``peel`` gives it code of its own, ``pad`` rounds it up to a whole tile by moving it back over its
neighbour, ``mask`` has every tile check its bounds, and ``scalar`` goes element by element.
"""

CACHE_LINE = 64
STACK_BYTES = 16 * KIB
"""The scratch space that a kernel may have on the stack, as IREE's runtime advises."""
_WORKER_MEMORY_PAGE = 4 * KIB
FAR = 1 << 20
"""Stands for a stride that is not known."""

NEAR = 4
"""Up to this stride, loading the gaps too and shuffling beats loading lane by lane."""

P = TypeVar("P")

PREFETCHES = (0, 256, 1024, 4096)
FEW = (0, 1, 3)
"""Up to so many rows, where their number is dynamic, take a branch that goes row by row."""
_ONE_TILE: Knobs = {"unroll": 1, "vector_tail": "pad", "row_tail": "pad", "outer": "vectors"}
_UNPACKED: Knobs = {**_ONE_TILE, "window": 1, "pack_vectors": "no", "pack_rows": "no"}
SMALL_TILES: tuple[Knobs, ...] = (
    {**_ONE_TILE, "vectors": 1, "rows": 4, "window": 3, "inner_block": 4096},
    {**_ONE_TILE, "vectors": 1, "rows": 1, "window": 9, "order": "vector_outer"},
    {**_UNPACKED, "vectors": 2, "rows": 2},
    {**_UNPACKED, "vectors": 1, "rows": 1},
)
"""Wishes for kernels that compile quickly."""


@dataclass(frozen=True)
class LoopTiling:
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
class ReductionTiling:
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


def measure(problem: Problem, expr: Expr) -> int:
    """Evaluates an extent or a stride."""
    match expr:
        case Index():
            return sum(w * math.prod(measure(problem, f) for f in p) for p, w in expr.terms)
        case Op(name="arith.divui", operands=(total, part)):
            return measure(problem, total) // max(measure(problem, part), 1)
    return next((int(v) for n, v in enumerate(problem.scalars) if symbol(n) is expr), FAR)


def length(problem: Problem, loop: Loop) -> int:
    """Gives a loop's extent, and 1 for an empty loop."""
    return loop.extent.constant or max(measure(problem, loop.extent), 1)


def stride_of(problem: Problem, access: Memory, var: Var) -> int:
    """Gives the distance that an access moves for a step of a variable."""
    stride = access.address.stride(var)
    return FAR if stride is None else abs(measure(problem, stride))


def stride_in(problem: Problem, expr: Expr, var: Var) -> int:
    """Gives the longest stride of the accesses in an expression."""
    accesses = [each for each in walk([expr]) if isinstance(each, Memory)]
    return max((stride_of(problem, each, var) for each in accesses), default=0)


def native_lanes(target: Target, element: str) -> int:
    """Counts the elements in a register."""
    return max(target.vector_bytes // byte_size(element), 1)


def is_stream(target: Target, buffer: Buffer, kept_bytes: int = 0) -> bool:
    """Tells whether a buffer may be too large to stay in the L2 cache between calls.

    A count of instructions sees no cache.
    """
    size = math.inf if buffer.size is None else buffer.size * byte_size(buffer.element)
    cached = buffer.binding is not None and bits(buffer.element) >= 8 and not target.is_counted
    return cached and size > (kept_bytes or target.l2_bytes // 4)


def is_fallback(nest: Nest) -> bool:
    """Tells whether a nest's sums count only where a test that floats are unusual holds."""
    guards = guards_of(nest.reductions, nest.writes)
    return bool(guards) and all(isinstance(each, Op) and each.predicate == "ugt" for each in guards)


def even_block(total: int, most: int, multiple: int = 1) -> int:
    """Gives the size of equal blocks of at most ``most``, whose number is a multiple."""
    return ceil_div(total, ceil_div(ceil_div(total, max(most, 1)), multiple) * multiple)


def uses_worker_memory(target: Target) -> bool:
    """Tells whether the user has promised workers more local memory than the stack has room."""
    return target.worker_memory_bytes > STACK_BYTES


def scratch_capacity(target: Target, *, is_wide: bool = False) -> int:
    """Gives the bytes that a kernel's scratch space has room for."""
    if target.worker_memory_bytes or not target.can_pool:
        pages = target.worker_memory_bytes // _WORKER_MEMORY_PAGE
        return max(pages * _WORKER_MEMORY_PAGE, STACK_BYTES)
    return target.wide_scratch_bytes if is_wide else target.l2_bytes


def scratch_limit(target: Target) -> int:
    """Gives the bytes that a kernel plans with, which leave room for alignment and for operands."""
    return min(target.l2_bytes, scratch_capacity(target)) * 7 // 8


class PlannedSpace(ABC, Generic[P]):
    """A space for a dispatch's loop nest. Making one raises ``RefusedError`` if it does not fit."""

    strategy: str
    knobs: Mapping[str, Sequence[Knob]]

    def __init__(self, problem: Problem, stage: Nest | None = None) -> None:
        """With ``stage``, it is for that part of the dispatch."""
        self.problem, self._stage = problem, stage

    @cached_property
    def nest(self) -> Nest:
        return self._stage or nest_of(self.problem)

    @abstractmethod
    def choose(self, choices: Choices) -> P:
        """Picks every knob among its legal values, and gives what they come to."""

    @abstractmethod
    def guesses(self) -> Iterable[Knobs]:
        """Gives wishes that are likely to be good, the most promising first."""

    def plan(self, knobs: Knobs) -> P:
        """Gives the plan for a config."""
        return self.choose(Choices(knobs))

    def settle(self, wish: Knobs) -> Config:
        """Gives the legal config nearest to a wish."""
        choices = Choices(wish)
        self.choose(choices)
        return Config(self.strategy, choices.made)

    def seeds(self) -> list[Config]:
        """Settles the guesses."""
        return distinct(map(self.settle, self.guesses()))

    def pick_prefetch(self, choices: Choices) -> int:
        """Chooses how many bytes ahead large operands are fetched, if there are any."""
        streams = any(is_stream(self.problem.target, read.buffer) for read in self.nest.reads)
        return choices.pick("prefetch", PREFETCHES) if streams else 0

    def pick_tail(
        self, choices: Choices, name: str, loop: Loop, lanes: int, tile: int, *, revisit: bool
    ) -> str:
        """Chooses among the tails that a loop can have. ``revisit`` lets tiles overlap."""
        extent = loop.extent.constant
        if tile == 1 or (extent is not None and extent % tile == 0):
            return "peel"
        legal = {
            "peel": True,
            "pad": revisit and (extent or 0) > tile,
            "mask": lanes == 1 or self.problem.target.has_masks,
            "scalar": lanes > 1,
        }
        return choices.pick(name, [tail for tail in TAILS if legal[tail]])


def if_it_fits(space: Callable[[Problem], SearchSpace]) -> Callable[[Problem], SearchSpace | None]:
    """Gives a factory that answers None where the space refuses a problem."""

    def make(problem: Problem) -> SearchSpace | None:
        try:
            return space(problem)
        except RefusedError:
            return None

    return make


def up_to(options: Sequence[int], most: int) -> list[int]:
    """Keeps the options that do not exceed a limit, and always the first."""
    return [options[0], *(option for option in options[1:] if option <= most)]


def up_to_covering(options: Sequence[int], total: int) -> list[int]:
    """Keeps the options up to the first that covers a total."""
    return list(options[: sum(option < total for option in options) + 1])
