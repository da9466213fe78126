"""How the dynamic sizes of a function's arguments are related in its calls."""

import itertools
from collections.abc import Mapping
from typing import TypeVar

Axis = TypeVar("Axis")


def relations(sizes: Mapping[Axis, tuple[int, ...]]) -> dict[Axis, tuple[Axis, ...]]:
    """Gives each axis as a sum of free ones, from its size in each of some calls.

    An axis follows another if they are always equal, and two if it is always their sum.
    """
    found: dict[Axis, tuple[Axis, ...]] = {}
    known: dict[tuple[int, ...], tuple[Axis, ...]] = {}
    for axis in sorted(sizes, key=lambda each: sum(sizes[each])):
        free = [each for each, parts in found.items() if parts == (each,)]
        sums = (
            pair
            for pair in itertools.combinations(free, 2)
            if sizes[axis][1:]
            and sizes[axis] == tuple(map(sum, zip(*map(sizes.__getitem__, pair), strict=True)))
        )
        found[axis] = known.setdefault(sizes[axis], known.get(sizes[axis]) or next(sums, (axis,)))
    return found
