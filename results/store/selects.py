"""The joins whose rows ``rows`` reads."""

from sqlalchemy import select

from results.store.schema import dispatches, races, subjects, trials

SUBJECTS = select(
    subjects, *(dispatches.c[name] for name in ("signature", "scalars", "family", "sizes", "facts"))
).join_from(dispatches, subjects)

TRIALS = select(
    trials, *(each.label(f"race_{each.name}") for each in races.c if not each.primary_key)
).outerjoin(
    races, (races.c.subject_id == trials.c.subject_id) & (races.c.config_id == trials.c.config_id)
)
