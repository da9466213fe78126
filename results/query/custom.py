"""Answers for a custom kernel, which is known by its name and its shape."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dispatch_ir.families.summary import Family, Summary
from dispatch_ir.target import Target
from results.query.answer import Answer
from results.query.lookup import of_family
from results.records import Subject
from results.store import Store


def namesakes(
    store: Store,
    name: str,
    shape: Sequence[int],
    target: Target,
    *,
    elements: Sequence[str] = (),
    compile_budget: float | None = None,
    strict_fp: bool = False,
) -> list[Answer]:
    """Lists the winners of the kernels of a name, the nearest first, and then the latest.

    Args:
        shape: Of the first output, or else of the first input.
        elements: The types that a kernel must have among its own.
    """

    def is_wanted(subject: Subject) -> bool:
        summary = subject.summary
        has_types = set(elements) <= set(summary.elements)
        is_alike = summary.name == name and has_types and subject.strict_fp >= strict_fp
        return is_alike and min(_distances(shape, summary)) < math.inf

    def rank(answer: Answer) -> tuple[float, ...]:
        output, first_input = _distances(shape, answer.subject.summary)
        return min(output, first_input), output, -answer.trial.time

    found = sorted(of_family(store, Family.CUSTOM, target, is_wanted, compile_budget), key=rank)
    fits = [each.subject for each in found if not rank(each)[0]]
    return [
        replace(each, match="exact", others=tuple(s for s in fits if s != each.subject))
        if each.subject in fits
        else replace(each, distance=rank(each)[0])
        for each in found
    ]


def _distances(shape: Sequence[int], summary: Summary) -> tuple[float, float]:
    return _distance(shape, summary.shapes[-1]), _distance(shape, summary.shapes[0])


def _distance(shape: Sequence[int], stored: str) -> float:
    sizes = [int(size) for size in stored.split("x")[:-1]]
    if len(sizes) != len(shape):
        return math.inf
    pairs = zip(shape, sizes, strict=True)
    return sum(abs(math.log2(max(wanted, 0.5) / max(size, 0.5))) for wanted, size in pairs)
