"""Writes costs and times for people."""

from dispatch_ir.target import COUNTS


def format_cost(cost: float | None, measure: str) -> str:
    """Writes a time, or a count with the name of what it counts."""
    if cost is None or measure not in COUNTS:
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
