"""``run``: the jobs of a job file."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tuner.api.tuning import tune
from tuner.errors import TunerError
from tuner.job_file import Job, JobFile, read_job_file
from tuner.options import PathLike
from tuner.reports import Interrupted, Progress, TargetResult, Watcher


@dataclass(frozen=True)
class JobResult:
    """What became of one program: for each target that was reached, an export or a message."""

    targets: dict[str, TargetResult] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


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


def run(
    job_file: PathLike,
    *,
    ray: str | None = None,
    db: PathLike | None = None,
    out: PathLike | None = None,
    progress: Watcher | None = None,
) -> RunResult:
    """Tunes each program of a job file for each of its targets, in turn.

    ``ray``, ``db`` and ``out`` replace the file's. A failure is noted in the result, and the next
    target or job starts. Ctrl-C exports the best so far and gives an ``interrupted`` result.

    Raises:
        InputError: If the file itself is at fault. No job has started then.

    Example:
        >>> for name, job in tuner.run("nightly.toml").jobs.items():
        ...     print(name, job.errors or job.targets["host"].speedup)
    """
    start, plan = time.monotonic(), read_job_file(Path(job_file))
    given = {"ray": ray, "db": db, "out": out}
    plan = plan.model_copy(update={key: str(value) for key, value in given.items() if value})
    results: dict[str, JobResult] = {}
    try:
        for job in plan.jobs:
            _run_job(plan, job, results.setdefault(job.title, JobResult()), progress)
    except KeyboardInterrupt:
        return RunResult(False, results, time.monotonic() - start, interrupted=True)
    ok = not any(result.errors for result in results.values())
    return RunResult(ok, results, time.monotonic() - start)


def _run_job(plan: JobFile, job: Job, result: JobResult, progress: Watcher | None) -> None:
    settings = plan.settings_of(job)
    settings.update(ray=plan.ray, db=plan.db, out=Path(plan.out) / job.title)
    settings["progress"] = progress and partial(_relay, progress, job.title)
    for target in dict.fromkeys(settings.pop("targets")):
        try:
            result.targets.update(tune(job.program, targets=[target], **settings).targets)
        except Interrupted as interruption:
            result.targets.update(interruption.result.targets)
            raise
        except TunerError as error:
            result.errors[target] = str(error)
        except Exception as error:  # Not even a bug may cost an unattended run its other jobs.
            logging.getLogger(__name__).exception("job %s failed on %s", job.title, target)
            result.errors[target] = f"{type(error).__name__}: {error}"


def _relay(watcher: Watcher, title: str, progress: Progress) -> None:
    watcher(replace(progress, target=f"{title} on {progress.target}"))
