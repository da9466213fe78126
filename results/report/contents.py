"""Gathers from the store what the report shows."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from results.query import Answer, best
from results.records import BuildRecord, Choice, Job, Subject, Trial, Verdict, Workload
from results.store import Store, rows
from search_spaces.outcome import Status

_NUMBER = re.compile(r"\b\d[\d.]*(e[-+]?\d+)?")


@dataclass(frozen=True)
class Search:
    """The trials of one dispatch, and its winner if it has one.

    Attributes:
        exported: Whether the winner is part of the verdict. If not, it is the best trial so far.
    """

    subject: Subject
    trials: Sequence[Trial]
    winner: Choice | None
    exported: bool


@dataclass(frozen=True)
class Section:
    """All jobs of one program on one target, with the latest verdict."""

    workload: Workload
    jobs: int
    verdict: Verdict | None
    builds: Sequence[BuildRecord]
    searches: Sequence[Search]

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


def gather(store: Store) -> list[Section]:
    """Gives a section for each workload, by the names of its program and target."""
    groups = defaultdict(list)
    for job in store.jobs():
        groups[rows.workload_id(job.workload)].append(job)
    sections = (_section(store, jobs) for jobs in groups.values())
    return sorted(sections, key=lambda each: (each.workload.name, each.workload.target.name))


def _section(store: Store, jobs: Sequence[Job]) -> Section:
    workload = jobs[-1].workload
    verdict = next((job.verdict for job in reversed(jobs) if job.verdict), None)
    choices = sorted(verdict.choices if verdict else (), key=_total_cost, reverse=True)
    searches = [Search(each.subject, store.trials(each.subject), each, True) for each in choices]
    tried = dict.fromkeys(subject for job in jobs for subject in store.subjects(job))
    chosen = {rows.subject_id(each.subject) for each in choices}
    searches += [
        Search(each, store.trials(each), _as_choice(best(store, each)), False)
        for each in tried
        if rows.subject_id(each) not in chosen
    ]
    return Section(workload, len(jobs), verdict, store.builds(workload), searches)


def _total_cost(choice: Choice) -> float:
    return choice.calls * (choice.default_cost or choice.cost or 0)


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
