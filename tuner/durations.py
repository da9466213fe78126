"""Lengths of time as people write and read them."""

import math

from search_spaces.target import INSTRUCTIONS
from tuner.errors import InputError

Duration = float | str
"""Seconds, or a text such as ``90``, ``90s``, ``1.5m`` or ``2h``."""

_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}


def parse_duration(duration: Duration, option: str) -> float:
    """Gives a positive number of seconds. ``option`` is named in the message of a refusal."""
    text = str(duration).strip().lower()
    unit = next((unit for unit in _UNITS if text.endswith(unit)), "")
    try:
        seconds = float(text.removesuffix(unit)) * _UNITS.get(unit, 1.0)
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise InputError(f"{option} {duration!r} is not a duration; write 90, 90s, 1.5m or 2h")
    if seconds <= 0:
        raise InputError(f"{option} must be more than zero, not {duration}")
    return seconds


def compile_limit(budget: Duration | None) -> float | None:
    """Reads ``--compile-budget``, which may be left out."""
    return None if budget is None else parse_duration(budget, "--compile-budget")


def format_cost(cost: float | None, measure: str) -> str:
    """Writes a time, or a count with the name of what it counts."""
    if cost is None or measure != INSTRUCTIONS:
        return format_seconds(cost)
    return f"{cost:,.0f} {measure}"


def format_seconds(seconds: float | None) -> str:
    """Writes a time with three digits, in the unit that suits it."""
    if seconds is None:
        return "-"
    if seconds >= 999.5:
        return f"{seconds:.0f} s"
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"
