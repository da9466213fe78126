"""Carries a config over from the dispatch that it was found for to another."""

import re
from collections.abc import Sequence

from search_spaces.space import DEFAULT, Config, Knob, SearchSpace
from search_spaces.summary import Summary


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


def realigned(config: Config, source: Summary, goal: Summary) -> Config:
    """Renames a config's loops, so that they are as far from the innermost axis as they were.

    A loop is named after its axis of the result: ``d1`` is a matmul's N, and a batch matmul's M.
    """
    shift = _result_rank(goal) - _result_rank(source)

    def renamed(value: Knob) -> Knob:
        loop = re.fullmatch(r"d(\d+)([io]*)", str(value))
        return f"d{int(loop[1]) + shift}{loop[2]}" if loop else value

    return Config(config.strategy, {name: renamed(value) for name, value in config.knobs.items()})


def _result_rank(summary: Summary) -> int:
    return sum(part.isdigit() for shape in summary.shapes[-1:] for part in shape.split("x"))
