"""Carries a config over from the dispatch that it was found for to another."""

from collections.abc import Sequence

from search_spaces.space import DEFAULT, Config, SearchSpace


def adapt(config: Config, spaces: Sequence[SearchSpace]) -> Config:
    """Gives the nearest config that is legal in a problem's spaces.

    If none of them has its strategy, as when a matmul lends to a matvec, that is their best guess.
    """
    if config == DEFAULT:
        return DEFAULT
    for space in spaces:
        if space.strategy == config.strategy:
            return space.settle(config.knobs)
    return next((seed for space in spaces for seed in space.seeds()), DEFAULT)
