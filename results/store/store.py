"""The record of every trial and every job."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Container, Sequence
from dataclasses import asdict, replace
from operator import itemgetter
from pathlib import Path

from sqlalchemy import Connection, Table, select

from dispatch_ir.rules import LayerChoice
from dispatch_ir.target import Target
from results.records import (
    Attempt,
    BuildRecord,
    Choice,
    Job,
    Race,
    Subject,
    Trial,
    Verdict,
    Workload,
)
from results.store import rows, schema
from results.store.database import Database
from results.store.location import Location, has_log
from results.store.selects import CODE, SUBJECTS, TRIALS, read_targets
from results.store.writing import put
from search_spaces.space import Config

_MERGE_BATCH = 2000
_LENDING_JOBS = 300


class Store:
    """Trials and jobs in SQLite or PostgreSQL. Threads and processes may share one store.

    Every method that writes has committed when it returns. Any may raise ``ResultsError``.

    Example:
        >>> with Store("tuning.db", create=True) as store:
        ...     job = store.start_job(workload)
        ...     store.add_trial(Subject.of(problem), Trial(config, outcome, job.id))
    """

    def __init__(self, db: str | os.PathLike[str] | None = None, *, create: bool = False) -> None:
        """Opens a path or URL: by default ``$TUNER_DB``, then ``tuning.db``.

        Raises:
            NoStoreError: If there is none, and ``create`` is false.
            ResultsError: If it is not ours, is damaged or is from a newer release.
        """
        self.database = Database(Location.parse(db), create)
        self._known_subjects: set[int] = set()

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        """Names the store without its password."""
        return str(self.database.location)

    def close(self) -> None:
        self.database.close()

    def add_trial(self, subject: Subject, trial: Trial) -> bool:
        """Stores a trial, and tells whether it was news.

        A subject has one trial of each config. The first stays, except that any outcome replaces
        a kill or a timeout, and a wrong result replaces any outcome. A later trial from another
        generator replaces any, and inherits its race only if their code is the same.
        """
        return bool(self.add_trials([(subject, trial)]))

    def add_trials(self, trials: Sequence[tuple[Subject, Trial]]) -> int:
        """Does the same for many in one transaction, and counts those that were news.

        Rows go in the order of their keys, so that jobs at once cannot deadlock.
        """
        keyed = sorted(((rows.subject_id(each[0]), *each) for each in trials), key=itemgetter(0))
        new = {key: subject for key, subject, _ in keyed if key not in self._known_subjects}
        races = [rows.race_row(k, t.config, t.race, rows.code_of(t)) for k, _, t in keyed if t.race]
        added = [rows.trial_row(key, trial) for key, _, trial in keyed]
        order = itemgetter("subject_id", "config_id")
        with self.database.writing() as connection:
            _put_subjects(connection, list(new.values()))
            put(connection, schema.races, sorted(races, key=order))
            count = put(connection, schema.trials, sorted(added, key=order))
        self._known_subjects.update(new)
        return count

    def add_race(self, subject: Subject, config: Config, race: Race) -> None:
        """Notes how a stored trial fared in a final race. The latest race counts."""
        key, trial = rows.subject_id(subject), schema.trials.c
        raced = select(CODE).where(
            trial.subject_id == key, trial.config_id == rows.config_id(config)
        )
        with self.database.writing() as connection:
            _put_subjects(connection, [subject])
            code = connection.scalar(raced) or ""
            put(connection, schema.races, [rows.race_row(key, config, race, code)])

    def trials(self, subject: Subject) -> list[Trial]:
        """Lists a subject's trials, the oldest first."""
        wanted = TRIALS.where(schema.trials.c.subject_id == rows.subject_id(subject))
        with self.database.reading() as connection:
            found = connection.execute(wanted.order_by(schema.trials.c.time)).mappings()
            return [rows.read_trial(row) for row in found]

    def has_trials(self) -> bool:
        with self.database.reading() as connection:
            return connection.scalar(select(schema.trials.c.config_id).limit(1)) is not None

    def others_trials(
        self, subjects: Sequence[Subject], own: Job, seen: Sequence[Container[float]]
    ) -> list[tuple[int, Trial]]:
        """Lists what other jobs have tried, each with the position of its subject.

        Args:
            seen: For each subject, the times of the trials to leave out. They only tell trials
                apart: the clocks of jobs differ, so a later trial may have any time.
        """
        places, trial = {rows.subject_id(x): at for at, x in enumerate(subjects)}, schema.trials.c
        theirs = trial.subject_id.in_(places) & (trial.job_id != own.id)
        with self.database.reading() as connection:
            times = connection.execute(select(trial.subject_id, trial.time).where(theirs))
            if not (new := {(key, at) for key, at in times if at not in seen[places[key]]}):
                return []
            wanted = TRIALS.where(theirs, trial.time >= min(at for _, at in new))
            found = connection.execute(wanted.order_by(trial.time)).mappings()
            unseen = (row for row in found if (row["subject_id"], row["time"]) in new)
            return [(places[row["subject_id"]], rows.read_trial(row)) for row in unseen]

    def subjects(self, job: Job) -> list[Subject]:
        """Lists the subjects of which a job ran a trial."""
        tried = select(schema.trials.c.subject_id).where(schema.trials.c.job_id == job.id)
        with self.database.reading() as connection:
            found = connection.execute(SUBJECTS.where(schema.subjects.c.id.in_(tried))).mappings()
            return [rows.read_subject(row, job.workload.target) for row in found]

    def targets(self) -> list[Target]:
        """Lists the targets that have results, each under the name that it first had."""
        with self.database.reading() as connection:
            return sorted(read_targets(connection).values(), key=lambda each: each.name)

    def start_job(self, workload: Workload, *, searches: bool = True) -> Job:
        """Records that a run has begun. Its trials carry the job's ``id``."""
        job = Job(workload) if searches else Job.of_export(workload)
        with self.database.writing() as connection:
            put(connection, schema.targets, [rows.target_row(workload.target)])
            put(connection, schema.jobs, [rows.job_row(job)])
        return job

    def finish_job(self, job: Job, verdict: Verdict) -> Job:
        """Records how a run ended. A job ends once."""
        job = replace(job, verdict=verdict)
        chosen = [rows.choice_row(job, *each) for each in enumerate(verdict.choices)]
        with self.database.writing() as connection:
            if put(connection, schema.jobs, [rows.job_row(job)]):
                _put_subjects(connection, [each.subject for each in verdict.choices])
                put(connection, schema.choices, chosen)
        return job

    def jobs(self, workload: Workload | None = None) -> list[Job]:
        """Lists the jobs of one workload, or of all, the oldest first."""
        wanted = select(schema.jobs).order_by(schema.jobs.c.time)
        if workload:
            wanted = wanted.where(schema.jobs.c.workload_id == rows.workload_id(workload))
        with self.database.reading() as connection:
            targets = read_targets(connection)
            jobs = []
            for row in connection.execute(wanted).mappings().all():
                target = workload.target if workload else targets[row["target_id"]]
                jobs.append(rows.read_job(row, target, _choices(connection, row["id"], target)))
            return jobs

    def verdict(self, workload: Workload, samples: str | None = None) -> Verdict | None:
        """Gives the latest on a workload: an exact one, or one for the digest of some samples."""
        verdicts = (job.verdict for job in reversed(self.jobs(workload)) if job.verdict)
        return next((x for x in verdicts if (x.precision and x.precision.digest) == samples), None)

    def layer_choices(self, target: Target) -> list[LayerChoice]:
        """Lists those that the latest jobs on a target have measured, the oldest first."""
        job = schema.jobs.c
        wanted = select(job.verdict).where(
            job.target_id == rows.target_id(target), job.verdict.is_not(None)
        )
        with self.database.reading() as connection:
            latest = connection.scalars(wanted.order_by(job.time.desc()).limit(_LENDING_JOBS))
            verdicts = list(map(rows.read_verdict, latest))[::-1]
        return [each for verdict in verdicts for each in verdict.layer_choices if each.is_measured]

    def add_build(self, workload: Workload, build: BuildRecord) -> None:
        """Stores a whole-program build, in place of an earlier one of the same flags and spec."""
        with self.database.writing() as connection:
            put(connection, schema.builds, [rows.build_row(workload, build, time.time())])

    def builds(self, workload: Workload) -> list[BuildRecord]:
        """Lists a workload's whole-program builds, the oldest first."""
        table = schema.builds
        wanted = select(table).where(table.c.workload_id == rows.workload_id(workload))
        with self.database.reading() as connection:
            found = connection.execute(wanted.order_by(table.c.time)).mappings()
            return [rows.read_build(row) for row in found]

    def add_attempt(self, attempt: Attempt) -> None:
        """Stores an attempt, in place of an earlier state of it that had spent less."""
        with self.database.writing() as connection:
            put(connection, schema.attempts, [asdict(attempt)])

    def attempts(self, request: str) -> list[Attempt]:
        """Lists the attempts at one job of a job file, the oldest first."""
        table = schema.attempts
        wanted = select(table).where(table.c.request == request).order_by(table.c.time)
        with self.database.reading() as connection:
            return [Attempt(**row) for row in connection.execute(wanted).mappings()]

    def merge(self, other: Store) -> int:
        """Copies in all that another store holds, and counts the trials that were news.

        It commits in batches, so that running jobs are not held up. Merging again changes nothing,
        and completes a merge that was interrupted.
        """
        with other.database.reading() as source:
            copied = {table: self._copy(source, table) for table in schema.metadata.sorted_tables}
        return copied[schema.trials]

    def _copy(self, source: Connection, table: Table) -> int:
        found = source.execute(select(table).execution_options(yield_per=_MERGE_BATCH)).mappings()
        copied = 0
        for batch in found.partitions():
            with self.database.writing() as connection:
                copied += put(connection, table, [dict(row) for row in batch])
        return copied


