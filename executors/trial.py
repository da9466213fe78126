"""One trial: compile, look for a twin, check, time."""

from dataclasses import replace

from executors.candidate import build_candidate, code_bytes, code_digest
from executors.interface import Limits, Timing
from executors.processes.supervisor import ChildError, ChildTimeoutError
from executors.processes.worker import Remote
from executors.runtime.bench import Bench, is_clear_loser
from executors.slot import Slot
from executors.task import Task
from executors.task_cache import TaskCache
from search_spaces.outcome import Outcome, Status
from search_spaces.space import Config

_HOPELESS_FACTOR = 10
_GRACE_SECONDS = 1.0
_SLOW_CALL_SECONDS = 0.1


def run_trial(slot: Slot, cache: TaskCache, task: Task, config: Config, limits: Limits) -> Outcome:
    """Gives what became of a config. Raises only ``CancelledError``."""
    build = build_candidate(slot, task, config, limits.compile_timeout)
    if build.status is not Status.OK:
        return Outcome(build.status, build.reason, compile_seconds=build.seconds)
    module, digest = build.output, code_digest(build.output)
    with slot.allowance.holding(cache.code_lock(config, digest)):
        if digest in cache.costs:
            cost = cache.costs[digest]
            twin = "a config that failed" if cost is None else "an earlier config"
            outcome = Outcome(Status.DUPLICATE, f"the same code as {twin}", cost)
        else:
            outcome = _evaluate(slot, cache, task, module, limits.best_cost)
            cache.costs[digest] = outcome.cost
    if outcome.cost is not None:
        cache.keep(digest, module, outcome.cost)
    return replace(
        outcome, compile_seconds=build.seconds, code_bytes=code_bytes(module), code_digest=digest
    )


def _evaluate(
    slot: Slot, cache: TaskCache, task: Task, module: bytes, best_cost: float | None
) -> Outcome:
    try:
        cases = cache.cases(slot, task)
        with slot.runner() as worker:
            bench = worker.keep(Bench, module, cases, slot.threads, timeout=slot.run_timeout)
            patience = slot.run_timeout
            if best_cost is not None:
                patience = _GRACE_SECONDS + _HOPELESS_FACTOR * best_cost
            first = bench.call(Bench.call, 0, False, timeout=patience)
            patience = _GRACE_SECONDS * 3 + _HOPELESS_FACTOR * first * slot.threads
            if wrong := _check(slot, bench, task, patience):
                return Outcome(Status.WRONG_RESULT, wrong)
            # With several threads the first call had to share its cores, and so says too little.
            if (
                slot.threads == 1
                and first > _SLOW_CALL_SECONDS
                and is_clear_loser(first, best_cost)
            ):
                timing = Timing(first)
            else:
                with slot.host.supervisor.quiet(worker.child, slot.timing_cores):
                    timing = bench.call(Bench.time, best_cost, timeout=patience)
        return Outcome(Status.OK, cost=timing.cost, noise=timing.noise)
    except ChildTimeoutError as error:
        best = "" if best_cost is None else f", where the best takes {best_cost * 1e3:.3g} ms"
        return Outcome(Status.RUN_TIMEOUT, f"the run was {error}{best}")
    except ChildError as error:
        return Outcome(Status.RUN_ERROR, str(error))


def _check(slot: Slot, bench: Remote[Bench], task: Task, patience: float) -> str | None:
    """Compares the first sample's results, then tries the other samples on the other device.

    Both devices run the same machine code, so only a lone sample has to be run twice.
    """
    if wrong := bench.call(Bench.compare, 0, timeout=slot.run_timeout):
        return wrong
    for case in range(1, len(task.samples)) or [0]:
        bench.call(Bench.call, case, True, timeout=patience)
        if wrong := bench.call(Bench.compare, case, timeout=slot.run_timeout):
            scalars = task.samples[case].scalars
            return f"with sizes and scalars {list(scalars)}: {wrong}" if scalars else wrong
    return None
