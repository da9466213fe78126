"""Comparisons and selection, which stay open where an interval straddles the decision."""

from functools import reduce

import numpy as np

from executors.reference.formats import unsigned
from executors.reference.intervals import Interval, combine, either, exact, one_of
from executors.sample import Array
from search_spaces.elements import is_float

# The orders under which a predicate holds; "?" is unordered.
_RELATIONS = {"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SPECIAL = {"false": "", "true": "<=>?", "ord": "<=>", "uno": "?"}


def compare(predicate: str, a: Interval, b: Interval, source: str) -> Interval:
    """Applies ``arith.cmpf`` or ``arith.cmpi`` to operands of type ``source``."""
    holds = _SPECIAL[predicate] if predicate in _SPECIAL else _RELATIONS[predicate[-2:]]
    same = a is b
    unordered = np.asarray(False)
    if is_float(source):
        unordered = np.isnan(a.low) | np.isnan(b.low) | a.is_unknown() | b.is_unknown()
        holds += "?" if predicate.startswith("u") else ""
    elif predicate.startswith("u"):
        a, b = as_unsigned(a, source), as_unsigned(b, source)
    possible = {
        "<": (a.low < b.high) & (not same),
        ">": (a.high > b.low) & (not same),
        "=": (a.low <= b.high) & (a.high >= b.low),
        "?": unordered,
    }
    never = np.zeros_like(possible["="])
    may_hold = reduce(np.logical_or, (possible[order] for order in holds), never)
    may_fail = reduce(np.logical_or, (v for k, v in possible.items() if k not in holds), never)
    return _truth(may_hold, may_fail)


def _truth(may_hold: Array, may_fail: Array) -> Interval:
    """Gives an ``i1`` from the places where it can be true and those where it can be false."""
    return one_of([-may_hold.astype(np.int8), may_fail.astype(np.int8) - np.int8(1)])


def select(condition: Interval, yes: Interval, no: Interval) -> Interval:
    """Applies ``arith.select``."""

    def pick(chosen: Array) -> Interval:
        return combine(np.where, [exact(chosen), yes, no])

    if condition.is_exact:
        return pick(condition.low)
    return either([pick(end) for end in condition.ends])


def as_unsigned(value: Interval, element: str) -> Interval:
    """Reads the bits of integers as unsigned ones."""
    ends = value.map(lambda end: unsigned(end, element))
    wraps = ends.low > ends.high
    if not wraps.any():
        return ends
    greatest = unsigned(np.asarray(-1), element)
    return Interval(np.where(wraps, np.uint64(0), ends.low), np.where(wraps, greatest, ends.high))
