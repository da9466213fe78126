"""Fills the report's template. Jinja escapes every name, and the page loads nothing."""

from collections.abc import Callable
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from results.atomic import replace_file
from results.records import Choice, installed_iree, speedup
from results.report import figures
from results.report.contents import gather
from results.store import Store
from search_spaces.target import Target

_MISSING = "\N{EN DASH}"
_UNITS = (("s", 1.0), ("ms", 1e-3), ("\N{MICRO SIGN}s", 1e-6), ("ns", 1e-9))


def write_report(
    store: Store, path: Path, script_of: Callable[[Choice], str | None] = lambda _: None
) -> None:
    """Writes the page, with a section for each program and target.

    Args:
        script_of: Gives a winner's transform script, if it is at hand. The store keeps none.
    """
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"seconds": _seconds, "cost": _cost, "over": _ratio}
    page = environment.get_template("page.html").render(
        store=str(store),
        sections=gather(store),
        figures=figures,
        iree_version=installed_iree(),
        script_of=script_of,
        plotly=get_plotlyjs(),
    )
    replace_file(path, page.encode(errors="replace"))


def _seconds(value: float | None) -> str:
    if value is None:
        return _MISSING
    unit, size = next((each for each in _UNITS if value >= each[1]), _UNITS[-1])
    return f"{float(f'{value / size:.3g}'):g} {unit}"


def _cost(value: float | None, target: Target) -> str:
    return (
        _seconds(value)
        if value is None or not target.is_counted
        else f"{value:,.0f} {target.measure}"
    )


def _ratio(baseline: float | None, cost: float | None) -> str:
    ratio = speedup(baseline, cost)
    return _MISSING if ratio is None else f"{ratio:.2f}\N{MULTIPLICATION SIGN}"
