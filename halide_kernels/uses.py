"""Where in a consumer's loops a Func is needed, and how much of it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from halide_kernels.pipeline import Coordinate, HalideFunc, Stage

BLOCK_OF_REDUCTION = -1
"""Stands for a dimension in the loop over the blocks of a reduction."""


@dataclass(frozen=True)
class StageLoop:
    """A loop that a producer can be computed in, and the dimensions that it moves along."""

    name: str
    dims: frozenset[int]
    is_block: bool = False
    runs_once: bool = False


@dataclass(eq=False)
class StageNest:
    """The loops of a stage that is computed at the root.

    Attributes:
        loops: Those around the tile, the innermost first. A level is a position in them.
        tile: Its size in each dimension.
        whole: The dimensions in which the last tile is as large as the others.
        parallel: The level of the parallel loop, if there is one.
    """

    function: HalideFunc
    vector: int | None
    lanes: int
    tile: dict[int, int]
    loops: list[StageLoop] = field(default_factory=list)
    whole: set[int] = field(default_factory=set)
    parallel: int | None = None


@dataclass(frozen=True)
class Reach:
    """How one coordinate follows a nest.

    Attributes:
        dims: The nest's dimensions that it depends on.
        window: Its least and greatest offset, if it is one of those plus a constant, or constant.
        is_data: Whether it depends on a value that was loaded.
    """

    dims: frozenset[int] = frozenset()
    window: tuple[int, int] | None = None
    is_data: bool = False

    @classmethod
    def along(cls, dim: int) -> "Reach":
        return cls(frozenset([dim]), (0, 0))

    @property
    def halo(self) -> int:
        return self.window[1] - self.window[0] if self.window else 0

    def joined(self, other: "Reach") -> "Reach":
        if self.dims != other.dims or not self.window or not other.window:
            return Reach(self.dims | other.dims, is_data=self.is_data or other.is_data)
        ends = (*self.window, *other.window)
        return Reach(self.dims, (min(ends), max(ends)))


@dataclass(frozen=True)
class Need:
    """What some callers need of a Func.

    Attributes:
        nest: The one that they all lie in, if there is one. They are computed at ``level``.
        repeats: About how often each element would be computed if the Func were inlined.
        in_reduction: Whether a caller is in a reduction's loop.
        is_direct: Whether they are all the nest's own stage, or inlined in it.
    """

    nest: StageNest | None
    level: int
    reaches: tuple[Reach, ...]
    repeats: int = 1
    in_reduction: bool = False
    is_direct: bool = True

    @property
    def is_lookup(self) -> bool:
        return any(reach.is_data for reach in self.reaches)

    @property
    def dims(self) -> frozenset[int]:
        """The nest's dimensions that the needed region moves with."""
        return frozenset(dim for reach in self.reaches for dim in reach.dims)

    def size_at(self, level: int, dim: int) -> int | None:
        """Gives the most that is needed of a dimension inside a loop, if that is a constant."""
        reach, nest = self.reaches[dim], self.nest
        if not nest or not reach.window or any(reach.dims & x.dims for x in nest.loops[:level]):
            return None
        return math.prod(nest.tile.get(each, 1) for each in reach.dims) + reach.halo

    def sliding_loops(self, level: int) -> int:
        """Counts the serial loops from a level outwards whose steps need overlapping regions."""
        assert self.nest
        serial = self.nest.loops[level : self.nest.parallel]
        apart = {d for each in self.reaches if each.window and not each.halo for d in each.dims}
        stops = (at for at, loop in enumerate(serial) if loop.dims & apart)
        return next(stops, len(serial))

    def least(self, dim: int) -> int:
        """Gives what is needed of a dimension at the very least, even in the last tile."""
        reach, nest = self.reaches[dim], self.nest
        if not nest or not reach.window:
            return 1
        return math.prod(nest.tile.get(d, 1) for d in reach.dims & nest.whole) + reach.halo


def joined(uses: Sequence[Need]) -> Need:
    """Gives the one use that covers several. Equal calls in one expression are made once."""
    points = [x for x in uses if x.is_direct and all(r.window and not r.halo for r in x.reaches)]
    uses = [*dict.fromkeys(points), *(use for use in uses if use not in points)]
    reaches = uses[0].reaches
    for use in uses[1:]:
        reaches = tuple(map(Reach.joined, reaches, use.reaches))
    return Need(
        uses[0].nest if all(use.nest is uses[0].nest for use in uses) else None,
        max(use.level for use in uses),
        reaches,
        max(1, sum(use.repeats for use in uses)),
        any(use.in_reduction for use in uses),
        all(use.is_direct for use in uses),
    )


def calls_of(
    function: HalideFunc, stage: Stage, own: Need, blocks: str = ""
) -> Iterator[tuple[int, Need]]:
    """Yields what a stage needs of each Func that it calls, when ``own`` is needed of the stage.

    Args:
        blocks: A reduction variable whose loop is one of the nest's.
    """
    scope = dict(zip(function.variables, own.reaches, strict=True))
    steps = {each.name: each.extent for each in stage.reductions}
    for each in stage.reductions:
        scope[each.name] = Reach(window=(0, each.extent - 1) if each.is_constant else None)
    scope[blocks] = Reach.along(BLOCK_OF_REDUCTION)
    planes: dict[int, list[int | None]] = {}
    for access in stage.accesses:
        reaches = tuple(_reach(index, scope) for index in access.indices)
        repeats = own.repeats * math.prod(_repeats(index, steps) for index in access.indices)
        plane = [None if index.variables else index.offset for index in access.indices]
        if planes.setdefault(access.callee, plane) != plane:  # Another channel repeats nothing.
            repeats = 0
        in_reduction = own.in_reduction or bool(steps)
        yield (
            access.callee,
            replace(own, reaches=reaches, repeats=repeats, in_reduction=in_reduction),
        )


def _reach(index: Coordinate, scope: Mapping[str, Reach]) -> Reach:
    parts = [scope.get(name, Reach()) for name in index.variables]
    dims, windows = [dim for each in parts for dim in each.dims], [each.window for each in parts]
    if index.offset is None or len(dims) > 1 or None in windows:
        return Reach(frozenset(dims), is_data=index.is_data or any(p.is_data for p in parts))
    low, high = map(sum, zip((index.offset, index.offset), *filter(None, windows), strict=True))
    return Reach(frozenset(dims), (low, high))


def _repeats(index: Coordinate, steps: Mapping[str, int]) -> int:
    """A window reads each element again for its neighbours, and so does upsampling."""
    sliding = [steps[name] for name in index.variables if name in steps]
    if index.is_data or not index.scale:
        return 1
    window = math.prod(sliding) if len(sliding) < len(index.variables) else 1
    return math.ceil(window / index.scale)


def unbounded_dims(functions: Iterable[HalideFunc]) -> dict[int, set[int]]:
    """Finds the dimensions in which computing too much of a Func reads no more of any input."""
    found: dict[int, set[int]] = {}
    for function in functions:
        bounded = {
            name
            for stage in function.stages
            for access in stage.accesses
            for dim, index in enumerate(access.indices)
            if not index.is_clamped and not index.is_data and dim not in found[access.callee]
            for name in index.variables
        }
        is_given = function.is_input or function.is_output or not function.stages
        free = {dim for dim, name in enumerate(function.variables) if name not in bounded}
        found[function.position] = set() if is_given else free
    return found
