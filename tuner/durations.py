"""Lengths of time as people write them."""

import math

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
