"""``run``: the jobs of a job file."""

import contextlib
import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from dispatch_ir.target import Target
from executors.cluster.connection import cluster_cpus
from executors.processes.supervisor import ResourceLimits
from results.errors import NoStoreError, ResultsError
from results.export import PROGRAM, read_export
from results.records import Attempt, installed_iree
from results.store import Store
from tuner.api.drivers import Drivers
from tuner.api.tuning import export, tune
from tuner.api.verifying import verify
from tuner.errors import TunerError, translating_errors
from tuner.job.start import on_cluster
from tuner.job.summary import as_counts, summarize_export
from tuner.options.accuracy import sample_files
from tuner.options.calls import parse_call
from tuner.options.job_file import JobFile, JobTable, read_job_file
from tuner.options.settings import PathLike, ProgramOptions, as_tuple
from tuner.records import Interrupted, Progress, TargetResult, Verification, Watcher
from tuner.session import file_digest
from tuner.targets import resolve_target

_LEAST_BUDGET_SHARE = 0.3
"""What a job that is taken up again has for its finish, however much it had spent."""
_NOTE_INTERVAL_SECONDS = 5.0
_SEARCH_SETTINGS = ("trials", "only", "seed", "cores", "sampler")
_DRIVER_BYTES = 1 << 30
_DRIVERS_PER_CPU = 2
"""For each CPU of the cluster. More would spread each job's budget too thinly."""


@dataclass(frozen=True)
class JobResult:
    """What became of one program: for each target that was reached, an export or a message.

    Attributes:
        skipped: The targets that an earlier run had finished. Their results are that run's.
    """

    targets: dict[str, TargetResult] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class RunResult:
    """What ``run`` did, by job name.

    Attributes:
        ok: Whether every job has an export for each of its targets.
    """

    ok: bool
    jobs: Mapping[str, JobResult]
    elapsed_seconds: float
    interrupted: bool = False

    def as_json(self) -> dict[str, Any]:
        """Gives the object that ``--json`` prints."""
        return asdict(self)


@dataclass(frozen=True)
class Step:
    """One target of one job: planned, or with what became of it.

    Attributes:
        budget_seconds: What is left of its budget.
        spent_seconds: What earlier runs that were cut off have spent of it.
    """

    job: str
    target: str
    budget_seconds: float
    spent_seconds: float = 0.0
    skipped: bool = False
    result: TargetResult | None = None
    error: str = ""


def run(
    job_file: PathLike,
    *,
    jobs: Iterable[str] = (),
    again: bool = False,
    search: bool = True,
    ray: str | None = None,
    db: PathLike | None = None,
    out: PathLike | None = None,
    progress: Watcher | None = None,
    on_step: Callable[[Step], None] | None = None,
) -> RunResult:
    """Tunes each program of a job file for each of its targets, from where the last run stopped.

    ``ray``, ``db`` and ``out`` replace the file's. On a cluster all run at once. A failure is noted
    in the result, and ends no other. Ctrl-C exports the best so far, and the result says so.

    Args:
        jobs: The names of those to run. By default, all.
        again: Also search the jobs that are finished, each with its whole budget.
        search: If false, each job is exported as by ``export``.
        on_step: Is called as each target of each job ends.

    Raises:
        InputError: If the file itself is at fault. No job has started then.

    Example:
        >>> for name, job in tuner.run("nightly.toml").jobs.items():
        ...     print(name, job.errors or job.targets["host"].speedup)
    """
    start, file = time.monotonic(), _read(job_file, jobs, ray=ray, db=db, out=out)
    works, steps, is_interrupted = list(_works(file)), {}, False
    is_at_once = file.ray and search and len(works) > 1
    performed = (
        _at_once(works, again, progress) if is_at_once else _in_turn(works, again, search, progress)
    )
    for step, was_cut_off in performed:
        steps[step.job, step.target], is_interrupted = step, is_interrupted or was_cut_off
        if on_step and (step.result or step.error):
            on_step(step)
    results: dict[str, JobResult] = {}
    for step in filter(None, (steps.get((work.job.title, work.target)) for work in works)):
        result = results.setdefault(step.job, JobResult())
        result.targets.update({step.target: step.result} if step.result else {})
        result.errors.update({step.target: step.error} if step.error else {})
        result.skipped.extend([step.target] * step.skipped)
    ok = not is_interrupted and not any(result.errors for result in results.values())
    return RunResult(ok, results, time.monotonic() - start, is_interrupted)


