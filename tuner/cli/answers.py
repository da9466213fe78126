"""Prints the answers of queries. It does without Rich, which is slow to import."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from results.units import format_cost, format_seconds
from search_spaces.target import INSTRUCTIONS

if TYPE_CHECKING:
    from results.query import Answer
    from tuner.api.program_query import ProgramAnswer


def answer_table(answer: Answer) -> str:
    """Gives a line for each fact. The figures of a nearest answer are marked as its neighbour's."""
    exact, measure = answer.match == "exact", answer.subject.target.measure
    theirs = "" if exact else " (the neighbour's)"
    unconfirmed = "it was only checked and timed" if exact else "it never ran on what was asked"
    rows = [
        ("match", "exact" if exact else "nearest: not measured on what was asked"),
        *([] if exact else [("distance", f"{answer.distance:.1f} (doubling a size adds about 1)")]),
        ("dispatch", answer.subject.summary.description),
        ("config", answer.config.key),
        *([("adapted from", answer.trial.config.key)] * (answer.config != answer.trial.config)),
        (
            "count" if measure == INSTRUCTIONS else "time",
            format_cost(answer.cost, measure) + theirs,
        ),
        ("speedup", f"{answer.speedup:.2f}x{theirs}" if answer.speedup else "-"),
        ("compile time", format_seconds(answer.trial.outcome.compile_seconds)),
        (
            "confirmed",
            "by a final race" if answer.confirmed else f"no, {unconfirmed}",
        ),
        ("from", answer.program or "-"),
        *(("also fits", each.summary.description) for each in answer.others),
    ]
    return "\n".join(f"{label:<14}{value}" for label, value in rows)


def answer_config(answer: Answer) -> str:
    """Gives the strategy and its knobs, and under them IREE's attribute if there is one."""
    from results.query.fitting import lowering_config  # It loads the search spaces.

    remark = "" if answer.match == "exact" else "  // not measured"
    return "\n".join(filter(None, (answer.config.key + remark, lowering_config(answer))))


def program_text(found: ProgramAnswer, word: Callable[[Answer], str]) -> str:
    """Gives a paragraph for each dispatch."""
    return "\n\n".join(
        f"{each.name}: {each.description}\n"
        + (word(each.answer) if each.answer else f"no answer: {each.note}")
        for each in found.dispatches
    )
