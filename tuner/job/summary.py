"""Words the end of a job for its user."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from results.export import PROGRAM, Export
from results.records import speedup
from search_spaces.outcome import Status
from search_spaces.space import DEFAULT
from search_spaces.summary.unsized import describe_unsized
from tuner.finish.compile_time import CompileModel
from tuner.finish.entrant import Entrant
from tuner.finish.race import Final
from tuner.job.counts import as_counts
from tuner.job.verdict import seconds_of
from tuner.options import Source
from tuner.reports import DispatchResult, TargetResult, VariantResult
from tuner.search.dispatch import DispatchSearch
from tuner.search.lineup import Lineup, Member
from tuner.search.preparation import Preparation
from tuner.session import Session
from tuner.variants import DATA_TILED

_WELL_SEARCHED_TRIALS = 5
_ENOUGH_SEARCHED = 0.9


def summarize_export(export: Export, source: Source, is_converted: bool) -> TargetResult:
    """Gives what an export's own files say."""
    verdict, target = export.verdict, export.workload.target
    given = source.inputs if all("@" in text or "=" in text for text in source.inputs) else ()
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
        )
        for choice in verdict.choices
    )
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
        command=export.command(export.folder.parent / PROGRAM if is_converted else source.path),
        slowest_to_compile={},
        dispatches=dispatches,
        variants=(),
        measure=target.measure,
        run_command=export.run_command(given, target.runtime_flags),
    )


def summarize_job(
    session: Session, preparation: Preparation, final: Final, export: Export
) -> TargetResult:
    """Adds what only the job that wrote an export knows."""
    lineup, wrong = final.winner.lineup, _wrong_defaults(preparation)
    result = summarize_export(export, session.source, lineup.listing.program.is_converted)
    exported = {each.signature: each for each in result.dispatches}
    prepared = (
        VariantResult(each.variant.name, each.variant.flags, each.prospect)
        for each in preparation.lineups
    )
    return replace(
        result,
        data_tiled_seconds=seconds_of(
            final.stock.get(preparation.twins.get(DATA_TILED, DATA_TILED))
        ),
        default_wrong=bool(wrong) or final.default_is_wrong,
        noisy=final.noisy,
        warnings=(*wrong, *session.warnings, *_remarks(session, preparation.lineups, final)),
        slowest_to_compile=CompileModel(lineup).dominant(final.winner),
        dispatches=tuple(_dispatch(member, exported) for member in lineup.members),
        variants=(*prepared, *preparation.passed_over),
        searched_share=_searched_share(final.winner),
    )


def this_runs(result: TargetResult, session: Session, ran_short: bool) -> TargetResult:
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


def _searched_share(winner: Entrant) -> float | None:
    lineup = winner.lineup
    shares = lineup.estimated_shares
    if lineup.is_surveyed:
        shares = {search: calls * (search.cost or 0.0) for calls, search in lineup.searches()}
    searched = (
        share
        for search, share in shares.items()
        if not search.is_open or search.configs_tried >= _WELL_SEARCHED_TRIALS
    )
    return sum(searched) / total if (total := sum(shares.values())) else None


def _wrong_defaults(preparation: Preparation) -> list[str]:
    return [
        f"IREE's default computes a WRONG RESULT for {member.entry.name} ({default.reason}): "
        "do not compile this program without the export"
        for member in preparation.lineups[0].members
        if (default := member.search and member.search.history.default)
        and default.status is Status.WRONG_RESULT
    ]


def _remarks(session: Session, lineups: Sequence[Lineup], final: Final) -> list[str]:
    remarks, searches = [], [each for lineup in lineups for each in lineup.searches()]
    if all(search.obstacle for _, search in searches):
        remarks.append("there is nothing to tune in this build, so its spec is empty")
    elif not final.winner.changed:
        was_tried = any(search.configs_tried for _, search in searches)
        cause = "no config beat IREE's own choices" if was_tried else "no config was tried"
        remarks.append(f"{cause}, so the spec is empty")
    late, trials = session.counts[Status.COMPILE_TIMEOUT], session.counts.total()
    if 2 * late > trials:
        remarks.append(f"{late} of {trials} trials compiled too slowly: raise --compile-timeout")
    if final.noisy:
        remarks.append(
            "the machine was too noisy to decide the final race: run again when it is idle"
        )
    return remarks


def _dispatch(member: Member, exported: Mapping[str, DispatchResult]) -> DispatchResult:
    entry, search = member.entry, member.search
    name, signature = entry.name, entry.dispatch.signature
    if search is None:
        description, note = (
            describe_unsized(entry.dispatch),
            f"keeps IREE's choice: {member.reason}",
        )
        return DispatchResult(name, signature, description, member.calls, DEFAULT, note=note)
    status = search.default_status
    return replace(exported[signature], default_status=status and status.value, note=_note(search))


def _note(search: DispatchSearch) -> str:
    if search.obstacle:
        return f"keeps IREE's choice: {search.obstacle}"
    default = search.history.default
    return f"IREE's choice: {default.status}" if default and search.needs_config else ""
