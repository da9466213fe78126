"""Finds the subjects that fit a question, and the trial that answers for each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Executable, bindparam, case, exists, func, select

from dispatch_ir.families.summary import SIZE_NAMES, Family, Summary
from dispatch_ir.target import Target
from executors.outcome import Status
from results.query.answer import Answer, pareto_front, within_budget
from results.query.request import Request
from results.records import Subject, Trial
from results.store import Store, rows
from results.store.schema import SCALES, dispatches, jobs, races, subjects, trials
from results.store.selects import RACE_OF_TRIAL, SUBJECTS, TRIALS
from search_spaces.space import DEFAULT
from search_spaces.transfer import OTHER_TYPE, distance

_OTHER_IREE = 1.0
_REACHES = (256, 2048, 2**31 - 1)
_RELATED = ((Family.MATMUL, Family.BATCH_MATMUL), (Family.SOFTMAX, Family.NORMALIZATION))

SHORTLIST = 64

_CHECKED = (trials.c.status == Status.OK.value) & trials.c.cost.is_not(None)
_OF_SUBJECT = trials.c.subject_id == bindparam("subject")
_OF_FAMILY = dispatches.c.family == bindparam("family")
_ON_TARGET = subjects.c.target_id == bindparam("target")
_ANSWERABLE = exists().where(trials.c.subject_id == subjects.c.id, _CHECKED)
_NOT_BEATEN = races.c.confirmed.is_not(False) | (trials.c.config_id == bindparam("default"))

ALL = SUBJECTS.where(_OF_FAMILY, _ON_TARGET, _ANSWERABLE)
SAME_SHAPE = ALL.where(dispatches.c.sizes == bindparam("sizes"))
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


def query(
    store: Store,
    request: Request,
    target: Target,
    *,
    compile_budget: float | None = None,
    strict_fp: bool = False,
) -> Answer | None:
    """Answers with the plainest exact match, else the nearest, and never for another target.

    Args:
        compile_budget: Take the fastest config that compiles in this many seconds.
        strict_fp: Consider only results that keep the order of float sums.
    """
    with store.database.reading() as connection:
        fits = [each for each in _exact(connection, request, target) if each.strict_fp >= strict_fp]
        for answer in _answers(connection, fits, compile_budget):
            others = tuple(each for each in fits if each != answer.subject)
            return replace(answer, match="exact", others=others)
        elements = request.elements
        wanted = [Summary(family, sizes, elements) for family, sizes in request.forms]
        near = (each for each in _near(connection, wanted, target) if each.strict_fp >= strict_fp)
        nearest = next(_answers(connection, near, compile_budget), None)
    return nearest and _at_distance(nearest, wanted)


def neighbours(
    store: Store, subject: Subject, count: int = 3, compile_budget: float | None = None
) -> list[Answer]:
    """Lists the winners of the other subjects most like this one: seeds for a warm start."""
    key = rows.subject_id(subject)
    with store.database.reading() as connection:
        near = _near(connection, [subject.summary], subject.target)
        others = (each for each in near if rows.subject_id(each) != key)
        nearest = islice(_answers(connection, others, compile_budget), count)
        return [_at_distance(answer, [subject.summary]) for answer in nearest]


def best(store: Store, subject: Subject, compile_budget: float | None = None) -> Answer | None:
    """Answers for this very subject, if it has a checked trial."""
    with store.database.reading() as connection:
        answer = next(_answers(connection, [subject], compile_budget), None)
    return answer and replace(answer, match="exact" if subject.current else "nearest")


def of_family(
    store: Store,
    family: Family,
    target: Target,
    wanted: Callable[[Subject], bool],
    compile_budget: float | None,
) -> list[Answer]:
    """Answers for each subject of a family that is wanted."""
    values = {"family": family.value, "target": rows.target_id(target)}
    with store.database.reading() as connection:
        found = [
            rows.read_subject(row, target) for row in connection.execute(ALL, values).mappings()
        ]
        return list(_answers(connection, filter(wanted, found), compile_budget))


def _at_distance(answer: Answer, wanted: list[Summary]) -> Answer:
    found = answer.subject
    return replace(answer, distance=min(distance(w, found.summary, found.target) for w in wanted))


def _exact(connection: Connection, request: Request, target: Target) -> list[Subject]:
    found = []
    for family, sizes in dict.fromkeys(request.forms):
        values = {"family": family.value, "sizes": sizes, "target": rows.target_id(target)}
        same_shape = connection.execute(SAME_SHAPE, values).mappings()
        found += [rows.read_subject(row, target) for row in same_shape]
    usable = (each for each in found if each.current and not each.is_mean)
    fits = (each for each in usable if request.has_types_of(each.summary))
    return sorted((each for each in fits if request.is_whole_in(each.summary)), key=_complexity)


def _complexity(subject: Subject) -> tuple[object, ...]:
    conditions = len(subject.flags), subject.strict_fp, subject.flags
    return subject.summary.complexity, *conditions, subject.signature


def _near(connection: Connection, wanted: list[Summary], target: Target) -> list[Subject]:
    """Lists stored subjects from the nearest, to whichever of the wanted forms."""
    scored = [
        (distance(summary, each.summary, target) + _OTHER_IREE * (not each.current), each)
        for summary in wanted
        for family in next(
            (related for related in _RELATED if summary.family in related), [summary.family]
        )
        for each in _shortlist(connection, summary, family, target)
    ]
    return [each for _, each in sorted(scored, key=lambda pair: (pair[0], _complexity(pair[1])))]


def _shortlist(
    connection: Connection, wanted: Summary, family: Family, target: Target
) -> list[Subject]:
    """Looks close by first, so that a large store joins and sorts few of its rows."""
    sizes = [wanted.named_sizes.get(name, 1) for name in SIZE_NAMES[family]]
    values = {"family": family.value, "element": wanted.element, "target": rows.target_id(target)}
    for reach in _REACHES:
        place = {**values, **rows.scales(sizes), "reach": reach}
        found = connection.execute(shortlist(len(sizes)), place).mappings().all()
        if len(found) == SHORTLIST:
            break
    return [rows.read_subject(row, target) for row in found]


def _answers(
    connection: Connection, subjects: Iterable[Subject], compile_budget: float | None
) -> Iterator[Answer]:
    for subject in subjects:
        key = {"subject": rows.subject_id(subject), "default": rows.config_id(DEFAULT)}
        if trial := _pick(connection, key, compile_budget):
            raced = trial.race.default_cost if trial.race else None
            default_cost = raced or connection.scalar(DEFAULT_COST, key)
            program = connection.scalar(PROGRAM, {"job": trial.job})
            yield Answer("nearest", subject, trial, default_cost, program)


def _pick(connection: Connection, key: dict[str, int], budget: float | None) -> Trial | None:
    """Takes the last race's winner, unless a faster trial has been found since that race."""
    fastest, confirmed = (
        next(map(rows.read_trial, connection.execute(each, key).mappings().all()), None)
        for each in (FASTEST, CONFIRMED)
    )
    stands = fastest and confirmed and confirmed.race and fastest.time <= confirmed.race.time
    winner = confirmed if stands else fastest
    if winner is None or budget is None or within_budget([winner], budget):
        return winner
    checked = connection.execute(CHECKED, key).mappings()
    return within_budget(pareto_front(map(rows.read_trial, checked)), budget)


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
