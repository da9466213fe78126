"""The SQL of queries. Each statement reads a few index entries of ``trials``, never the table."""

from functools import cache
from typing import Any

from sqlalchemy import Executable, bindparam, case, exists, func, select

from results.query.distance import OTHER_TYPE
from results.store.schema import SCALES, dispatches, jobs, races, subjects, trials
from results.store.selects import RACE_OF_TRIAL, SUBJECTS, TRIALS
from search_spaces.outcome import Status

SHORTLIST = 64

_CHECKED = (trials.c.status == Status.OK.value) & trials.c.cost.is_not(None)
_OF_SUBJECT = trials.c.subject_id == bindparam("subject")
_OF_FAMILY = dispatches.c.family == bindparam("family")
_ON_TARGET = subjects.c.target_id == bindparam("target")
_ANSWERABLE = exists().where(trials.c.subject_id == subjects.c.id, _CHECKED)
_NOT_BEATEN = races.c.confirmed.is_not(False) | (trials.c.config_id == bindparam("default"))

SAME_SHAPE = SUBJECTS.where(
    _OF_FAMILY, _ON_TARGET, dispatches.c.sizes == bindparam("sizes"), _ANSWERABLE
)
CHECKED = TRIALS.where(_OF_SUBJECT, _CHECKED)
FASTEST = CHECKED.where(_NOT_BEATEN).order_by(trials.c.cost).limit(1)
CONFIRMED = CHECKED.where(
    trials.c.config_id
    == select(races.c.config_id)
    .join(trials, RACE_OF_TRIAL)
    .where(races.c.subject_id == bindparam("subject"), races.c.confirmed)
    .order_by(races.c.time.desc())
    .limit(1)
    .correlate(None)
    .scalar_subquery()
)
DEFAULT_COST = select(trials.c.cost).where(_OF_SUBJECT, trials.c.config_id == bindparam("default"))
PROGRAM = select(jobs.c.name).where(jobs.c.id == bindparam("job"))


@cache
def shortlist(rank: int) -> Executable:
    """Selects the subjects that are roughly nearest to ``rank`` sizes and an element type.

    It looks at only the ``reach`` nearest dispatches, which may have no results for the target.
    """
    rough: Any = case((dispatches.c.element == bindparam("element"), 0.0), else_=OTHER_TYPE)
    for name in SCALES[:rank]:
        rough += func.abs(dispatches.c[name] - bindparam(name))
    inside = select(dispatches.c.id).where(_OF_FAMILY).order_by(rough).limit(bindparam("reach"))
    found = SUBJECTS.where(
        subjects.c.dispatch_id.in_(inside.correlate(None)), _ON_TARGET, _ANSWERABLE
    )
    return found.order_by(rough).limit(SHORTLIST)
