"""Turning a listing's dispatches into tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

from executors.interface import Executor
from executors.task import Task
from search_spaces.target import Target
from tuner.programs.arguments import Arguments
from tuner.programs.listing import Entry, Listing
from tuner.programs.phases import TIMEOUT


@dataclass(frozen=True, eq=False)
class Workload:
    """A distinct dispatch, how often one call of the program runs it, and how to tune it.

    Attributes:
        task: ``None`` if the dispatch cannot be tuned, in which case ``reason`` says why.
    """

    entry: Entry
    calls: int
    task: Task | None
    reason: str = ""


def prepare_workloads(
    listing: Listing,
    arguments: Arguments,
    target: Target,
    executor: Executor,
    *,
    strict_fp: bool = False,
    entries: Sequence[Entry] | None = None,
    timeout: float = TIMEOUT,
) -> list[Workload]:
    """Traces and isolates ``entries``, which default to all of the listing's."""
    raise NotImplementedError
