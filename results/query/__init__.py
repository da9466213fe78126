"""Answers from stored trials, without the compiler.

Example:
    >>> with Store("tuning.db") as store:
    ...     answer = query(store, parse_request("matmul", "384x128x512", "i8"), target)
"""

from results.query.answer import Answer, pareto_front, within_budget
from results.query.lookup import best, neighbours, query
from results.query.request import Request, parse_request

__all__ = [
    "Answer",
    "Request",
    "best",
    "neighbours",
    "pareto_front",
    "parse_request",
    "query",
    "within_budget",
]
