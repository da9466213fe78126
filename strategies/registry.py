"""The strategies, by the names that configs give them."""

from collections.abc import Callable

from search_spaces.space import Knobs, Problem, RefusedError
from strategies.script import Script

Strategy = Callable[[Script, Problem, Knobs], None]
"""Writes the script that lowers a dispatch as its knobs say, or raises ``RefusedError``."""

_STRATEGIES: dict[str, Strategy] = {
}


def register_strategy(name: str, strategy: Strategy) -> None:
    """Adds a strategy, or replaces the one of that name."""
    _STRATEGIES[name] = strategy


def strategy_named(name: str) -> Strategy:
    """Looks a strategy up, and raises ``RefusedError`` if there is none."""
    if name not in _STRATEGIES:
        raise RefusedError(f"no strategy is named {name!r}; known: {', '.join(_STRATEGIES)}")
    return _STRATEGIES[name]
