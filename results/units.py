"""Writes costs, times and names for people."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dispatch_ir.target import COUNTS
from results.records import Precision

_LEVEL = 1.03
"""Times within this factor are not told apart."""
_NAMED_LAYERS = 3
_LONGEST_NAME = 50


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


def format_rivalry(seconds: float, peer_seconds: float, peer: str) -> str:
    """Says how a time compares with that of a model's own runtime."""
    other = f"{peer} ({format_seconds(peer_seconds)})"
    if seconds > _LEVEL * peer_seconds:
        return f"{seconds / peer_seconds:.2f}x SLOWER than {other}"
    if peer_seconds > _LEVEL * seconds:
        return f"{peer_seconds / seconds:.2f}x as fast as {other}"
    return f"level with {other}"


def format_layers(layers: Sequence[str]) -> str:
    """Names the first few. The end of a long name says most."""
    named = (
        x if len(x) <= _LONGEST_NAME else f"...{x[-_LONGEST_NAME:]}" for x in layers[:_NAMED_LAYERS]
    )
    more = len(layers) - _NAMED_LAYERS
    return ", ".join(named) + f" and {more} more" * (more > 0)


def format_counts(names: Iterable[str]) -> str:
    """Gives a text such as ``30 int8, 6 bf16``."""
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())


def format_precision(precision: Precision) -> str:
    """Says what was traded for speed, and how that was measured."""
    layers = format_counts(each.option for each in precision.layers)
    return (
        f"{f'NOT EXACT (layers: {layers})' if layers else 'exact'}: error {precision.error:.2g} of "
        f"at most {precision.max_error:g}, on {precision.samples} samples, "
        f"of which {precision.judging_samples} only judged it"
    )
