"""The end of a job as records: the one that is stored and exported, and the one for its user."""

from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import chain, repeat
from typing import Any, TypeVar

from dispatch_ir.families.classify import describe_unsized
from dispatch_ir.mlir.locations import shown
from dispatch_ir.rules import LayerChoice
from executors.base import Timing
from executors.outcome import Status
from executors.toolchain import ONE_THREAD
from importers.formats import format_of
from results.export import PROGRAM, Export
from results.export.folder import zeros
from results.records import Choice, Precision, Verdict, speedup
from rewrites.rules.precision import PRECISION
from search_spaces.space import DEFAULT
from strategies.spec.writer import needs_one_thread
from tuner.job.extraction import TaskExtraction
from tuner.job.roofline import set_rooflines
from tuner.options.calls import parse_call
from tuner.options.settings import ProgramOptions
from tuner.records import CallResult, DispatchResult, TargetResult, VariantResult
from tuner.search.dispatch import DispatchSearch
from tuner.search.subject import Search
from tuner.search.task_list import TaskList, WeightedTask
from tuner.search.variants import DATA_TILED, PLAIN
from tuner.selection.baselines import Baselines
from tuner.selection.candidate import Candidate
from tuner.selection.compile_budget import BuildTimeModel
from tuner.selection.race import RaceResult
from tuner.selection.winners import Pick
from tuner.session import SearchSession, Session

_WELL_SEARCHED_TRIALS = 5
_ENOUGH_SEARCHED = 0.9

_Record = TypeVar("_Record", CallResult, DispatchResult, TargetResult, VariantResult)


def verdict_of(session: Session, final: RaceResult, baselines: Baselines) -> Verdict:
    """Gathers the winner's flags and configs, and the figures of its race."""
    default = baselines.builds.get(PLAIN)
    listing = final.winner.task_list.listing
    for_the_spec = [ONE_THREAD] if needs_one_thread(final.spec) else []
    chosen = [
        replace(x, layers=shown(x.layers), is_measured=x.key in session.measured_sites, facts={})
        for x in (listing.program.version.choices if listing.program.version else ())
    ]
    return Verdict(
        flags=(*listing.flags, *final.winner.extra_flags, *for_the_spec),
        variant=final.winner.flags,
        choices=_choices(session, final),
        cost=seconds_of(final.timing),
        default_cost=seconds_of(final.stock.get(PLAIN)),
        stock_cost=seconds_of(final.best_stock),
        noise=final.timing.noise,
        compile_seconds=final.build.seconds,
        default_compile_seconds=default.seconds
        if default and default.status is Status.OK
        else None,
        rewrites=listing.program.version.applied if listing.program.version else (),
        fixed_cache=session.source.fixed_cache,
        archives=tuple(
            f"{each.scope}={each.path}" if each.path else each.scope
            for each in listing.program.archives or ()
        ),
        timed=session.is_timed,
        call_costs=tuple(each.cost for each in final.calls if each.cost),
        peer=kind.runtime if final.peer and (kind := format_of(session.source.path)) else "",
        peer_costs=tuple(each.cost for each in final.peer if each.cost),
        layer_choices=tuple(each for each in chosen if each.rule != PRECISION),
        precision=_precision(session, final, [each for each in chosen if each.rule == PRECISION]),
    )


def _precision(
    session: Session, final: RaceResult, layers: Sequence[LayerChoice]
) -> Precision | None:
    if not (accuracy := session.accuracy) or not session.tradeoffs:
        return None
    error = accuracy.errors(final.winner.task_list.listing.program.bundle(final.build.data)).overall
    counts = len(accuracy.samples), len(accuracy.samples) - accuracy.steering
    return Precision(
        accuracy.bound, error, *counts, accuracy.digest, (*layers,), (*session.tradeoffs,)
    )


def seconds_of(timing: Timing | None) -> float | None:
    return timing.cost if timing else None


def _choices(session: Session, final: RaceResult) -> tuple[Choice, ...]:
    """A dispatch that no trial has timed has the cost that it showed inside the program."""
    shares, choices = _shares(final), []
    set_rooflines(session, final.winner.task_list)
    for member in final.winner.task_list.members:
        if search := member.search:
            choice = choice_of(
                member.entry.name, search, final.winner.pick(search), member.calls or 1
            )
            cost, least = _cost_inside(member, final) or choice.cost, search.least_cost
            choices.append(
                replace(
                    choice,
                    cost=cost if search.guess else choice.cost or cost,
                    layers=member.entry.layers,
                    share=shares.get(member),
                    roofline_share=min(1.0, least / cost) if least and cost else None,
                )
            )
    return tuple(choices)


def _cost_inside(member: WeightedTask, final: RaceResult) -> float | None:
    cost = final.costs.get(member.entry.dispatch.signature)
    return cost and cost / (member.calls or 1)


