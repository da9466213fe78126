"""How far apart two dispatches are, and how a config is carried from one to the other."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from dispatch_ir.elements import bits, is_float
from dispatch_ir.families.summary import Summary
from dispatch_ir.target import Target
from search_spaces.space import DEFAULT, Config, Knob, SearchSpace

OTHER_TYPE = 6.0
_OTHER_FAMILY = 1.0
_OTHER_LAYOUT = 2.0
_OTHER_CACHE_LEVEL = 0.5
_FUSED_OP = 0.5
_DYNAMIC_SIZE = 0.5
_FACTOR_OF_TWO = 0.2
_LARGE = 256


@lru_cache(maxsize=1 << 15)
def distance(wanted: Summary, found: Summary, target: Target) -> float:
    """Compares two summaries. An unknown layout, as in a typed query, prefers the plain ones."""
    sizes = wanted.named_sizes, found.named_sizes
    fused = Counter(wanted.fused), Counter(found.fused)
    layout = wanted.layout != found.layout if wanted.layout else not found.has_plain_layout
    return (
        sum(_between(*(each.get(name, 1) for each in sizes)) for name in {*sizes[0], *sizes[1]})
        + _between_types(wanted, found)
        + _OTHER_FAMILY * (wanted.family is not found.family)
        + _OTHER_LAYOUT * layout
        + _OTHER_CACHE_LEVEL * abs(_cache_level(wanted, target) - _cache_level(found, target))
        + _FUSED_OP * ((fused[0] - fused[1]) + (fused[1] - fused[0])).total()
        + _DYNAMIC_SIZE * len(set(wanted.dynamic) ^ set(found.dynamic))
    )


def _between(first: int, second: int) -> float:
    """Ratios matter less once both sizes span many tiles. Factors of two decide about tails."""
    ratio = abs(_scale(first) - _scale(second))
    twos = abs(math.log2(math.gcd(first, 32)) - math.log2(math.gcd(second, 32)))
    return ratio + _FACTOR_OF_TWO * twos


def _scale(size: int) -> float:
    scale = math.log2(max(size, 1))
    return min(scale, (scale + math.log2(_LARGE)) / 2)


def _between_types(wanted: Summary, found: Summary) -> float:
    first, second = wanted.element, found.element
    if first == second:
        return float(len(wanted.elements) > 1 and wanted.elements != found.elements)
    widths = abs(math.log2(bits(first) / bits(second)))
    return OTHER_TYPE + widths + 2 * (is_float(first) != is_float(second))


def _cache_level(summary: Summary, target: Target) -> int:
    footprint = summary.footprint
    return (footprint > target.l1_bytes) + (footprint > target.l2_bytes)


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


def with_loops_of(config: Config, source: Summary, goal: Summary) -> Config:
    """Renames a config's loops, so that they are as far from the innermost axis as they were.

    A loop is named after its axis of the result: ``d1`` is a matmul's N, and a batch matmul's M.
    """
    shift = _result_rank(goal) - _result_rank(source)

    def renamed(value: Knob) -> Knob:
        loop = re.fullmatch(r"d(\d+)([ioj]*)", str(value))
        return f"d{int(loop[1]) + shift}{loop[2]}" if loop else value

    return Config(config.strategy, {name: renamed(value) for name, value in config.knobs.items()})


def _result_rank(summary: Summary) -> int:
    return sum(part.isdigit() for shape in summary.shapes[-1:] for part in shape.split("x"))
