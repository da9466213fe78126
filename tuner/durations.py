"""Lengths of time as people write them."""

import math
import re

from tuner.errors import InputError

Duration = float | str
"""Seconds, or a text such as ``90``, ``90s``, ``5min`` or ``1h30m``."""

_UNITS = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")


def parse_duration(duration: Duration, option: str) -> float:
    """Gives a positive number of seconds. ``option`` is named in the message of a refusal."""
    text = str(duration).strip().lower()
    text += "s" if re.fullmatch(f"[+-]?{_NUMBER}", text) else ""
    seconds = sum(float(n) * _UNITS.get(unit, math.nan) for n, unit in _PART.findall(text))
    seconds *= {"": 1, "+": 1, "-": -1}.get(_PART.sub("", text), math.nan) if text else math.nan
    if not math.isfinite(seconds):
        raise InputError(f"{option} {duration!r} is not a duration; write 90, 90s, 1.5m or 1h30m")
    if seconds <= 0:
        raise InputError(f"{option} must be more than zero, not {duration}")
    return seconds


def compile_limit(budget: Duration | None) -> float | None:
    """Reads ``--compile-budget``, which may be left out."""
    return None if budget is None else parse_duration(budget, "--compile-budget")
