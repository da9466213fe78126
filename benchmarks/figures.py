"""Ratios, their means, and the Markdown that shows them. ``None`` is a figure that is missing."""

import statistics
from collections.abc import Callable, Mapping
from typing import TypeVar

Row = TypeVar("Row")
Columns = Mapping[str, Callable[[Row], str]]
"""For each heading, how to fill a row's cell."""


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    """Divides, unless a figure is missing or the denominator is zero."""
    return numerator / denominator if numerator is not None and denominator else None


def shown(figure: float | None, template: str = "{:.2f}x") -> str:
    """Formats a figure, by default as a speedup."""
    return "-" if figure is None else template.format(figure)


def overview(what: str, speedups: Mapping[str, float | None]) -> str:
    """Gives the geometric mean and the minimum in a sentence, and names the cases left out."""
    counted = {name: each for name, each in speedups.items() if each is not None}
    text = f"Speedup over {what}: no case counts."
    if counted:
        mean, worst = (
            statistics.geometric_mean(counted.values()),
            min(counted, key=counted.__getitem__),
        )
        text = (
            f"Speedup over {what}: geometric mean {shown(mean)} of {len(counted)}, "
            f"minimum {shown(counted[worst])} ({worst})."
        )
    left_out = ", ".join(name for name in speedups if name not in counted)
    return f"{text} Left out: {left_out}." if left_out else text


def table(columns: Columns[Row], rows: Mapping[str, Row]) -> str:
    """Lays named rows out as a Markdown table that also lines up as plain text."""
    lines = [["Case", *columns]]
    lines += [[name, *(cell(row) for cell in columns.values())] for name, row in rows.items()]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    padded = [[name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])] for name, *cells in lines]
    padded.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
