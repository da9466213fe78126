"""Chooses among the alternatives of the graph's rules, for each layer, by timing whole builds.

One draft tries another option of a rule on all its sites at once. Layers that share a dispatch or a
site form a region, which takes the draft's options if it is faster there, conversions included.
"""

import math
from collections.abc import Iterator

from dispatch_ir.rules import LayerChoice
from rewrites.options import Picks
from rewrites.recipes import USUAL, rules_of
from tuner.job.drafts import Origins, Profile, Profiler, build_draft, origins_of, regions
from tuner.job.extraction import TaskExtraction
from tuner.selection.validation import CandidateBuild
from tuner.session import Session

_BUDGET_SHARE = 0.45
_DRAFTS_IN_A_FINISH = 2.5
"""Building, checking and racing the result takes about as long as so many drafts."""
_LEAST_GAIN = 0.03
"""Of a region's time."""
_LEAST_SHARE = 0.02
"""Of the program's time. Sites that have less together are not worth a draft."""
_RULES = [rule.name for rule in sorted(rules_of(USUAL), key=lambda rule: not rule.pays)]


def survey(
    session: Session, extraction: TaskExtraction, base: CandidateBuild, cost: float
) -> Picks | None:
    """Gives better options than those of a build that has some cost, if it finds any.

    What it has no time for is left to the next run.
    """
    task_list, budget = base.candidate.task_list, session.budget
    version = task_list.listing.program.version
    if not version or all(each.key in session.measured_sites for each in version.choices):
        return None
    drafts = (session.scope.trials or math.inf) // (2 * len(task_list.members))
    end = budget.spent + _BUDGET_SHARE * budget.left
    seconds = base.build.seconds + task_list.listing.front_end_seconds
    if not drafts or budget.spent + _DRAFTS_IN_A_FINISH * seconds > end:
        return None
    session.announce("choosing for each layer")
    state = _Survey(session, Profiler(session, base, cost))
    for trial in state.trials():
        start = budget.spent
        if drafts < 1 or start + _DRAFTS_IN_A_FINISH * seconds > end:
            break
        draft = build_draft(session, extraction, {**state.picks, **trial})
        state.learn(trial, state.profiler.profile(draft) if draft else None)
        seconds, drafts = budget.spent - start, drafts - 1
    return state.picks if state.best is not state.profiler.base else None


class _Survey:
    """``best`` is a patchwork of the fastest regions so far."""

    def __init__(self, session: Session, profiler: Profiler) -> None:
        self._measured, self.profiler, self.best = session.measured_sites, profiler, profiler.base
        self._tried: set[tuple[object, str]] = set()

    @property
    def picks(self) -> dict[tuple[str, str], str]:
        return {each.key: each.option for each in self.best.choices}

    def trials(self) -> Iterator[Picks]:
        """Takes the rules in their order, since each makes the sites of those after it."""
        for rule in _RULES:
            while True:
                sites = [
                    x for x in self.best.choices if x.rule == rule and x.key not in self._measured
                ]
                self._tried |= {(each.key, each.option) for each in sites}
                due = {each: option for each in sites if (option := self._untried(each))}
                self._measured |= {each.key for each in sites if each not in due}
                region = Origins().union(*map(origins_of, due))
                if self.best.cost_of(region) <= _LEAST_SHARE * self.best.total:
                    break
                yield {each.key: option for each, option in due.items()}

    def _untried(self, site: LayerChoice) -> str | None:
        return next((x for x in site.options if (site.key, x) not in self._tried), None)

    def learn(self, trial: Picks, draft: Profile | None) -> None:
        self._tried |= set(trial.items())
        if draft is None:
            return
        sites = [origins_of(each) for each in self.best.choices if each.key in trial]
        for region in regions([*sites, *(own for own, _ in (*self.best.calls, *draft.calls))]):
            is_faster = draft.cost_of(region) < (1 - _LEAST_GAIN) * self.best.cost_of(region)
            if is_faster and any(region & site for site in sites):
                self.best = self.best.patched(region, draft)
