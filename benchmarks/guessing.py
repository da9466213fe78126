"""Builds a program from each dispatch's first guess, with no trial."""

from dispatch_ir.problem import Problem
from dispatch_ir.target import Target
from search_spaces.registry import spaces_for
from strategies.spec.linking import Assignment
from tuner.frontend.listing import Listing


def first_guesses(listing: Listing, target: Target) -> list[Assignment]:
    """Gives the first seed of each dispatch that a space covers. Sizes must be static."""
    problems = {each: Problem(each.dispatch, (), target) for each in listing.entries}
    return [
        Assignment(entry.site, problem, spaces[0].seeds()[0])
        for entry, problem in problems.items()
        if (spaces := spaces_for(problem))
    ]
