"""Words the end of a job for its user."""

from pathlib import Path

from results.export import Export
from results.records import speedup
from search_spaces.outcome import Status
from search_spaces.space import DEFAULT
from search_spaces.summary.unsized import describe_unsized
from tuner.finish.compile_time import CompileModel
from tuner.finish.entrant import Entrant
from tuner.finish.race import Final
from tuner.job.counts import as_counts
from tuner.job.verdict import seconds_of
from tuner.reports import DispatchResult, TargetResult, VariantResult
from tuner.search.dispatch import DispatchSearch
from tuner.search.lineup import Member
from tuner.search.preparation import Preparation
from tuner.session import Session
from tuner.variants import DATA_TILED


def summarize_job(
    session: Session, preparation: Preparation, final: Final, export: Export, program: Path
) -> TargetResult:
    """Gathers all that the end of ``tune`` and ``export`` shows."""
    verdict = export.verdict
    wrong = _wrong_defaults(preparation)
    data_tiled = preparation.twins.get(DATA_TILED, DATA_TILED)
    prepared = (
        VariantResult(each.variant.name, each.variant.flags, each.prospect)
        for each in preparation.lineups
    )
    result = TargetResult(
        speedup=speedup(verdict.default_cost, verdict.cost),
        trials={status.value: session.counts[status] for status in Status},
        tuned_seconds=verdict.cost,
        default_seconds=verdict.default_cost,
        data_tiled_seconds=seconds_of(final.stock.get(data_tiled)),
        best_stock_seconds=verdict.stock_cost,
        speedup_over_best_stock=speedup(verdict.stock_cost, verdict.cost),
        flags=verdict.variant,
        compile_seconds=verdict.compile_seconds,
        default_compile_seconds=verdict.default_compile_seconds,
        default_wrong=bool(wrong),
        noisy=final.noisy,
        warnings=(*wrong, *session.warnings, *_remarks(session, final)),
        folder=str(export.folder),
        command=export.command(program),
        slowest_to_compile=CompileModel(final.winner.lineup).dominant(final.winner),
        dispatches=tuple(_dispatch(each, final.winner) for each in final.winner.lineup.members),
        variants=(*prepared, *preparation.passed_over),
        measure=session.target.measure,
    )
    return as_counts(result) if session.target.is_counted else result


def _wrong_defaults(preparation: Preparation) -> list[str]:
    return [
        f"IREE's default computes a WRONG RESULT for {member.entry.name} ({default.reason}): "
        "do not compile this program without the export"
        for member in preparation.lineups[0].members
        if (default := member.search and member.search.history.default)
        and default.status is Status.WRONG_RESULT
    ]


def _remarks(session: Session, final: Final) -> list[str]:
    remarks = []
    if not any(search.obstacle == "" for _, search in final.winner.lineup.searches()):
        remarks.append("there is nothing to tune in this build, so its spec is empty")
    elif not final.winner.changed:
        remarks.append("no config beat IREE's own choices, so the spec is empty")
    late, trials = session.counts[Status.COMPILE_TIMEOUT], session.counts.total()
    if 2 * late > trials:
        remarks.append(f"{late} of {trials} trials compiled too slowly: raise --compile-timeout")
    if final.noisy:
        remarks.append(
            "the machine was too noisy to decide the final race: run again when it is idle"
        )
    return remarks


def _dispatch(member: Member, winner: Entrant) -> DispatchResult:
    entry, search = member.entry, member.search
    name, signature = entry.name, entry.dispatch.signature
    if search is None:
        description, note = (
            describe_unsized(entry.dispatch),
            f"keeps IREE's choice: {member.reason}",
        )
        return DispatchResult(name, signature, description, member.calls, DEFAULT, note=note)
    pick, status = winner.pick(search), search.default_status
    return DispatchResult(
        name,
        signature,
        search.subject.summary.description,
        member.calls,
        pick.config,
        pick.cost,
        pick.default_cost,
        status.value if status else None,
        _note(search),
    )


def _note(search: DispatchSearch) -> str:
    if search.obstacle:
        return f"keeps IREE's choice: {search.obstacle}"
    default = search.history.default
    return f"IREE's choice: {default.status}" if default and search.needs_config else ""