def _in_turn(
    works: Iterable["_Work"], again: bool, search: bool, progress: Watcher | None
) -> Iterator[tuple[Step, bool]]:
    for work in works:
        step, is_interrupted = work.perform(again, search, progress)
        yield step, is_interrupted
        if is_interrupted:
            return


def _at_once(
    works: Sequence["_Work"], again: bool, progress: Watcher | None
) -> Iterator[tuple[Step, bool]]:
    """Boards come last and in turn, since they compile here and two jobs may name the same one."""
    planned = [(work, work.plan(again)) for work in works]
    yield from ((step, False) for _, step in planned if step.skipped or step.error)
    due = [(work, step) for work, step in planned if not step.skipped and not step.error]
    boards = [work for work, _ in due if work.resolved_target().is_board]
    due = [(work, step) for work, step in due if work not in boards]
    drivers: Drivers[tuple[Step, bool]] = Drivers(_most_drivers, progress)
    if due and (ray := works[0].file.ray):
        with on_cluster(ray) as address:
            file = works[0].file.model_copy(update={"ray": address})
            calls = [partial(replace(work, file=file).perform, again, True) for work, _ in due]
            for position, result in drivers.run(calls):
                if isinstance(result, str):
                    result = (
                        replace(due[position][1], error="" if drivers.interrupted else result),
                        False,
                    )
                yield result[0], result[1] or drivers.interrupted
    if not drivers.interrupted:
        yield from _in_turn(boards, again, True, progress)


def _most_drivers() -> int:
    by_memory = ResourceLimits.of_machine().memory // _DRIVER_BYTES
    return max(1, min(by_memory, _DRIVERS_PER_CPU * cluster_cpus()))


def plan(
    job_file: PathLike,
    *,
    jobs: Iterable[str] = (),
    again: bool = False,
    db: PathLike | None = None,
    out: PathLike | None = None,
) -> list[Step]:
    """Tells what ``run`` would do, and does none of it."""
    return [work.plan(again) for work in _works(_read(job_file, jobs, db=db, out=out))]


def verify_jobs(job_file: PathLike, out: PathLike | None, flags: Iterable[str]) -> Verification:
    """Verifies the exports of a job file. Its targets are named ``JOB/TARGET``."""
    checks = {}
    for work in _works(_read(job_file, (), out=out)):
        folder, function = work.out / work.target, work.settings["function"]
        found = verify(work.job.program, folder, function=function, compile_flags=flags)
        checks[f"{work.job.title}/{work.target}"] = found.targets[work.target]
    return Verification(all(check.ok for check in checks.values()), checks)


def _read(job_file: PathLike, jobs: Iterable[str], **given: PathLike | None) -> JobFile:
    file = read_job_file(Path(job_file)).only(as_tuple(jobs))
    return file.model_copy(update={key: str(value) for key, value in given.items() if value})


def _works(file: JobFile) -> Iterator["_Work"]:
    for job in file.jobs:
        settings = file.settings_of(job)
        for target in dict.fromkeys(settings.pop("targets")):
            yield _Work(file, job, target, settings, Path(file.out) / job.title)


