"""The strategies, by the names that configs give them."""

from collections.abc import Callable

from search_spaces.attention import AttentionSpace
from search_spaces.contraction import ContractionSpace
from search_spaces.loops import LoopsSpace
from search_spaces.space import Knobs, Problem, RefusedError
from strategies.distribution import distribute
from strategies.kernels.attention import schedule_attention
from strategies.kernels.contraction import schedule_contraction
from strategies.kernels.injected import injected
from strategies.kernels.loops import schedule_loops
from strategies.pipeline import lower_with_pipeline
from strategies.script import Script

Strategy = Callable[[Script, Problem, Knobs], None]
"""Writes the script that lowers a dispatch as its knobs say, or raises ``RefusedError``."""

_STRATEGIES: dict[str, Strategy] = {
    "pipeline": lower_with_pipeline,
    "distribution": distribute,
    "attention": injected(AttentionSpace, schedule_attention),
    "contraction": injected(ContractionSpace, schedule_contraction),
    "loops": injected(LoopsSpace, schedule_loops),
}


def register_strategy(name: str, strategy: Strategy) -> None:
    """Adds a strategy, or replaces the one of that name."""
    _STRATEGIES[name] = strategy


def strategy_named(name: str) -> Strategy:
    """Looks a strategy up, and raises ``RefusedError`` if there is none."""
    if name not in _STRATEGIES:
        raise RefusedError(f"no strategy is named {name!r}; known: {', '.join(_STRATEGIES)}")
    return _STRATEGIES[name]
