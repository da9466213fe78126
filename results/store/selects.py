"""The reads that the store, queries and the data set share."""

from sqlalchemy import Connection, func, select

from dispatch_ir.target import Target
from results.store import rows
from results.store.schema import dispatches, races, subjects, targets, trials

SUBJECTS = select(
    subjects, *(dispatches.c[name] for name in ("signature", "scalars", "family", "sizes", "facts"))
).join_from(dispatches, subjects)

CODE = func.coalesce(trials.c.code_digest, trials.c.generator)
RACE_OF_TRIAL = (
    (races.c.subject_id == trials.c.subject_id)
    & (races.c.config_id == trials.c.config_id)
    & (races.c.code == CODE)
)

TRIALS = select(
    trials, *(each.label(f"race_{each.name}") for each in races.c if not each.primary_key)
).outerjoin(races, RACE_OF_TRIAL)


def read_targets(connection: Connection) -> dict[int, Target]:
    """Gives every stored target by its key."""
    found = connection.execute(select(targets)).mappings()
    return {row["id"]: rows.read_target(row) for row in found}
