"""Writes the spec of a candidate, or finds the configs that have none."""

import contextlib
import hashlib
from collections.abc import Sequence

import cloudpickle

from dispatch_ir.target import Target
from strategies.registry import strategy_named
from strategies.spec.linking import Assignment
from strategies.spec.writer import build_spec, open_spec
from tuner.cache import CacheEntry
from tuner.selection.candidate import Candidate, InvalidBuildError


def spec_of(candidate: Candidate, target: Target | None = None) -> str:
    """Raises ``InvalidBuildError`` for any error of a strategy, as a guess has met none yet."""
    assignments = candidate.assignments(target)
    try:
        return _remembered_spec(assignments)
    except Exception as error:
        refused = {each.problem.dispatch.signature for each in assignments if not _has_spec(each)}
        at_fault = [each for each in candidate.changed if each.subject.signature in refused]
        raise InvalidBuildError(str(error), at_fault) from None


def _remembered_spec(assignments: Sequence[Assignment]) -> str:
    """A spec depends on no weights, so it also serves a model that has been trained again."""
    names = sorted({each.config.strategy for each in assignments})
    strategies = [hashlib.sha256(cloudpickle.dumps(strategy_named(n))).digest() for n in names]
    key = [
        (
            each.site.name,
            each.problem.dispatch.signature,
            each.problem.scalars,
            each.config.key,
            each.note,
        )
        for each in assignments
    ]
    conditions = {(each.problem.target, each.problem.strict_fp) for each in assignments}
    entry = CacheEntry("spec", key, conditions, strategies)
    if kept := entry.read():
        return kept.files[0].read().decode()
    spec = build_spec(assignments)
    entry.write(None, [spec.encode()])
    return spec


def _has_spec(assignment: Assignment) -> bool:
    with contextlib.suppress(Exception):
        return bool(open_spec([assignment]))
    return False
