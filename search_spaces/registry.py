"""The search spaces that a problem is offered to."""

from collections.abc import Callable

from dispatch_ir.problem import Problem
from search_spaces.attention import AttentionSpace
from search_spaces.contraction import ContractionSpace
from search_spaces.half_contraction import HalfContractionSpace
from search_spaces.kernel import if_it_fits
from search_spaces.linalg_ext import SPACES
from search_spaces.loops import LoopsSpace
from search_spaces.pipeline import pipeline_space
from search_spaces.space import SearchSpace
from search_spaces.stages import StagesSpace
from search_spaces.vmvx import distribution_space

SpaceFactory = Callable[[Problem], SearchSpace | None]
"""Gives a problem's space for one strategy, or ``None`` if the strategy does not cover it."""

# The most promising comes first.
_FACTORIES: list[SpaceFactory] = [
    *map(if_it_fits, SPACES),
    if_it_fits(StagesSpace),
    if_it_fits(AttentionSpace),
    if_it_fits(ContractionSpace),
    if_it_fits(HalfContractionSpace),
    if_it_fits(LoopsSpace),
    pipeline_space,
]
_REGISTERED: list[SpaceFactory] = []


def register_space(factory: SpaceFactory) -> None:
    """Adds a kind of space, ahead of all that are known, for every target."""
    _REGISTERED.insert(0, factory)


def registered_spaces() -> list[SpaceFactory]:
    """Lists those that were added, in that order."""
    return _REGISTERED[::-1]


def spaces_for(problem: Problem) -> list[SearchSpace]:
    """Gives every space that covers a problem, the most promising first."""
    built_in = [distribution_space] if problem.target.is_vmvx else _FACTORIES
    factories = [*_REGISTERED, *built_in]
    return [space for factory in factories if (space := factory(problem)) is not None]