def _put_subjects(connection: Connection, subjects: Sequence[Subject]) -> None:
    put(connection, schema.targets, [rows.target_row(each.target) for each in subjects])
    put(connection, schema.dispatches, [rows.dispatch_row(each) for each in subjects])
    put(connection, schema.subjects, [rows.subject_row(each) for each in subjects])


def _choices(connection: Connection, job: str, target: Target) -> tuple[Choice, ...]:
    table = schema.choices
    wanted = SUBJECTS.add_columns(table).join(table, table.c.subject_id == schema.subjects.c.id)
    found = connection.execute(wanted.where(table.c.job_id == job).order_by(table.c.position))
    return tuple(rows.read_choice(row, rows.read_subject(row, target)) for row in found.mappings())


def reopen(db: str | os.PathLike[str] | None) -> Store:
    """Gives the ``Store`` of an earlier call if its file is unchanged, and otherwise a new one.

    Close it as any other. That leaves no file open, and it connects again when it is next used.
    """
    if isinstance(place := Location.parse(db).place, Path):
        with contextlib.suppress(OSError):
            state = place.stat()
            return _kept(
                place.absolute(), state.st_ino, state.st_size, state.st_mtime_ns, has_log(place)
            )
    return Store(db)


@functools.lru_cache(maxsize=4)
def _kept(path: Path, *state: int) -> Store:
    return Store(path)