def _shares(final: RaceResult) -> dict[WeightedTask, float]:
    """Where a build cannot be watched, the trials' costs stand in."""
    costs = {}
    for member in final.winner.task_list.members:
        alone = final.winner.pick(member.search).cost if member.search and not final.costs else None
        if cost := _cost_inside(member, final) or alone:
            costs[member] = (member.calls or 1) * cost
    total = sum(costs.values())
    return {member: cost / total for member, cost in costs.items()}


def choice_of(name: str, search: Search, pick: Pick, calls: int = 1) -> Choice:
    """Adds to a pick where its config comes from."""
    default = search.history.default
    is_unsearched = pick.config != DEFAULT and not search.was_searched
    return Choice(
        name,
        search.subject,
        pick.config,
        calls,
        pick.cost,
        pick.default_cost,
        pick.compile_seconds,
        default.compile_seconds if default else None,
        borrowed=is_unsearched and pick.config in search.borrowed,
        guessed=is_unsearched and pick.config not in search.borrowed,
    )


def summarize_export(export: Export, source: ProgramOptions, is_converted: bool) -> TargetResult:
    """Gives what an export's own files say."""
    verdict, target = export.verdict, export.workload.target
    first = parse_call(export.workload.calls[0]).inputs if export.workload.calls else None
    inputs = [] if verdict.run_inputs else list(map(zeros, first or ()))
    program = export.folder.parent / PROGRAM if is_converted else source.path
    dispatches = tuple(
        DispatchResult(
            choice.name,
            choice.subject.signature,
            choice.subject.summary.description,
            choice.calls,
            choice.config,
            choice.cost,
            choice.default_cost,
            origin=choice.origin,
            layers=choice.layers,
            share=choice.share,
            roofline_share=choice.roofline_share,
        )
        for choice in verdict.choices
    )
    spelled = export.workload.calls or (" ".join(export.workload.inputs),)
    calls = tuple(
        CallResult(call, cost, peer_cost, speedup(peer_cost, cost))
        for call, cost, peer_cost in zip(
            spelled, verdict.call_costs, chain(verdict.peer_costs, repeat(None)), strict=False
        )
    )
    peer_cost = export.workload.weighted(verdict.peer_costs)
    return TargetResult(
        speedup=speedup(verdict.default_cost, verdict.cost),
        trials=dict.fromkeys(map(str, Status), 0),
        tuned_seconds=verdict.cost,
        default_seconds=verdict.default_cost,
        data_tiled_seconds=None,
        best_stock_seconds=verdict.stock_cost,
        speedup_over_best_stock=speedup(verdict.stock_cost, verdict.cost),
        flags=verdict.variant,
        compile_seconds=verdict.compile_seconds,
        default_compile_seconds=verdict.default_compile_seconds,
        default_wrong=False,
        noisy=False,
        warnings=(),
        folder=str(export.folder),
        command="" if export.workload.is_custom else export.command(program),
        slowest_to_compile={},
        dispatches=dispatches,
        variants=(),
        measure=target.measure,
        rewrites=verdict.rewrites,
        run_command=""
        if export.workload.is_custom
        else export.run_command(inputs, target.runtime_flags),
        files=tuple(str(export.folder / name) for name in verdict.files),
        timed=verdict.timed,
        threads=target.threads,
        peer=verdict.peer or None,
        peer_seconds=peer_cost,
        speedup_over_peer=speedup(peer_cost, verdict.cost),
        calls=calls,
        layer_choices=verdict.layer_choices,
        precision=verdict.precision,
    )


def summarize_job(
    session: Session,
    extraction: TaskExtraction,
    final: RaceResult,
    export: Export,
) -> TargetResult:
    """Adds what only the job that wrote an export knows."""
    task_list, wrong = final.winner.task_list, _wrong_defaults(extraction)
    result = summarize_export(export, session.source, task_list.listing.program.is_converted)
    exported = {each.signature: each for each in result.dispatches}
    shares = _shares(final)
    dispatches = tuple(
        _tuned(exported[member.entry.dispatch.signature], member.search)
        if member.search
        else _untuned(member, _cost_inside(member, final), shares.get(member))
        for member in task_list.members
    )
    prepared = (
        VariantResult(each.variant.name, each.variant.flags, each.estimate)
        for each in extraction.task_lists
    )
    return replace(
        result,
        data_tiled_seconds=seconds_of(
            final.stock.get(extraction.equals.get(DATA_TILED, DATA_TILED))
        ),
        default_wrong=bool(wrong) or final.default_is_wrong,
        noisy=final.noisy,
        warnings=(*wrong, *session.warnings, *_remarks(session, extraction.task_lists, final)),
        slowest_to_compile={}
        if task_list.has_guesses
        else BuildTimeModel(task_list).dominant(final.winner),
        dispatches=dispatches,
        variants=(*prepared, *extraction.skipped),
        searched_share=_searched_share(final.winner),
    )


