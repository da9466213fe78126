"""Searches the precision of each layer, with the time and the error of the program as objectives.

One draft for each precision tells what every layer gains by it. What a layer costs in error is its
sensitivity times the noise of that precision, and squared errors add up. From those figures, an
allowance of error gives a whole program, which is built and measured.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import optuna

from results.records import Tradeoff
from rewrites.rules.precision import EXACT, PRECISION, precisions_on
from tuner.frontend.accuracy import Accuracy
from tuner.job.calibration import calibrate
from tuner.job.drafts import Profile, Profiler, build_draft, origins_of
from tuner.job.extraction import TaskExtraction
from tuner.search.study import chosen_sampler
from tuner.search.task_list import TaskList
from tuner.selection.race import RaceResult
from tuner.selection.validation import CandidateBuild
from tuner.session import Session

_BUDGET_SHARE = 0.7
_AIM = 0.95
"""Of the bound."""
_CLOSE = 0.85
_MOST_AIMED, _MOST_PROPOSED = 3, 3
_REACH = 4.0
"""The front is explored from so many times below the bound to as far above it."""
_LEAST_GAIN = 0.03
"""Of a layer's time."""
_LEAST_SHARE = 0.02
"""Of the program's time. Layers that have less together are not worth a draft."""

_Plan = Mapping[str, str]
"""The precision of each site that is not exact."""


@dataclass(frozen=True)
class Effect:
    """The time that one precision of a layer saves, and the squared error that it adds."""

    gain: float
    harm: float


def plan_within(effects: Mapping[str, Mapping[str, Effect]], allowance: float) -> dict[str, str]:
    """Takes the step that gains most for its harm, for as long as any fits the allowed error."""
    plan: dict[str, str] = {}
    left, nothing = allowance**2, Effect(0.0, 0.0)
    while True:
        steps = []
        for site, own in effects.items():
            now = own.get(plan.get(site, EXACT), nothing)
            for option, new in own.items():
                if new.gain > now.gain and (harm := new.harm - now.harm) <= left:
                    steps.append((harm / (new.gain - now.gain), harm, site, option))
        if not steps:
            return plan
        _, harm, site, option = min(steps)
        plan[site], left = option, left - harm


def search_precision(
    session: Session,
    extraction: TaskExtraction,
    base: CandidateBuild | None,
    exact: RaceResult,
    *,
    searches: bool,
) -> TaskList | None:
    """Gives the fastest program within the bound, if that is not the exact one.

    Stored programs of these samples serve an export, and a search for the same bound.
    """
    accuracy, cost = session.accuracy, exact.timing.cost or 0.0
    assert accuracy
    own = exact.winner.task_list.listing.program.bundle(exact.build.data)
    verdict = session.store.verdict(session.workload, accuracy.digest)
    stored = verdict.precision if verdict else None
    is_known = (
        stored and stored.tradeoffs[1:] and (not searches or stored.max_error == accuracy.bound)
    )
    tradeoffs = [Tradeoff(cost, accuracy.errors(own).steering, {})]
    tradeoffs += [each for each in stored.tradeoffs if each.options] if stored else []
    if base and session.is_timed:
        observed = calibrate(
            session, extraction, accuracy, None if is_known else cost / _calls(session)
        )
        extraction.ranges = observed.ranges
        search = _Search(session, extraction, accuracy, base, tradeoffs)
        if verdict and is_known:
            search.picks |= verdict.picks
            session.measured_sites |= {x.key for x in verdict.layer_choices if x.is_measured}
        elif observed.ranges:
            search.run(Profiler(session, base, cost), observed.sensitivities, explores=searches)
        chosen = search.fastest() if observed.ranges else None
    else:
        chosen = None
    session.tradeoffs = tradeoffs
    return chosen


def _calls(session: Session) -> float:
    return sum(call.weight for call in session.program.calls)


