"""The trade between run time and compile time."""

import math
from collections.abc import Iterable, Sequence

from results.records import Trial
from search_spaces.outcome import Status
from search_spaces.space import DEFAULT


def is_candidate(trial: Trial) -> bool:
    """Tells whether a trial was checked and timed, and has not lost a race to IREE's default."""
    lost = trial.race is not None and not trial.race.confirmed and trial.config != DEFAULT
    return trial.outcome.status is Status.OK and trial.outcome.cost is not None and not lost


def pareto_front(trials: Iterable[Trial]) -> list[Trial]:
    """Lists the candidates that no other beats in both costs, from the quickest to compile."""
    front: list[Trial] = []
    for trial in sorted(filter(is_candidate, trials), key=_costs):
        if not front or _costs(trial)[1] < _costs(front[-1])[1]:
            front.append(trial)
    return front


def within_budget(front: Sequence[Trial], compile_seconds: float) -> Trial | None:
    """Picks the fastest trial of a front that compiles within a budget."""
    return next((each for each in reversed(front) if _costs(each)[0] <= compile_seconds), None)


def _costs(trial: Trial) -> tuple[float, float]:
    seconds, cost = trial.outcome.compile_seconds, trial.outcome.cost
    return math.inf if seconds is None else seconds, math.inf if cost is None else cost
