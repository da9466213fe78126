"""Finds what the input of each layer holds on the samples, and how much noise there matters."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from dispatch_ir import graph
from dispatch_ir.mlir.locations import layers_at, origins
from dispatch_ir.rules import LayerChoice
from dispatch_ir.sample import Array
from executors.base import Observed, Series, Tap
from rewrites.recipes import CALIBRATING
from rewrites.rules.precision import PRECISION
from tuner.frontend.accuracy import Accuracy
from tuner.frontend.listing import Listing
from tuner.job.drafts import build_draft, origins_of
from tuner.job.extraction import TaskExtraction
from tuner.session import Session
from tuner.tracing.trace import trace

_DISTURBING_SHARE = 0.03
"""Of the budget."""
_MOST_DISTURBED = 4


def calibrate(
    session: Session, extraction: TaskExtraction, accuracy: Accuracy, cost: float | None
) -> Observed:
    """Gives nothing if no layer has a choice.

    Args:
        cost: Of one call. With ``None``, no sensitivities are measured.
    """
    session.announce("calibrating on the samples")
    draft = build_draft(session, extraction, {}, CALIBRATING)
    version = draft.candidate.task_list.listing.program.version if draft else None
    sites = [each for each in version.choices if each.rule == PRECISION] if version else []
    if not draft or not sites:
        return Observed()
    listing, samples = draft.candidate.task_list.listing, accuracy.samples[: accuracy.calibrating]
    deadline, known = time.monotonic() + session.patience, dict[object, list[Tap]]()
    taps = []
    for sample in samples:
        if (shapes := tuple(each.shape for each in sample)) not in known:
            known[shapes] = list(_taps(listing, sites, sample, deadline))
        taps.append(known[shapes])
    disturbed = 0
    if cost:
        one_round = len(sites) * session.target.seconds_to_measure(cost) * session.target.threads
        rounds = int(_DISTURBING_SHARE * session.budget.seconds / one_round)
        disturbed = max(1, min(rounds, _MOST_DISTURBED, len(samples)))
    timeout, function = accuracy.timeout + session.patience, listing.program.calls[0].function
    series = Series(samples, taps, disturbed)
    return session.executor.run(draft.bundle, function, (), timeout, series).result().observed


def _taps(
    listing: Listing, sites: Sequence[LayerChoice], sample: Sequence[Array], deadline: float
) -> Iterator[Tap]:
    traced = trace(listing, listing.program.calls[0], sample, deadline, is_dry=True)
    by_origin, repeats = defaultdict(list), Counter[object]()
    for site in sites:
        by_origin[origins_of(site)].append(site)
    for op, launch in traced.all_launches:
        dispatch, key = (
            listing.functions[launch.function][1].dispatch,
            (launch.function, launch.constants),
        )
        binding = _input_of(dispatch, traced.weights[dispatch.signature])
        for site in by_origin.get(origins(layers_at(op.location)), ()):
            axes = tuple(map(int, site.facts["axes"]))
            if binding is not None and max(axes, default=-1) < len(launch.shapes[binding]):
                yield Tap(site.site, launch, repeats[key], binding, axes)
        repeats[key] += 1


def _input_of(dispatch: graph.Dispatch, weights: Sequence[int]) -> int | None:
    """Finds the binding that a dispatch's product reads beside its weights, or its queries."""
    given = [at for at, each in enumerate(dispatch.bindings) if each.access != "writeonly"]
    op, constants = dispatch.root, {given[position] for position in weights}
    is_product = isinstance(op, graph.Structured) and op.reductions and op.inputs[1:]
    factors = op.inputs if is_product and isinstance(op, graph.Structured) else ()
    for access in (op.query,) if isinstance(op, graph.Attention) else factors:
        tensor = access.tensor
        while isinstance(tensor, graph.Slice | graph.Reshape):
            tensor = tensor.source
        if isinstance(tensor, graph.Load) and tensor.binding not in constants:
            return tensor.binding if tensor.element == "f32" else None
    return None