@dataclass(frozen=True)
class _Work:
    """One target of one job."""

    file: JobFile
    job: JobTable
    target: str
    settings: Mapping[str, Any]
    out: Path

    def plan(self, again: bool) -> Step:
        step = Step(self.job.title, self.target, self.settings["budget"])
        attempts: list[Attempt] = []
        try:
            request = self._request()
            with (
                translating_errors(),
                contextlib.suppress(NoStoreError),
                Store(self.file.db) as store,
            ):
                attempts = [] if again else store.attempts(request)
        except TunerError as error:
            return replace(step, error=str(error))
        last = max((at for at, attempt in enumerate(attempts) if attempt.exported), default=-1)
        if attempts and attempts[-1].exported and (result := self._result(attempts[-1].exported)):
            return replace(step, budget_seconds=0.0, skipped=True, result=result)
        spent = sum(attempt.seconds for attempt in attempts[last + 1 :])
        left = max(step.budget_seconds - spent, _LEAST_BUDGET_SHARE * step.budget_seconds)
        return replace(step, budget_seconds=left, spent_seconds=spent)

    def perform(self, again: bool, search: bool, progress: Watcher | None) -> tuple[Step, bool]:
        """Gives what came of it, and whether the user has pressed Ctrl-C."""
        step = self.plan(again or not search)
        try:
            if not step.skipped and not step.error:
                step = replace(step, result=self._execute(step, search, progress))
        except Interrupted as interruption:
            return replace(step, result=interruption.result.targets[self.target]), True
        except KeyboardInterrupt:
            return step, True
        except TunerError as error:
            step = replace(step, error=str(error))
        except Exception as error:  # Not even a bug may cost an unattended run its other jobs.
            logging.getLogger(__name__).exception("job %s failed on %s", step.job, step.target)
            step = replace(step, error=f"{type(error).__name__}: {error}")
        return step, False

    def resolved_target(self) -> Target:
        keys = ("threads", "compile_flags", "targets_file")
        return resolve_target(self.target, *(self.settings[key] for key in keys))

    def _execute(self, step: Step, search: bool, progress: Watcher | None) -> TargetResult:
        attempt, start = Attempt(self._request()), time.monotonic()

        def note(exported: str | None = None) -> None:
            nonlocal attempt
            attempt = replace(attempt, seconds=time.monotonic() - start, exported=exported)
            with translating_errors(TunerError), Store(self.file.db, create=True) as store:
                store.add_attempt(attempt)

        def watch(now: Progress) -> None:
            is_due = time.monotonic() - start > attempt.seconds + _NOTE_INTERVAL_SECONDS
            if search and now.trials and is_due:
                note()
            if progress:
                progress(replace(now, target=f"{step.job} on {now.target}"))

        settings = {**self.settings, "budget": step.budget_seconds, "targets": [self.target]}
        settings.update(db=self.file.db, out=self.out, progress=watch)
        if not search:
            plain = {key: value for key, value in settings.items() if key not in _SEARCH_SETTINGS}
            return export(self.job.program, **plain).targets[self.target]
        result = tune(self.job.program, ray=self.file.ray, **settings).targets[self.target]
        note(exported=file_digest(Path(self.job.program)))
        return result

    def _request(self) -> str:
        """Digests all that the export depends on, so that any change makes it another job."""
        settings = {k: x for k, x in self.settings.items() if x or k not in ("data", "max_error")}
        target = self.resolved_target()
        called = (text for call in settings["calls"] for text in parse_call(call).inputs or ())
        data = [text.rpartition("@")[2] for text in (*settings["inputs"], *called) if "@" in text]
        archives = [text.rpartition("=")[2] for text in settings["parameters"]]
        samples = sample_files(Path(settings["data"])) if "data" in settings else ()
        paths = (*map(Path, (self.job.program, *data, *archives)), *samples)
        digests = [file_digest(path) if path.is_file() else "" for path in paths]
        parts = (target.identity, installed_iree(), digests, sorted(settings.items()), self.out)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def _result(self, digest: str) -> TargetResult | None:
        """Gives an earlier run's, if its export is still there."""
        try:
            found = read_export(self.out / self.target)
        except ResultsError:
            return None
        source = ProgramOptions(Path(self.job.program), inputs=tuple(self.settings["inputs"]))
        result = summarize_export(found, source, (self.out / PROGRAM).exists())
        result = as_counts(result) if found.workload.target.is_counted else result
        return result if found.workload.digest == digest else None
