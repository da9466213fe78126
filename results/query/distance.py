"""How badly one dispatch's best config is likely to suit another. Doubling a size costs about 1."""

import math
from collections import Counter

from search_spaces.elements import bits, is_float
from search_spaces.summary import Summary
from search_spaces.target import Target

OTHER_TYPE = 6.0
_OTHER_FAMILY = 1.0
_OTHER_LAYOUT = 2.0
_OTHER_CACHE_LEVEL = 0.5
_FUSED_OP = 0.5
_DYNAMIC_SIZE = 0.5
_FACTOR_OF_TWO = 0.2
_LARGE = 256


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
