"""The report's charts. Plotly reads tags in its labels, so every name is escaped."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from html import escape
from itertools import accumulate, cycle
from textwrap import wrap
from typing import Any

import plotly.graph_objects as go
from numpy import geomspace

from dispatch_ir.target import Target
from executors.outcome import Status
from results.query import pareto_front
from results.query.answer import is_candidate
from results.records import Choice, Precision, Trial
from results.units import format_counts, format_layers
from search_spaces.space import DEFAULT

Figure = dict[str, Any]

_BEFORE, _AFTER, _FAILED, _LINE = "#9aa3ad", "#2a6fbb", "#c8553d", "#222222"
_STRATEGY_COLOURS = ("#2a6fbb", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_MAX_BARS = 25
_LOG_TICKS = 5
_MAX_POINTS = 1000


def where_time_goes(choices: Sequence[Choice], target: Target) -> Figure:
    """Draws the cost of all calls of each dispatch, for the first few."""
    shown = sorted(choices, key=lambda each: -each.calls * (each.cost or 0))[:_MAX_BARS]
    bars = [
        go.Bar(
            name=name,
            x=[cost and cost * each.calls for cost, each in zip(costs, shown, strict=True)],
            hovertext=[escape(each.subject.summary.description, quote=False) for each in shown],
            hoverinfo="x+text",
            y=list(range(len(shown))),
            orientation="h",
            marker_color=colour,
        )
        for name, colour, costs in (
            ("IREE's default", _BEFORE, [each.default_cost for each in shown]),
            ("tuned", _AFTER, [each.cost for each in shown]),
        )
        if any(costs)
    ]
    names = {
        "tickvals": list(range(len(shown))),
        "ticktext": [
            escape((format_layers(each.layers[:1]) or each.name)[-60:], quote=False)
            for each in shown
        ],
        "autorange": "reversed",
    }
    return _figure(
        "Where the time goes", bars, _cost_axis(target), names, 170 + 18 * len(bars) * len(shown)
    )


def outcomes(counts: Counter[Status]) -> Figure:
    """Draws how many trials ended in each way."""
    statuses = [status for status in Status if counts[status]]
    colours = {Status.OK: _AFTER, Status.DUPLICATE: _BEFORE}
    bar = go.Bar(
        y=[status.value for status in statuses],
        x=[counts[status] for status in statuses],
        texttemplate="%{x}",
        orientation="h",
        marker_color=[colours.get(status, _FAILED) for status in statuses],
        showlegend=False,
    )
    axes: tuple[Figure, Figure] = {"title": "trials"}, {"autorange": "reversed"}
    return _figure("Outcomes", [bar], *axes, 130 + 28 * len(statuses))


def convergence(trials: Sequence[Trial], target: Target) -> Figure:
    """Draws each trial's cost in the order of the search, and the best so far."""
    numbers = {id(trial): number for number, trial in enumerate(trials, 1)}
    records: list[tuple[int, float]] = []
    for number, trial in enumerate(trials, 1):
        cost = trial.outcome.cost
        if is_candidate(trial) and cost is not None and (not records or cost < records[-1][1]):
            records.append((number, cost))
    records += [(len(trials), cost) for _, cost in records[-1:]]
    traces = [*_points(trials, lambda trial: numbers[id(trial)]), _steps("best so far", records)]
    return _figure(
        "Convergence",
        traces,
        {"title": "trial", "tickformat": "d", "dtick": 1 + len(trials) // 8},
        _log_axis(trials, target),
    )


def trade_off(trials: Sequence[Trial], target: Target) -> Figure:
    """Draws run time against compile time, and the Pareto front."""
    front = [(each.outcome.compile_seconds, each.outcome.cost) for each in pareto_front(trials)]
    traces = [*_points(trials, lambda each: each.outcome.compile_seconds), _steps("front", front)]
    axes = {"title": "seconds to compile"}, _log_axis(trials, target)
    return _figure("Run time against compile time", traces, *axes)


def precision_front(precision: Precision, target: Target) -> Figure:
    """Draws the time of whole programs against their error, the front, and the bound."""
    points = sorted(precision.tradeoffs, key=lambda each: each.error)
    points = [each for each in points if math.isfinite(each.error)]
    front = zip((x.error for x in points), accumulate((x.cost for x in points), min), strict=True)
    built = go.Scatter(
        name="built",
        x=[each.error for each in points],
        y=[each.cost for each in points],
        hovertext=[format_counts(each.options.values()) or "exact" for each in points],
        mode="markers",
        marker={"color": _AFTER, "size": 9},
    )
    bound = go.Scatter(
        name="--max-error",
        x=[precision.max_error] * 2,
        y=[0, max((each.cost for each in points), default=0)],
        mode="lines",
        line={"color": _FAILED, "dash": "dash"},
    )
    traces = [built, _steps("front", list(front)), bound]
    return _figure("Time against error", traces, {"title": "error"}, _cost_axis(target))


def _points(trials: Sequence[Trial], position: Callable[[Trial], float | None]) -> list[Any]:
    """Gives one trace for each strategy. A long search is thinned out."""
    strategies = defaultdict(list)
    for trial in trials:
        if trial.outcome.status is Status.OK:
            strategies[trial.config.strategy].append(trial)
    colours = cycle(_STRATEGY_COLOURS)
    traces = []
    for strategy, group in sorted(strategies.items()):
        shown = group[:: 1 + len(group) // _MAX_POINTS]
        is_default = strategy == DEFAULT.strategy
        style = {"color": _FAILED, "symbol": "x", "size": 11} if is_default else {}
        symbols = ["circle" if is_candidate(each) else "circle-open" for each in shown]
        traces.append(
            go.Scatter(
                name=escape(strategy, quote=False),
                x=[position(each) for each in shown],
                y=[each.outcome.cost for each in shown],
                hovertext=[_hover(each) for each in shown],
                hoverinfo="y+text",
                mode="markers",
                marker=style or {"color": next(colours), "opacity": 0.7, "symbol": symbols},
            )
        )
    return traces


def _hover(trial: Trial) -> str:
    return "<br>".join(escape(line, quote=False) for line in wrap(trial.config.key, 50))


def _steps(name: str, points: Sequence[tuple[float | None, float | None]]) -> Any:
    return go.Scatter(
        name=name,
        x=[x for x, _ in points],
        y=[y for _, y in points],
        mode="lines",
        line={"shape": "hv", "color": _LINE, "width": 1.5},
        hoverinfo="skip",
    )


def _cost_axis(target: Target) -> Figure:
    title = escape(target.measure, quote=False) if target.is_counted else "seconds"
    return {"title": title, "tickformat": ".3~s"}


def _log_axis(trials: Sequence[Trial], target: Target) -> Figure:
    """Spaces its ticks evenly. Plotly's own crowd together below each power of ten."""
    costs = [each.outcome.cost for each in trials if each.outcome.cost] or [1.0]
    ticks = geomspace(min(costs), max(costs), _LOG_TICKS)
    return _cost_axis(target) | {
        "type": "log",
        "tickvals": sorted({float(f"{each:.3g}") for each in ticks}),
    }


def _figure(title: str, traces: Sequence[Any], x: Figure, y: Figure, height: int = 360) -> Figure:
    frame = {"automargin": True, "gridcolor": "#e8eaed", "zeroline": False}
    layout = go.Layout(
        title={"text": title, "x": 0, "font": {"size": 15}},
        xaxis=frame | x,
        yaxis=frame | y,
        height=height,
        margin={"l": 10, "r": 10, "t": 40, "b": 40},
        font={"family": "system-ui, sans-serif"},
    )
    return {"data": [each.to_plotly_json() for each in traces], "layout": layout.to_plotly_json()}