def this_runs(result: TargetResult, session: SearchSession, ran_short: bool) -> TargetResult:
    """Brings the last export's summary up to the end of the run."""
    warnings, share = result.warnings, result.searched_share
    if ran_short and share is not None and share < _ENOUGH_SEARCHED:
        remark = (
            f"the budget ran out when dispatches with {share:.0%} of the program's time had been "
            "searched: the same command goes on from there"
        )
        warnings = (*warnings, remark)
    trials = {status.value: session.counts[status] for status in Status}
    result = replace(result, trials=trials, warnings=warnings)
    return as_counts(result) if session.target.is_counted else result


def _searched_share(winner: Candidate) -> float | None:
    task_list = winner.task_list
    shares = task_list.estimated_shares
    if task_list.is_measured:
        shares = {search: calls * (search.cost or 0.0) for calls, search in task_list.searches()}
    searched = (
        share
        for search, share in shares.items()
        if not (search.is_open or search.guess) or search.configs_tried >= _WELL_SEARCHED_TRIALS
    )
    return sum(searched) / total if (total := sum(shares.values())) else None


def _wrong_defaults(extraction: TaskExtraction) -> list[str]:
    return [
        f"IREE's default computes a WRONG RESULT for {member.entry.name} ({default.reason}): "
        "do not compile this program without the export"
        for task_list in extraction.task_lists
        if task_list.variant is PLAIN
        for member in task_list.members
        if (default := member.search and member.search.history.default)
        and default.status is Status.WRONG_RESULT
    ]


def _remarks(session: Session, task_lists: Sequence[TaskList], final: RaceResult) -> list[str]:
    remarks, searches = [], [each for task_list in task_lists for each in task_list.searches()]
    if all(search.unsupported for _, search in searches):
        remarks.append("there is nothing to tune in this build, so its spec is empty")
    elif not final.winner.changed:
        remarks.append(f"{_why_unchanged(session, task_lists)}, so the spec is empty")
    remarks += timeout_remarks(session)
    if final.noisy and final.is_cut_short:
        remarks.append("the final race had too little time to be decided: raise --budget")
    elif final.noisy:
        remarks.append(
            "the machine was too noisy to decide the final race: run again when it is idle"
        )
    return remarks


def _why_unchanged(session: Session, task_lists: Sequence[TaskList]) -> str:
    """IREE's choices are said to have won only if each dispatch that can have a config got one."""
    searches = [search for _, search in task_lists[0].searches() if not search.unsupported]
    untried = sum(not (search.configs_tried or search.guess) for search in searches)
    if not untried:
        return "no config beat IREE's own choices"
    trials = session.scope.trials
    cause = "--trials" if trials and session.counts.total() >= trials else "the budget"
    ended = "the job was interrupted" if session.interrupted else f"{cause} ran out"
    return f"{ended} before {untried} of {len(searches)} dispatches had a config to try"


def timeout_remarks(session: SearchSession) -> list[str]:
    """Tells a user whose limit has stopped most of the compiles."""
    late, trials = session.counts[Status.COMPILE_TIMEOUT], session.counts.total()
    remark = f"{late} of {trials} trials compiled too slowly: raise --compile-timeout"
    return [remark] if 2 * late > trials else []


def _untuned(member: WeightedTask, cost: float | None, share: float | None) -> DispatchResult:
    entry = member.entry
    return DispatchResult(
        entry.name,
        entry.dispatch.signature,
        describe_unsized(entry.dispatch),
        member.calls,
        DEFAULT,
        cost,
        cost,
        note=f"keeps IREE's choice: {member.reason}",
        layers=entry.layers,
        share=share,
    )


def _tuned(exported: DispatchResult, search: DispatchSearch) -> DispatchResult:
    status = search.default_status
    return replace(exported, default_status=status and status.value, note=_note(search))


def _note(search: DispatchSearch) -> str:
    if search.unsupported:
        return f"keeps IREE's choice: {search.unsupported}"
    default = search.history.default
    return f"IREE's choice: {default.status}" if default and search.needs_config else ""


def as_counts(result: TargetResult) -> TargetResult:
    """Moves each cost of an emulated target from its ``seconds`` field to that field's twin."""
    return replace(
        _moved(result),
        dispatches=tuple(map(_moved, result.dispatches)),
        variants=tuple(map(_moved, result.variants)),
        calls=tuple(map(_moved, result.calls)),
    )


def _moved(record: _Record) -> _Record:
    changes: dict[str, Any] = {}
    for paired in (each.name for each in fields(record) if each.name.endswith("instructions")):
        name = paired.replace("instructions", "seconds")
        cost = getattr(record, name)
        changes |= {name: None, paired: None if cost is None else round(cost)}
    return replace(record, **changes)
