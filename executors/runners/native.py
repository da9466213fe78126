"""Checks and times code on this machine's own CPU."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dispatch_ir.sample import Sample
from dispatch_ir.target import Target
from executors.base import AnyTask, CustomTask, Run, Series, Timing
from executors.bundle import Entrant, Module
from executors.outcome import Outcome, Status
from executors.processes.host import Remote
from executors.processes.supervisor import ChildError
from executors.racing import LEAST_ROUNDS, timing_of
from executors.runners.base import CallRequest, Slot, Yardstick
from executors.runtime.harness import (
    RaceHarness,
    TrialHarness,
    candidate_of,
    inputs_of,
    is_clear_loser,
    run_program,
)
from executors.runtime.series import run_series
from executors.runtime.watching import watch_program

_HOPELESS_FACTOR = 10
_SPARE_SECONDS = 1.0
_SLOW_CALL_SECONDS = 0.1
_ROUNDS = 30
_ROUNDS_IN_PLACE = 4
_FAR_BEHIND = 3.5
_FAULTING_SECONDS = 2.0
"""A first call up to so long may be mostly page faults, so a second is made at any price."""
_OVERRUN_SECONDS = 0.3
"""A race may take this much longer to reach the least number of rounds."""

_LONGEST_TURN = 0.03
"""Short turns see the same load as their neighbours, which is what lets it cancel out."""


@dataclass
class _CandidateError(Exception):
    candidate: int
    reason: str


@dataclass(frozen=True)
class NativeRunner:
    """See ``Runner``."""

    target: Target | None

    def unsupported(self) -> str:
        return ""

    def evaluate(
        self, slot: Slot, task: AnyTask, module: bytes, cases: Path, yardstick: Yardstick
    ) -> Outcome:
        target, best_cost = task.target, yardstick.best_cost
        with slot.timer() as worker:
            harness = worker.keep(
                TrialHarness,
                candidate_of(task, module),
                cases,
                slot.threads,
                target,
                timeout=slot.run_timeout,
            )
            timeout = slot.run_timeout * slot.threads
            if best_cost is not None:
                usual = target.seconds_to_measure(best_cost) * slot.threads / task.samples[0].share
                timeout = _SPARE_SECONDS + _HOPELESS_FACTOR * usual
            first = harness.call(TrialHarness.call, 0, False, timeout=timeout)
            timeout = 3 * _SPARE_SECONDS + _HOPELESS_FACTOR * first
            if wrong := _check(slot, harness, task, timeout):
                return Outcome(Status.WRONG_RESULT, wrong)
            timing = self._measure(slot, harness, first * task.samples[0].share, yardstick, timeout)
        return Outcome(Status.OK, cost=timing.cost, noise=timing.noise)

    def run(self, slot: Slot, module: Module, call: CallRequest, timeout: float) -> Run:
        arguments, target = (module, call.function, call.inputs, slot.threads), self.target
        with slot.timer() as worker:
            if isinstance(watched := call.watched, Series):
                request = module, call.function, watched, slot.threads, target
                return Run(Status.OK, observed=worker.call(run_series, *request, timeout=timeout))
            if watched is None or target is None or target.is_vmvx:
                outputs = worker.call(run_program, *arguments, target, timeout=timeout)
                return Run(Status.OK, outputs=outputs)
            return worker.call(watch_program, *arguments, target, watched, timeout=timeout)

    def race(
        self, slot: Slot, modules: Sequence[Entrant], call: CallRequest, seconds: float
    ) -> list[Timing]:
        """A module that fails is dropped, and the others start over in a fresh worker."""
        candidates = list(range(len(modules)))
        timings: dict[int, Timing] = {}
        while candidates:
            try:
                timings |= _attempt(slot, modules, candidates, call, seconds, self.target)
                break
            except _CandidateError as failure:
                timings[failure.candidate] = Timing(None, reason=failure.reason)
                candidates.remove(failure.candidate)
                seconds /= 2
        return [timings[candidate] for candidate in range(len(modules))]

    def _measure(
        self,
        slot: Slot,
        harness: Remote[TrialHarness],
        first: float,
        yardstick: Yardstick,
        timeout: float,
    ) -> Timing:
        """Measures a candidate that is right, and that costs at least what its first call took."""
        is_slow = slot.threads == 1 and first > _SLOW_CALL_SECONDS
        if is_slow and is_clear_loser(first, yardstick.best_cost):
            return Timing(first)
        with slot.host.supervisor.exclusive(harness.child, slot.timing_cores):
            return harness.call(
                TrialHarness.time, yardstick.best_cost, yardstick.pacer, timeout=timeout
            )


RUNNER = NativeRunner


def _check(slot: Slot, harness: Remote[TrialHarness], task: AnyTask, timeout: float) -> str | None:
    """Checks the call just made and the other samples on ``local-sync``, then ``local-task``."""
    for case, sample in enumerate(task.samples):
        if case:
            harness.call(TrialHarness.call, case, False, timeout=timeout)
        if wrong := harness.call(TrialHarness.compare, case, timeout=slot.run_timeout):
            return _place(task, sample) + wrong
    harness.call(TrialHarness.call, 0, True, timeout=timeout)
    wrong = harness.call(TrialHarness.compare, 0, timeout=slot.run_timeout)
    where = "in a second call" if isinstance(task, CustomTask) else "on local-task"
    return wrong and f"{where}: {wrong}"


def _place(task: AnyTask, sample: Sample) -> str:
    if isinstance(task, CustomTask):
        return f"with an output of shape {list(np.shape(inputs_of(sample)[-1]))}: "
    return f"with scalars {list(sample.scalars)}: " if sample.scalars else ""


def _attempt(
    slot: Slot,
    modules: Sequence[Entrant],
    order: list[int],
    call: CallRequest,
    seconds: float,
    target: Target | None,
) -> dict[int, Timing]:
    candidate, timeout = order[0], slot.run_timeout
    cold: dict[int, float] = {}
    samples: dict[int, list[float]] = {each: [] for each in order}
    try:
        with slot.timer() as worker, slot.host.supervisor.exclusive(worker.child, slot.all_cores):
            harness = worker.keep(
                RaceHarness,
                call.function,
                call.inputs,
                call.weights,
                slot.threads,
                target,
                timeout=timeout,
            )
            for candidate in order:
                cold[candidate] = harness.call(
                    RaceHarness.enter, candidate, modules[candidate], timeout=timeout
                )
            end = time.monotonic() + seconds - sum(cold.values())  # Loading does not count.
            turn = min(_LONGEST_TURN, (end - time.monotonic()) / (_ROUNDS * len(order)))
            round_seconds = sum(cold.values())
            number = 0
            if not _has_time(number, round_seconds, end):
                order = [each for each in order if cold[each] < _FAULTING_SECONDS]
            while order and (not number or _has_time(number, round_seconds, end)):
                start = time.monotonic()
                if number % _ROUNDS_IN_PLACE == _ROUNDS_IN_PLACE - 1:
                    harness.call(RaceHarness.move_inputs, timeout=timeout)
                for candidate in _rotated(order, number):
                    samples[candidate].append(
                        harness.call(RaceHarness.turn, candidate, turn, timeout=timeout)
                    )
                number, round_seconds = number + 1, time.monotonic() - start
                if number == 1:
                    lowest = {each: min(cold[each], *samples[each]) for each in order}
                    order = _leaders(lowest, end - time.monotonic())
                    round_seconds *= sum(lowest[each] for each in order) / sum(lowest.values())
    except ChildError as error:
        raise _CandidateError(candidate, str(error)) from None
    return {each: timing_of(samples[each] or [cold[each]]) for each in cold}


def _leaders(costs: Mapping[int, float], seconds: float) -> list[int]:
    """If time is short, candidates that are far behind leave their turns to the rest."""
    is_short = seconds + _OVERRUN_SECONDS < LEAST_ROUNDS * sum(costs.values())
    reach = _FAR_BEHIND * min(costs.values())
    return [each for each, cost in costs.items() if not is_short or cost < reach]


def _has_time(rounds_done: int, round_seconds: float, end: float) -> bool:
    overrun = _OVERRUN_SECONDS if rounds_done < LEAST_ROUNDS else 0
    return time.monotonic() + round_seconds < end + overrun


def _rotated(order: list[int], number: int) -> list[int]:
    """Starts each round with the next candidate, and turns round after each cycle of starts."""
    cycle, start = divmod(number, len(order))
    rotated = order[start:] + order[:start]
    return rotated[::-1] if cycle % 2 else rotated
