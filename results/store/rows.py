"""Records to rows, and rows back to records."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from itertools import zip_longest
from typing import Any

from dispatch_ir.families.summary import Family, Summary
from dispatch_ir.rules import LayerChoice
from dispatch_ir.target import Target
from executors.outcome import Outcome, Status
from results.records import (
    BuildRecord,
    Choice,
    Job,
    Precision,
    Race,
    Subject,
    Tradeoff,
    Trial,
    Verdict,
    Workload,
)
from results.store.schema import SCALES
from search_spaces.space import Config

Row = Mapping[Any, Any]


def target_id(target: Target) -> int:
    return _digest(target.identity)


def dispatch_id(subject: Subject) -> int:
    return _digest(subject.signature, subject.scalars)


def subject_id(subject: Subject) -> int:
    conditions = subject.flags, subject.strict_fp, subject.iree_version
    return _digest(dispatch_id(subject), subject.target.identity, *conditions)


def config_id(config: Config) -> int:
    return _digest(config.strategy, sorted(config.knobs.items()))


def workload_id(workload: Workload) -> int:
    call = workload.digest, workload.function, workload.inputs
    conditions = workload.flags, workload.strict_fp, workload.iree_version
    return _digest(*call, workload.target.identity, *conditions)


def scales(sizes: Sequence[int]) -> dict[str, float]:
    """Places a dispatch in the space in which neighbours are shortlisted."""
    pairs = zip_longest(SCALES, sizes, fillvalue=1)
    return {str(name): math.log2(max(int(size), 1)) for name, size in pairs}


def target_row(target: Target) -> Row:
    return {"id": target_id(target), **asdict(target)}


def dispatch_row(subject: Subject) -> Row:
    summary = subject.summary
    return {
        "id": dispatch_id(subject),
        "signature": subject.signature,
        "scalars": subject.scalars,
        "family": summary.family.value,
        "sizes": summary.sizes,
        "element": summary.element,
        "facts": _values(summary, "family", "sizes"),
        **scales(summary.sizes),
    }


def subject_row(subject: Subject) -> Row:
    return {
        "id": subject_id(subject),
        "dispatch_id": dispatch_id(subject),
        "target_id": target_id(subject.target),
        **_values(subject, "target", "signature", "scalars", "summary"),
    }


def trial_row(subject: int, trial: Trial) -> Row:
    key = {"subject_id": subject, "config_id": config_id(trial.config)}
    origin = {"job_id": trial.job, "time": trial.time, "generator": trial.generator}
    return key | origin | _config_row(trial.config) | _outcome_row(trial.outcome)


def race_row(subject: int, config: Config, race: Race, code: str) -> Row:
    return {"subject_id": subject, "config_id": config_id(config), "code": code, **asdict(race)}


def code_of(trial: Trial) -> str:
    """Names a trial's code as ``selects.CODE`` does."""
    digest = trial.outcome.code_digest
    return trial.generator if digest is None else digest


def job_row(job: Job) -> Row:
    return {
        "id": job.id,
        "time": job.time,
        "workload_id": workload_id(job.workload),
        "target_id": target_id(job.workload.target),
        "verdict": _verdict_values(job.verdict) if job.verdict else None,
        **_values(job.workload, "target"),
    }


def build_row(workload: Workload, build: BuildRecord, time: float) -> Row:
    key = {
        "workload_id": workload_id(workload),
        "build_id": _digest(build.flags, build.spec_digest),
    }
    return {**key, "time": time, **_values(build, "outcome"), **_outcome_row(build.outcome)}


def choice_row(job: Job, position: int, choice: Choice) -> Row:
    key = {"job_id": job.id, "position": position, "subject_id": subject_id(choice.subject)}
    return key | _config_row(choice.config) | _values(choice, "subject", "config")


def read_target(row: Row) -> Target:
    return Target(**_fields(Target, row))


def read_subject(row: Row, target: Target) -> Subject:
    """Reads a row of ``subjects`` joined with its row of ``dispatches``."""
    facts = _fields(Summary, row["facts"])
    summary = Summary(Family(row["family"]), tuple(row["sizes"]), **facts)
    return Subject(target=target, summary=summary, **_fields(Subject, row))


def read_trial(row: Row) -> Trial:
    """Reads a row of ``trials`` joined with the ``race_`` columns of its race."""
    race = None
    if row["race_time"] is not None:
        race = Race(**{each.name: row[f"race_{each.name}"] for each in fields(Race)})
    config, outcome = _read_config(row), _read_outcome(row)
    return Trial(config, outcome, row["job_id"], race, row["time"], row["generator"])


def read_job(row: Row, target: Target, choices: tuple[Choice, ...]) -> Job:
    verdict = read_verdict(row["verdict"], choices) if row["verdict"] else None
    return Job(Workload(target=target, **_fields(Workload, row)), verdict, row["id"], row["time"])


def read_verdict(figures: Row, choices: tuple[Choice, ...] = ()) -> Verdict:
    known = {**_fields(Verdict, figures), "choices": choices}
    known["layer_choices"] = _each(LayerChoice, known.get("layer_choices", ()))
    if "precision" in figures and (traded := figures["precision"]):
        layers, tradeoffs = (
            _each(LayerChoice, traded["layers"]),
            _each(Tradeoff, traded["tradeoffs"]),
        )
        known["precision"] = Precision(**{**traded, "layers": layers, "tradeoffs": tradeoffs})
    return Verdict(**known)


def _each(kind: type, rows: Iterable[Row]) -> tuple[Any, ...]:
    return tuple(kind(**_fields(kind, row)) for row in rows)


def _verdict_values(verdict: Verdict) -> Row:
    return {
        name: x for name, x in asdict(replace(verdict, choices=())).items() if name != "choices"
    }


def read_build(row: Row) -> BuildRecord:
    return BuildRecord(outcome=_read_outcome(row), **_fields(BuildRecord, row))


def read_choice(row: Row, subject: Subject) -> Choice:
    return Choice(subject=subject, config=_read_config(row), **_fields(Choice, row))


def _digest(*parts: object) -> int:
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:8], "big", signed=True)


def _values(record: Any, *left_out: str) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in left_out}


def _fields(kind: type, row: Row) -> dict[str, Any]:
    """Takes the values that are fields of a record, with JSON's lists as tuples again."""
    values = ((each.name, row[each.name]) for each in fields(kind) if each.name in row)
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values}


def _config_row(config: Config) -> dict[str, Any]:
    return {"strategy": config.strategy, "knobs": dict(config.knobs)}


def _outcome_row(outcome: Outcome) -> dict[str, Any]:
    return {**_values(outcome, "wall_seconds"), "status": outcome.status.value}


def _read_config(row: Row) -> Config:
    return Config(row["strategy"], row["knobs"])


def _read_outcome(row: Row) -> Outcome:
    return Outcome(**{**_fields(Outcome, row), "status": Status(row["status"])})
