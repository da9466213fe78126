"""One trial: compile, look for a twin, check, time."""

import time
from dataclasses import replace

from executors.board.work import evaluate_on_board
from executors.candidate import build_candidate, code_bytes, code_digest
from executors.interface import Build, Limits
from executors.processes.supervisor import ChildError, ChildTimeoutError
from executors.processes.worker import Remote
from executors.runtime.bench import Bench, is_clear_loser
from executors.slot import Slot
from executors.task import Task
from executors.task_cache import TaskCache
from search_spaces.outcome import Failure, Outcome, Status
from search_spaces.space import Config

_HOPELESS_FACTOR = 10
_GRACE_SECONDS = 1.0
_SLOW_CALL_SECONDS = 0.1


def run_trial(
    slot: Slot, cache: TaskCache, task: Task, config: Config, limits: Limits, built: Build | None
) -> Outcome:
    """Gives what became of a config. Raises only if it is cancelled or the disk is full."""
    start = time.monotonic()
    build = built or build_candidate(slot, task, config, limits.compile_timeout)
    outcome = _judge(slot, cache, task, config, build, limits.best_cost)
    return replace(outcome, compile_seconds=build.seconds, wall_seconds=time.monotonic() - start)


def _judge(
    slot: Slot, cache: TaskCache, task: Task, config: Config, build: Build, best_cost: float | None
) -> Outcome:
    if build.status is not Status.OK:
        return Outcome(build.status, build.reason)
    module, digest = build.output, code_digest(build.output)
    with slot.allowance.holding(cache.code_lock(config, digest)):
        if digest in cache.costs:
            cost = cache.costs[digest]
            twin = "a config that failed" if cost is None else "an earlier config"
            outcome = Outcome(Status.DUPLICATE, f"the same code as {twin}", cost)
        else:
            outcome = _evaluate(slot, cache, task, module, best_cost)
            if outcome.failure is Failure.KILLED:  # Its twins deserve a run of their own.
                return outcome
            cache.costs[digest] = outcome.cost
    if outcome.cost is not None:
        cache.keep(digest, module, outcome.cost)
    return replace(outcome, code_bytes=code_bytes(module), code_digest=digest)


def _evaluate(
    slot: Slot, cache: TaskCache, task: Task, module: bytes, best_cost: float | None
) -> Outcome:
    target = task.problem.target
    if target.is_board:
        return evaluate_on_board(slot, cache, task, module)
    try:
        cases = cache.cases(slot, task)
        with slot.runner() as worker:
            bench = worker.keep(
                Bench, module, cases, slot.threads, target, timeout=slot.run_timeout
            )
            patience = slot.run_timeout * slot.threads
            if best_cost is not None:
                usual = target.seconds_to_measure(best_cost) * slot.threads
                patience = _GRACE_SECONDS + _HOPELESS_FACTOR * usual
            first = bench.call(Bench.call, 0, False, timeout=patience)
            patience = 3 * _GRACE_SECONDS + _HOPELESS_FACTOR * first
            if wrong := _check(slot, bench, task, patience):
                return Outcome(Status.WRONG_RESULT, wrong)
            if target.is_counted:
                count = bench.call(Bench.count, timeout=patience)
                return Outcome(Status.OK, cost=count.cost, noise=count.noise)
            slow = slot.threads == 1 and first > _SLOW_CALL_SECONDS
            if slow and is_clear_loser(first, best_cost):
                return Outcome(Status.OK, cost=first)
            with slot.host.supervisor.quiet(worker.child, slot.timing_cores):
                timing = bench.call(Bench.time, best_cost, timeout=patience)
        return Outcome(Status.OK, cost=timing.cost, noise=timing.noise)
    except ChildTimeoutError as error:
        best = ""
        if best_cost is not None and not target.is_counted:
            best = f", where the best takes {best_cost * 1e3:.3g} ms"
        return Outcome(Status.RUN_TIMEOUT, f"the run was {error}{best}")
    except ChildError as error:
        return Outcome(Status.RUN_ERROR, str(error))


def _check(slot: Slot, bench: Remote[Bench], task: Task, patience: float) -> str | None:
    """Checks the call just made and the other samples on ``local-sync``, then ``local-task``."""
    for case, sample in enumerate(task.samples):
        if case:
            bench.call(Bench.call, case, False, timeout=patience)
        if wrong := bench.call(Bench.compare, case, timeout=slot.run_timeout):
            return f"with scalars {list(sample.scalars)}: {wrong}" if sample.scalars else wrong
    bench.call(Bench.call, 0, True, timeout=patience)
    wrong = bench.call(Bench.compare, 0, timeout=slot.run_timeout)
    return wrong and f"on local-task: {wrong}"
