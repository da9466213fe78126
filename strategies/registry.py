"""The strategies, by the names that configs give them."""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import dispatch_ir
import search_spaces
import strategies
from dispatch_ir.loop_nest.lowering import margins_of
from dispatch_ir.problem import Problem, RefusedError
from search_spaces.attention import AttentionSpace
from search_spaces.contraction import ContractionSpace
from search_spaces.half_contraction import HalfContractionSpace
from search_spaces.kernel import PlannedSpace
from search_spaces.linalg_ext import ScanSpace, ScatterSpace, SortSpace, TopkSpace
from search_spaces.loops import LoopsSpace
from search_spaces.space import Knobs
from search_spaces.stages import StagesSpace
from strategies.emit.emitter import Emitter
from strategies.pipeline import distribute, lower_with_pipeline
from strategies.schedules.attention import schedule_attention
from strategies.schedules.contraction import schedule_contraction
from strategies.schedules.loops import fill, schedule_loops
from strategies.schedules.scan import schedule_scan
from strategies.schedules.scatter import schedule_scatter
from strategies.schedules.sort import schedule_sort
from strategies.schedules.stages import schedule_stages
from strategies.schedules.topk import schedule_topk
from strategies.script.script import Script

P = TypeVar("P")

Strategy = Callable[[Script, Problem, Knobs], None]
"""Writes the script that lowers a dispatch as its knobs say, or raises ``RefusedError``."""


def injected(
    space: Callable[[Problem], PlannedSpace[P]], schedule: Callable[[Emitter, P], None]
) -> Callable[[Script, Problem, Knobs], None]:
    """Gives the strategy that replaces a dispatch's ops by the kernel that a schedule emits."""

    def strategy(script: Script, problem: Problem, knobs: Knobs) -> None:
        plan = space(problem).plan(knobs)
        with script.kernel() as kernel:
            emitter = Emitter(problem, kernel.buffers, kernel.scalars)
            emitter.chores += [partial(fill, emitter, x) for x in margins_of(problem.dispatch)]
            schedule(emitter, plan)
            pool = emitter.buffers.scratch.place()
        if pool:
            script.add_zeroed_data(pool.symbol, pool.size)

    return strategy


_STRATEGIES: dict[str, Strategy] = {
    "pipeline": lower_with_pipeline,
    "distribution": distribute,
    "attention": injected(AttentionSpace, schedule_attention),
    "contraction": injected(ContractionSpace, schedule_contraction),
    "half_contraction": injected(HalfContractionSpace, schedule_contraction),
    "loops": injected(LoopsSpace, schedule_loops),
    "scan": injected(ScanSpace, schedule_scan),
    "scatter": injected(ScatterSpace, schedule_scatter),
    "sort": injected(SortSpace, schedule_sort),
    "stages": injected(StagesSpace, schedule_stages),
    "topk": injected(TopkSpace, schedule_topk),
}


_REGISTERED: dict[str, Strategy] = {}


def registered_strategies() -> dict[str, Strategy]:
    """Gives those that were added."""
    return dict(_REGISTERED)


def register_strategy(name: str, strategy: Strategy) -> None:
    """Adds a strategy. Its own definition may replace it, as when a module is loaded again.

    Raises:
        ValueError: If another strategy has the name, since stored configs know it by that alone.
    """
    known = _STRATEGIES.get(name, strategy)
    if known is not strategy and (_origin(known) != _origin(strategy) or "<" in _origin(known)):
        raise ValueError(
            f"{_origin(strategy)} cannot be registered as the strategy {name!r}, "
            f"which is {_origin(known)} already: give it another name"
        )
    install_strategy(name, strategy)


def install_strategy(name: str, strategy: Strategy) -> None:
    """Makes a strategy that the driver has registered known to one of its child processes."""
    _STRATEGIES[name] = _REGISTERED[name] = strategy


def _origin(strategy: Strategy) -> str:
    return f"{strategy.__module__}.{getattr(strategy, '__qualname__', repr(strategy))}"


def strategy_named(name: str) -> Strategy:
    """Looks a strategy up, and raises ``RefusedError`` if there is none."""
    if name not in _STRATEGIES:
        raise RefusedError(f"no strategy is named {name!r}; known: {', '.join(_STRATEGIES)}")
    return _STRATEGIES[name]


@cache
def generator_digest() -> str:
    """Digests all the source that has a say in which code a config comes to."""
    digest = hashlib.sha256()
    for package in (dispatch_ir, search_spaces, strategies):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
