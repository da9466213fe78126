"""Fits a stored config to the dispatch that was asked about."""

from dataclasses import replace

from dispatch_ir.families.canonical import canonical_op
from dispatch_ir.families.classify import summarize
from dispatch_ir.families.summary import LINALG_EXT, Family
from dispatch_ir.graph import Dispatch
from dispatch_ir.problem import Problem, RefusedError
from results.query.answer import Answer
from results.query.request import Request
from search_spaces.pipeline import PipelineSpace
from search_spaces.pipeline.plan import format_levels, plan_of
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT
from search_spaces.transfer import adapt, with_loops_of


def adapt_to_problem(answer: Answer, problem: Problem) -> Answer:
    """Offers an answer for a real dispatch."""
    if answer.match != "exact":
        wish = with_loops_of(answer.config, answer.subject.summary, summarize(problem))
        answer = replace(answer, adapted=adapt(wish, spaces_for(problem)))
    return replace(answer, dispatch=problem.dispatch)


def adapt_to_shape(answer: Answer, request: Request, strict_fp: bool) -> Answer:
    """Offers a nearest answer for the plainest op of the asked shape."""
    wanted, found = request.plain_op, answer.subject.summary
    if request.has_types_of(found):
        wanted = replace(wanted, elements=found.elements)
    if dispatch := canonical_op(wanted):
        return adapt_to_problem(answer, Problem(dispatch, (), answer.subject.target, strict_fp))
    is_unsized = wanted.family in LINALG_EXT and 0 not in wanted.sizes  # Its config suits any size.
    return answer if is_unsized else replace(answer, adapted=DEFAULT)


def lowering_config(answer: Answer) -> str | None:
    """Spells the root op's tile sizes as IREE does, if the config is for one of its pipelines."""
    if answer.subject.summary.family is Family.CUSTOM:
        return None
    dispatch = answer.dispatch or _stored_dispatch(answer)
    if dispatch is None or answer.config.strategy != PipelineSpace.strategy:
        return None
    try:
        return format_levels(plan_of(dispatch, answer.config.knobs).root)
    except RefusedError:
        return None


def _stored_dispatch(answer: Answer) -> Dispatch | None:
    """The store has only summaries, so a canonical op with the same buffers and layout serves."""
    stored = answer.subject.summary
    if dispatch := canonical_op(stored):
        drawn = summarize(Problem(dispatch, (), answer.subject.target))
        if (drawn.shapes, drawn.layout) == (stored.shapes, stored.layout):
            return dispatch
    return None
