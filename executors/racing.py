"""Decides whether one candidate of a race beat another, or only had the luck."""

import math
import statistics
from collections.abc import Iterable, Sequence
from enum import StrEnum

from executors.base import Timing

SIGNIFICANCE = 0.02
"""The chance that a tie passes the sign test."""

MARGIN = 0.02
"""Two loads of the same code differ by up to this share, from where they land in memory."""

LEAST_ROUNDS = 8
"""A race with fewer rounds seldom reaches a verdict."""

TIE_WIDTH = 0.10
"""A tie is declared only if a gap of this share would have shown."""


class Comparison(StrEnum):
    """How one candidate compares with another."""

    FASTER = "faster"
    SLOWER = "slower"
    TIE = "tie"
    NOISY = "noisy"
    """The rounds were too few or too scattered to tell."""


def compare(a: Timing, b: Timing, margin: float = MARGIN) -> Comparison:
    """Compares ``a`` with ``b`` round by round, so that load which hits both cancels out.

    A candidate that ran is faster than one that did not.
    """
    if a.cost is None or b.cost is None:
        if a.cost == b.cost:
            return Comparison.TIE
        return Comparison.SLOWER if a.cost is None else Comparison.FASTER
    if a.exact and b.exact:
        if a.cost == b.cost:
            return Comparison.TIE
        return Comparison.FASTER if a.cost < b.cost else Comparison.SLOWER
    gaps = [math.log(y / x) for x, y in zip(a.samples, b.samples, strict=False)]
    low, high = _median_interval(gaps)
    if low > margin:
        return Comparison.FASTER
    if high < -margin:
        return Comparison.SLOWER
    return Comparison.TIE if max(high, -low) < TIE_WIDTH else Comparison.NOISY


def wins(a: Timing, b: Timing, margin: float = MARGIN) -> bool:
    """Tells whether ``a`` is faster than ``b`` by more than the noise."""
    return compare(a, b, margin) is Comparison.FASTER


def _median_interval(gaps: list[float]) -> tuple[float, float]:
    """Bounds the true median by order statistics, which assumes nothing about the noise.

    Under six rounds no such bound exists. The range of the gaps is then widened by a factor that
    noise hardly reaches, so that a slow program can still win a short race by a wide gap.
    """
    gaps, count = sorted(gaps), len(gaps)
    trimmed, tail = -1, 0
    while (tail := tail + math.comb(count, trimmed + 1)) / 2**count <= SIGNIFICANCE:
        trimmed += 1
    if trimmed >= 0:
        return gaps[trimmed], gaps[-1 - trimmed]
    resources = (math.log(3) / count + gaps[-1] - gaps[0]) / count
    return gaps[0] - resources, gaps[-1] + resources


def timing_of(samples: list[float]) -> Timing:
    """Takes the median as the cost, and the median deviation from it as the noise."""
    cost = statistics.median(samples)
    noise = statistics.median(abs(sample - cost) for sample in samples) / cost
    return Timing(cost, tuple(samples), noise)


def weighted(timings: Sequence[Timing], weights: Sequence[float]) -> Timing:
    """Adds up one candidate's timings of several calls, round by round."""
    if failed := next((each for each in timings if each.cost is None), None):
        return failed
    if list(weights) == [1]:
        return timings[0]

    def total(values: Iterable[float | None]) -> float:
        return sum(weight * (value or 0) for weight, value in zip(weights, values, strict=True))

    rounds = min(len(each.samples) for each in timings)
    parts = ([_part(each.samples, n, rounds) for each in timings] for n in range(rounds))
    cost = total(each.cost for each in timings)
    noise = total((each.cost or 0) * (each.noise or 0) for each in timings) / cost
    return Timing(cost, tuple(map(total, parts)), noise, exact=timings[0].exact)


def _part(samples: Sequence[float], number: int, parts: int) -> float:
    """A call that got more rounds than another gives the median of a stretch of them."""
    return statistics.median(
        samples[number * len(samples) // parts : (number + 1) * len(samples) // parts]
    )
