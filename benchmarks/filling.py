"""Fills a store with made-up trials, in bulk."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

from dispatch_ir.families.canonical import canonical_op
from dispatch_ir.families.classify import summarize
from dispatch_ir.families.summary import SIZE_NAMES, Family, Summary
from dispatch_ir.problem import Problem
from dispatch_ir.target import Target
from executors.outcome import Outcome, Status
from results.records import Subject, Trial, Workload
from results.store import Store, rows, schema
from search_spaces.space import DEFAULT, Config

_FAMILIES = (*[Family.MATMUL] * 3, Family.CONV, Family.BATCH_MATMUL, Family.SOFTMAX)
_FAILING_SHARE = 0.1


def drawn_ops(seed: int) -> Iterator[Summary]:
    """Yields distinct ops for ever, half of them matmuls."""
    random, seen = Random(seed), set()
    while True:
        family = random.choice(_FAMILIES)
        sizes = (
            3 if n in ("KH", "KW") else int(2 ** random.uniform(1, 11)) for n in SIZE_NAMES[family]
        )
        op = Summary(family, tuple(sizes), (random.choice(("f32", "i8")),))
        if op not in seen:
            seen.add(op)
            yield op


def fill(path: Path, target: Target, ops: list[Summary], trials_each: int) -> None:
    """Makes a store in which each op has so many trials."""
    random = Random(0)
    with Store(path, create=True) as store:
        job = store.start_job(Workload("made-up.mlir", "", target)).id
        subjects = [_subject(op, target) for op in ops]
        for subject in subjects:
            store.add_trial(subject, Trial(DEFAULT, Outcome(Status.OK, cost=2.0), job))
        others = [rows.trial_row(0, _trial(n, job, random)) for n in range(1, trials_each)]
        others.sort(key=lambda row: row["config_id"])
        with store.database.writing() as connection:
            for key in sorted(map(rows.subject_id, subjects)) if others else ():
                connection.execute(
                    schema.trials.insert(), [{**r, "subject_id": key} for r in others]
                )


def _subject(op: Summary, target: Target) -> Subject:
    dispatch = canonical_op(op)
    assert dispatch
    return Subject(target, op.description, (), summarize(Problem(dispatch, (), target)))


def _trial(number: int, job: str, random: Random) -> Trial:
    knobs = {"vectors": random.randint(1, 6), "rows": random.randint(1, 16), "inner_block": number}
    outcome = Outcome(Status.OK, cost=random.uniform(1, 3), compile_seconds=random.uniform(0.2, 2))
    if random.random() < _FAILING_SHARE:
        outcome = Outcome(Status.COMPILE_ERROR, "made up")
    return Trial(Config("contraction", knobs), outcome, job)