class _Search:
    """Adds each program that it measures to ``tradeoffs``."""

    def __init__(
        self,
        session: Session,
        extraction: TaskExtraction,
        accuracy: Accuracy,
        base: CandidateBuild,
        tradeoffs: list[Tradeoff],
    ) -> None:
        self._session, self._extraction, self._accuracy = session, extraction, accuracy
        self._tradeoffs, self._drafts = tradeoffs, dict[object, CandidateBuild]()
        version = base.candidate.task_list.listing.program.version
        self.picks = {each.key: each.option for each in version.choices} if version else {}
        self._end, self._seconds = session.budget.spent + _BUDGET_SHARE * session.budget.left, 0.0

    def fastest(self) -> TaskList | None:
        """Has the samples that steered nothing judge the programs, from the fastest on."""
        bound = self._accuracy.bound
        for point in sorted(self._tradeoffs, key=lambda each: each.cost):
            if not point.options:
                break
            if point.error <= bound and self._session.budget.slack > 0:
                draft = self._drafts.get(frozenset(point.options.items())) or self._build(
                    point.options
                )
                if draft and self._accuracy.errors(draft.bundle).overall <= bound:
                    return draft.candidate.task_list
        return None

    def run(
        self, profiler: Profiler, sensitivities: Mapping[str, float], *, explores: bool
    ) -> None:
        """Aims at the bound. If it ``explores``, the sampler then fills the front in."""
        effects = self._effects(profiler, sensitivities)
        bound, session = self._accuracy.bound, self._session
        sampler = chosen_sampler(session.params, session.source.seed)
        study = optuna.create_study(directions=["minimize", "minimize"], sampler=sampler)
        proposals = [None] * _MOST_PROPOSED * explores
        for aim in itertools.chain(self._aims(study), proposals) if bound else ():
            if not self._has_time:
                break
            if aim:
                study.enqueue_trial({"allowance": aim})
            trial = study.ask()
            low, high = min(aim or bound, bound / _REACH), max(aim or bound, bound * _REACH)
            plan = plan_within(effects, trial.suggest_float("allowance", low, high, log=True))
            known = next((each for each in self._tradeoffs if each.options == plan), None)
            point = known or (self._measure(plan, profiler) and self._tradeoffs[-1])
            study.tell(trial, [point.cost, point.error] if point else [math.inf, math.inf])

    def _aims(self, study: optuna.Study) -> Iterator[float]:
        """Homes in on the bound by what the builds show."""
        bound = self._accuracy.bound
        aim, low, high = _AIM * bound, 0.0, math.inf
        for _ in range(_MOST_AIMED):
            yield aim
            error = study.trials[-1].values[1]
            if _CLOSE * bound <= error <= bound:
                break
            low, high = (aim, high) if error <= bound else (low, aim)
            aim *= min(max(_AIM * bound / (error or bound / _REACH), 1 / _REACH), _REACH)
            aim = aim if low < aim < high else math.sqrt(low * high)

    def _effects(
        self, profiler: Profiler, sensitivities: Mapping[str, float]
    ) -> dict[str, dict[str, Effect]]:
        """The harm of all layers in one precision is scaled to the error that they really make."""
        effects: dict[str, dict[str, Effect]] = defaultdict(dict)
        sites, base = list(self._extraction.ranges), profiler.base
        pending = precisions_on(self._session.target)
        while pending and (not effects or self._has_time):
            option = pending.pop(0)
            if not (profile := self._measure(dict.fromkeys(sites, option), profiler)):
                continue
            layers = [each for each in profile.choices if each.rule == PRECISION]
            taken = [each for each in layers if each.option == option]
            harms = [
                sensitivities.get(x.site, math.inf) * x.facts["noise"][x.options.index(option)]
                for x in taken
            ]
            scale = self._tradeoffs[-1].error ** 2 / (sum(filter(math.isfinite, harms)) or 1)
            scale = scale if 0 < scale < math.inf else 1.0
            for layer, harm in zip(taken, harms, strict=True):
                before, after = (each.share_of(origins_of(layer)) for each in (base, profile))
                if after < (1 - _LEAST_GAIN) * before:
                    effects[layer.site][option] = Effect(before - after, scale * harm)
            pending = [
                name
                for name in pending
                if sum(base.share_of(origins_of(x)) for x in layers if name in x.options)
                > _LEAST_SHARE * base.total
            ]
        return effects

    @property
    def _has_time(self) -> bool:
        return self._session.budget.spent + self._seconds < self._end

    def _build(self, plan: _Plan) -> CandidateBuild | None:
        self._session.announce(f"choosing precisions, draft {len(self._tradeoffs)}")
        picks = self.picks | {(PRECISION, site): option for site, option in plan.items()}
        return build_draft(self._session, self._extraction, picks)

    def _measure(self, plan: _Plan, profiler: Profiler) -> Profile | None:
        """Keeps the draft if it is the fastest within the bound so far."""
        start, bound = self._session.budget.spent, self._accuracy.bound
        draft = self._build(plan)
        if not draft or not (profile := profiler.profile(draft)):
            return None
        layers = (each for each in profile.choices if each.rule == PRECISION)
        taken = {each.site: each.option for each in layers if each.option != EXACT}
        point = Tradeoff(profile.total, self._accuracy.errors(draft.bundle).steering, taken)
        rivals = (each.cost for each in self._tradeoffs if each.error <= bound)
        if point.error <= bound and point.cost < min(rivals, default=math.inf):
            self._drafts = {frozenset(taken.items()): draft}
        self._tradeoffs.append(point)
        self._seconds = self._session.budget.spent - start
        return profile
