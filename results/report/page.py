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
from results.units import format_cost, format_seconds
from search_spaces.target import Target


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
    environment.filters |= {"seconds": format_seconds, "cost": _cost, "over": _ratio}
    page = environment.get_template("page.html").render(
        store=str(store),
        sections=gather(store),
        figures=figures,
        iree_version=installed_iree(),
        script_of=script_of,
        plotly=get_plotlyjs(),
    )
    replace_file(path, page.encode(errors="replace"))


def _cost(value: float | None, target: Target) -> str:
    return format_cost(value, target.measure)


def _ratio(baseline: float | None, cost: float | None) -> str:
    ratio = speedup(baseline, cost)
    return "-" if ratio is None else f"{ratio:.2f}\N{MULTIPLICATION SIGN}"
