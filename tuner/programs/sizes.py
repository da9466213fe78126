"""Other sizes at which to check a dynamic program, since one config will serve them all."""

from collections.abc import Callable, Iterator, Mapping

from tuner.programs.arguments import Arguments, trace_in_range
from tuner.programs.inputs import Input
from tuner.programs.listing import Listing
from tuner.programs.tracing import Trace

_RESIZINGS: tuple[Callable[[int, int], int], ...] = (
    lambda size, rank: 1,
    lambda size, rank: 3 + 2 * (rank % 3),
    lambda size, rank: min(size | 1, 19 + 18 * (rank % 2) + 2 * rank),
    lambda size, rank: size + 2 | 1,
)
"""From a size and its rank among the sizes: one, below a tile, a tile and a tail, and larger."""


def traces_at_other_sizes(
    listing: Listing, arguments: Arguments, deadline: float
) -> Iterator[Trace]:
    """Traces a program with each dynamic size changed. Equal sizes stay equal.

    A size that equals a static one may have to, so it is left alone if changing it fails.
    """
    pairs = [
        pair
        for each in arguments.inputs
        for pair in zip(each.parameter.shape, each.shape, strict=True)
    ]
    dynamic = sorted({size for declared, size in pairs if declared is None})
    free = [size for size in dynamic if (size, size) not in pairs]
    for resizing in _RESIZINGS:
        for sizes in filter(None, dict.fromkeys([tuple(dynamic), tuple(free)])):
            new = {size: resizing(size, rank) for rank, size in enumerate(sizes)}
            inputs = [_resize(each, new) for each in arguments.inputs]
            resized = Arguments.generate(inputs, arguments.draws, arguments.seed)
            _, found = trace_in_range(listing, resized, deadline)
            if not found.fault:
                yield found
                break


def _resize(source: Input, sizes: Mapping[int, int]) -> Input:
    shape = tuple(
        sizes.get(size, size) if declared is None else size
        for declared, size in zip(source.parameter.shape, source.shape, strict=True)
    )
    return source if shape == source.shape else Input(source.parameter, shape)
