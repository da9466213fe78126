"""The store as a table of trials, for analysis."""

import json
from pathlib import Path

import pandas as pd
from sqlalchemy import Connection, Select, Text, select, type_coerce

from results.atomic import replace_file
from results.errors import ResultsError
from results.records import Subject
from results.store import Store, rows
from results.store.schema import choices, jobs, trials
from results.store.selects import SUBJECTS, TRIALS, read_targets
from search_spaces.space import Config

COLUMNS = {
    **dict.fromkeys(("program", "job", "target", "cpu"), "string"),
    "threads": "int64",
    **dict.fromkeys(("measure", "iree_version"), "string"),
    "current": "bool",
    "subject": "string",
    **dict.fromkeys(("signature", "description", "family", "sizes", "element"), "string"),
    **dict.fromkeys(("layout", "fused"), "string"),
    **dict.fromkeys(("operations", "bytes_moved"), "float64"),
    "flags": "string",
    "strict_fp": "bool",
    **dict.fromkeys(("strategy", "knobs", "status", "reason"), "string"),
    **dict.fromkeys(("cost", "noise", "compile_seconds"), "float64"),
    "code_bytes": "Int64",
    "code_digest": "string",
    "race_confirmed": "boolean",
    **dict.fromkeys(("race_cost", "race_default_cost"), "float64"),
    "time": "datetime64[us, UTC]",
    "exported": "bool",
}
"""The name and type of each column, in order."""

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def trials_frame(store: Store) -> pd.DataFrame:
    """Gives one row for each trial, the oldest first, with ``COLUMNS``."""
    with store.database.reading() as connection:
        frame = pd.read_sql(_trials(), connection)
        facts, exported = _subject_facts(connection), _exported(connection)
    keys = zip(frame["subject_id"], frame["config_id"], strict=True)
    frame["exported"] = [key in exported for key in keys]
    frame = frame.astype({"subject_id": "int64"}).join(facts, on="subject_id")
    frame["time"] = pd.to_datetime(
        (frame["time"].astype("float64") * 1e6).round(), unit="us", utc=True
    )
    return frame.reindex(columns=list(COLUMNS)).astype(COLUMNS)


def write_frame(frame: pd.DataFrame, path: Path) -> None:
    """Writes a frame of trials as CSV or Parquet, by the file's suffix."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise ResultsError(f"cannot tell the format of {path}: end its name in .csv or .parquet")
    replace_file(path, _csv(frame) if suffix == ".csv" else frame.to_parquet(index=False))


def _trials() -> Select[*tuple[object, ...]]:
    """Selects the trials with their knobs left as JSON text."""
    return (
        TRIALS.with_only_columns(
            *(each for each in TRIALS.selected_columns if each.name != "knobs"),
            type_coerce(trials.c.knobs, Text).label("knobs"),
            trials.c.job_id.label("job"),
            jobs.c.name.label("program"),
        )
        .outerjoin(jobs, jobs.c.id == trials.c.job_id)
        .order_by(trials.c.time)
    )


def _exported(connection: Connection) -> set[tuple[int, int]]:
    """Gives the keys of the trials that the latest export of some program holds."""
    finished = (
        select(jobs.c.workload_id, jobs.c.id)
        .where(jobs.c.verdict.is_not(None))
        .order_by(jobs.c.time)
    )
    latest = set({row.workload_id: row.id for row in connection.execute(finished)}.values())
    return {
        (row.subject_id, rows.config_id(Config(row.strategy, row.knobs)))
        for row in connection.execute(select(choices))
        if row.job_id in latest
    }


def _subject_facts(connection: Connection) -> pd.DataFrame:
    known = read_targets(connection)
    found = connection.execute(SUBJECTS).mappings()
    facts = {row["id"]: _facts(rows.read_subject(row, known[row["target_id"]])) for row in found}
    return pd.DataFrame.from_dict(facts, orient="index")


def _facts(subject: Subject) -> dict[str, object]:
    target, summary = subject.target, subject.summary
    return {
        **{name: getattr(target, name) for name in ("cpu", "threads", "measure")},
        **{name: getattr(summary, name) for name in ("description", "element", "layout")},
        "target": target.name,
        "iree_version": subject.iree_version,
        "current": subject.current,
        "subject": f"{rows.subject_id(subject) % 2**64:016x}",
        "signature": subject.signature,
        "family": summary.family.value,
        "sizes": json.dumps(summary.named_sizes),
        "fused": ",".join(summary.fused),
        "operations": float(summary.operations),
        "bytes_moved": float(summary.bytes_moved),
        "flags": json.dumps(subject.flags),
        "strict_fp": subject.strict_fp,
    }


def _csv(frame: pd.DataFrame) -> bytes:
    """Puts an apostrophe before text that a spreadsheet would take for a formula."""
    texts = (name for name, kind in COLUMNS.items() if kind == "string")
    safe = {name: frame[name].str.replace(_FORMULA, r"'\1", regex=True) for name in texts}
    return frame.assign(**safe).to_csv(index=False, lineterminator="\r\n").encode()
