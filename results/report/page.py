"""Fills the report's template. Jinja escapes every name, and the page loads nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from dispatch_ir.target import Target
from executors.outcome import Status
from results.atomic import replace_file
from results.query import Answer, best
from results.records import (
    BuildRecord,
    Choice,
    Job,
    Subject,
    Trial,
    Verdict,
    Workload,
    installed_iree,
    speedup,
)
from results.report import figures
from results.store import Store, rows
from results.units import (
    format_cost,
    format_layers,
    format_precision,
    format_rivalry,
    format_seconds,
)

_NUMBER = re.compile(r"\b\d[\d.]*(e[-+]?\d+)?")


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
    environment.filters |= {"rivalry": format_rivalry, "layers": format_layers, "percent": _percent}
    environment.filters |= {"precision": format_precision}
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


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _ratio(baseline: float | None, cost: float | None) -> str:
    ratio = speedup(baseline, cost)
    return "-" if ratio is None else f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class SearchFigures:
    """The trials of one dispatch, and its winner if it has one.

    Attributes:
        exported: Whether the winner is part of the verdict. If not, it is the best trial so far.
    """

    subject: Subject
    trials: Sequence[Trial]
    winner: Choice | None
    exported: bool


@dataclass(frozen=True)
class JobSection:
    """All jobs of one program on one target, with the latest verdict."""

    workload: Workload
    jobs: int
    verdict: Verdict | None
    builds: Sequence[BuildRecord]
    searches: Sequence[SearchFigures]

    @property
    def outcomes(self) -> Counter[Status]:
        return Counter(trial.outcome.status for each in self.searches for trial in each.trials)

    @property
    def causes(self) -> Counter[tuple[Status, str]]:
        """Counts failures by status and reason. Reasons that differ only in numbers are one."""
        return Counter(
            (trial.outcome.status, _NUMBER.sub("#", trial.outcome.reason))
            for each in self.searches
            for trial in each.trials
            if trial.outcome.status not in (Status.OK, Status.DUPLICATE)
        )


def gather(store: Store) -> list[JobSection]:
    """Gives a section for each workload, by the names of its program and target."""
    groups = defaultdict(list)
    for job in store.jobs():
        groups[rows.workload_id(job.workload)].append(job)
    sections = (_section(store, jobs) for jobs in groups.values())
    return sorted(sections, key=lambda each: (each.workload.name, each.workload.target.name))


def _section(store: Store, jobs: Sequence[Job]) -> JobSection:
    workload = jobs[-1].workload
    verdict = next((job.verdict for job in reversed(jobs) if job.verdict), None)
    choices = sorted(verdict.choices if verdict else (), key=_total_cost, reverse=True)
    searches = [
        SearchFigures(each.subject, store.trials(each.subject), each, True) for each in choices
    ]
    tried = dict.fromkeys(subject for job in jobs for subject in store.subjects(job))
    chosen = {rows.subject_id(each.subject) for each in choices}
    searches += [
        SearchFigures(each, store.trials(each), _as_choice(best(store, each)), False)
        for each in tried
        if rows.subject_id(each) not in chosen
    ]
    return JobSection(workload, len(jobs), verdict, store.builds(workload), searches)


def _total_cost(choice: Choice) -> tuple[float, float]:
    return choice.share or 0.0, choice.calls * (choice.cost or choice.default_cost or 0)


def _as_choice(answer: Answer | None) -> Choice | None:
    if answer is None:
        return None
    return Choice(
        name="",
        subject=answer.subject,
        config=answer.config,
        cost=answer.cost,
        default_cost=answer.default_cost,
        compile_seconds=answer.trial.outcome.compile_seconds,
    )
