"""Runs writes over tiled loops, with each reduction as far out as it can go."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from search_spaces.nests.levels import Folding, Level
from search_spaces.nests.memory import Write
from search_spaces.nests.nest import Nest
from strategies.kernels.emitter import Emitter
from strategies.kernels.reducing import reduce
from strategies.kernels.tiling import Piece, Ranges, tile
from strategies.kernels.transposing import transpose_reads, transpose_writes

PLAIN = Folding()


@dataclass(frozen=True)
class Place:
    """A spot in the kernel: inside one tile of each of some loops, in a workgroup's ranges."""

    e: Emitter
    ranges: Ranges
    tiles: tuple[list[Piece], ...] = ()

    def tile(self, levels: Sequence[Level]) -> Iterator["Place"]:
        """Yields each kind of tile of further loops, while those loops are open."""
        if not levels:
            yield self
            return
        for pieces in tile(self.e, levels[0], self.ranges):
            yield from Place(self.e, self.ranges, (*self.tiles, pieces)).tile(levels[1:])

    def vectorize(
        self, writes: Sequence[Write], levels: Sequence[Level] = (), folding: Folding = PLAIN
    ) -> None:
        """Performs writes for every element of this place's tiles, over further loops."""
        for pieces in self.tiles:
            writes = list(dict.fromkeys(w for piece in pieces for w in piece.bind.each(writes)))
        writes = reduce(self.e, writes, folding)
        if levels:
            for inner in Place(self.e, self.ranges).tile(levels[:1]):
                inner.vectorize(writes, levels[1:], folding)
        else:
            at_once = Nest((), tuple(writes)).in_place
            self.e.write(transpose_writes(self.e, transpose_reads(self.e, writes)), at_once=at_once)
