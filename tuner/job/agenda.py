"""What a program's job searches: the dispatches of its variants, beside the stock builds."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from random import Random

from executors.base import Build
from search_spaces.space import Config
from tuner.job.extraction import TaskExtraction
from tuner.search.scheduler import next_trials
from tuner.search.subject import Search
from tuner.search.task_list import ranked
from tuner.search.variants import PLAIN
from tuner.selection.baselines import Baselines
from tuner.session import Session


class ProgramAgenda:
    """See ``Agenda``.

    Args:
        guess: Gives the next first guess, in place of the scheduler's choice.
    """

    def __init__(
        self,
        session: Session,
        extraction: TaskExtraction,
        baselines: Baselines,
        guess: Callable[[], tuple[Search, Config] | None] | None = None,
    ) -> None:
        self.stage = "trying first guesses" if guess else "searching"
        self._session, self._extraction, self._baselines = session, extraction, baselines
        self._guess, self._random = guess, Random(session.source.seed)

    @property
    def is_growing(self) -> bool:
        return self._extraction.is_busy

    @property
    def builds(self) -> list[Future[Build]]:
        return [each.future for each in self._baselines.running.values()]

    def searches(self) -> list[Search]:
        task_lists = self._extraction.task_lists
        return list(dict.fromkeys(search for each in task_lists for _, search in each.searches()))

    def advance(self, timeout: float = 0.0) -> None:
        self._extraction.collect(timeout)
        self._baselines.advance(self._extraction.task_lists)

    def next_trials(self, progress: float) -> Iterator[tuple[Search, Config]]:
        if self._guess:
            return iter(self._guess, None)
        return next_trials(
            self._extraction.task_lists,
            progress,
            self._random,
            self._session.params,
            is_compile_bound=self._session.scope.compile_budget is not None,
        )

    def standing(self) -> tuple[float | None, float | None]:
        task_lists = self._extraction.task_lists
        complete = (each.estimate for each in ranked(task_lists) if each.is_measured)
        defaults = (each.default_cost for each in task_lists if each.variant is PLAIN)
        return next(complete, None), next(defaults, None)
