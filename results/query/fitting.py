"""Fits a stored config to the dispatch that was asked about."""

from dataclasses import replace

from results.query.answer import Answer
from results.query.request import Request
from search_spaces.adapting import adapt, realigned
from search_spaces.dispatch import Dispatch
from search_spaces.pipeline import PipelineSpace
from search_spaces.pipeline.plan import plan_of, spell_levels
from search_spaces.registry import spaces_for
from search_spaces.sketch import sketch
from search_spaces.space import DEFAULT, Problem, RefusedError
from search_spaces.summary import summarize


def fit_to_problem(answer: Answer, problem: Problem) -> Answer:
    """Offers an answer for a real dispatch."""
    if answer.match != "exact":
        wish = realigned(answer.config, answer.subject.summary, summarize(problem))
        answer = replace(answer, adapted=adapt(wish, spaces_for(problem)))
    return replace(answer, dispatch=problem.dispatch)


def fit_to_shape(answer: Answer, request: Request, strict_fp: bool) -> Answer:
    """Offers a nearest answer for the plainest op of the asked shape."""
    wanted, found = request.plain_op, answer.subject.summary
    if request.has_types_of(found):
        wanted = replace(wanted, elements=found.elements)
    if dispatch := sketch(wanted):
        return fit_to_problem(answer, Problem(dispatch, (), answer.subject.target, strict_fp))
    return replace(answer, adapted=DEFAULT)


def lowering_config(answer: Answer) -> str | None:
    """Spells the root op's tile sizes as IREE does, if the config is for one of its pipelines."""
    dispatch = answer.dispatch or _stored_dispatch(answer)
    if dispatch is None or answer.config.strategy != PipelineSpace.strategy:
        return None
    try:
        return spell_levels(plan_of(dispatch, answer.config.knobs).root)
    except RefusedError:
        return None


def _stored_dispatch(answer: Answer) -> Dispatch | None:
    """The store has only summaries, so a sketch serves if it has the same buffers and layout."""
    stored = answer.subject.summary
    if dispatch := sketch(stored):
        drawn = summarize(Problem(dispatch, (), answer.subject.target))
        if (drawn.shapes, drawn.layout) == (stored.shapes, stored.layout):
            return dispatch
    return None
