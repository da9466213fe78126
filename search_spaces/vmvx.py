"""The tiles of VMVX's workgroups, which are all that its one pipeline takes."""

from collections.abc import Mapping, Sequence

from dispatch_ir.graph import Dispatch, Structured
from dispatch_ir.problem import Problem, RefusedError
from search_spaces.pipeline.domain import Domain, domain_of
from search_spaces.space import Choices, Config, Knobs

_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
_WHOLE = 1 << 20
"""Stands for a loop that is not cut."""


class DistributionSpace:
    """A tile for the rows and one for the columns. The other parallel loops share a third."""

    strategy = "distribution"

    def __init__(self, problem: Problem, domain: Domain) -> None:
        longest: dict[str, int] = {}
        for loop, knob in _knobs_of(domain).items():
            longest[knob] = max(longest.get(knob, 1), problem.size(domain.extents[loop]))
        self.knobs: Mapping[str, Sequence[int]] = {
            knob: (*(size for size in _SIZES if size < extent), _WHOLE)
            for knob, extent in longest.items()
        }

    def settle(self, wish: Knobs) -> Config:
        choices = Choices(wish)
        for knob, sizes in self.knobs.items():
            choices.pick(knob, sizes, _WHOLE)
        return Config(self.strategy, choices.made)

    def seeds(self) -> Sequence[Config]:
        wishes: list[Knobs] = [{}, {"tile_rows": 16, "tile_outer": 1}]
        return list({each.key: each for each in map(self.settle, wishes)}.values())


def distribution_space(problem: Problem) -> DistributionSpace | None:
    """Gives the space of a dispatch whose root has a parallel loop."""
    domain = _domain(problem.dispatch)
    return DistributionSpace(problem, domain) if domain and _knobs_of(domain) else None


def distribution_tiles(dispatch: Dispatch, knobs: Knobs) -> list[int]:
    """Gives the tile of each of the root's loops, with 0 for one that is not cut."""
    if (domain := _domain(dispatch)) is None:
        raise RefusedError("the dispatch has no root whose loops can be distributed")
    tiles = [0] * len(domain.extents)
    for loop, knob in _knobs_of(domain).items():
        if (size := int(knobs.get(knob, _WHOLE))) != _WHOLE:
            tiles[loop] = size * domain.multiples.get(loop, 1)
    return tiles


def _domain(dispatch: Dispatch) -> Domain | None:
    return domain_of(dispatch) if isinstance(dispatch.root, Structured) else None


def _knobs_of(domain: Domain) -> dict[int, str]:
    roles = {loop: role for role, loop in domain.roles.items()}
    return {
        loop: f"tile_{roles.get(loop, 'outer')}"
        for loop in range(len(domain.extents))
        if loop not in (*domain.reductions, *domain.whole)
    }
