"""Shows results as text. Names come from users' files, so nothing here is read as markup.

Rich is imported on first use, so that a query does not wait for it.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from dispatch_ir.target import INSTRUCTIONS, NATIVE, PACKETS, Target
from results.units import (
    format_cost,
    format_counts,
    format_layers,
    format_precision,
    format_rivalry,
    format_seconds,
)
from search_spaces.space import DEFAULT
from tuner.records import (
    DispatchInfo,
    DispatchResult,
    Explanations,
    TargetResult,
    TuneResult,
    Verification,
)

if TYPE_CHECKING:
    from rich.console import Console

    from tuner.api.running import Step

_PIPE_WIDTH = 400
_HOTTEST = 10
_MEASURES = {
    NATIVE: "time, natively",
    INSTRUCTIONS: "instructions, counted under qemu-user",
    PACKETS: "packets, counted under qemu-user (Halide only)",
}
_MEANINGS = {
    "applies": "its config applies",
    "default": "keeps IREE's choice, as exported",
    "new": "not in the export, so it keeps IREE's choice",
    "missing": "MISSING: the program no longer has this dispatch as it was tuned",
    "ignored": "IGNORED: its config does not reach it",
    "misapplied": "MISAPPLIED: it gets a config that is not its own",
}


def show_result(result: TuneResult, lists_all: bool = False) -> None:
    """Starts with the verdict, and lists the hottest dispatches or all."""
    for position, (name, target) in enumerate(result.targets.items()):
        _say("\n" * bool(position) + f"{name}: {_verdict(target)}")
        for call in target.calls if target.calls[1:] else ():
            cost = format_cost(call.tuned_instructions or call.tuned_seconds, target.measure)
            peer = _beside_peer(target, call.tuned_seconds, call.peer_seconds)
            _say(f"  {call.call}: {cost}{peer}")
        if target.precision:
            _say(format_precision(target.precision))
        _say(_beside_stock(target))
        _show_hottest(target, len(target.dispatches) if lists_all else _HOTTEST)
        if counts := [f"{count} {status}" for status, count in target.trials.items() if count]:
            _say(f"trials: {', '.join(counts)}")
        if len(target.dispatches) > len(target.slowest_to_compile) > 1:
            shares = (f"{name} ({share:.0%})" for name, share in target.slowest_to_compile.items())
            _say(f"slowest to compile: {', '.join(shares)}")
        if target.rewrites:
            _say(f"rewrites: {', '.join(target.rewrites)}")
            if rules := [x.rule for x in target.layer_choices if x.option != x.options[0]]:
                _say(f"choices for layers that differ from the guess: {format_counts(rules)}")
        elif target.flags:
            _say(f"flags: {' '.join(target.flags)}")
        if target.command:
            _say(f"\nCompile it with:\n  {target.command}")
            _say(f"Or run the exported module:\n  {target.run_command}")
        else:
            _say(f"\nExported:\n  {_exported(target)}")


def _show_hottest(target: TargetResult, count: int) -> None:
    ranked = sorted(target.dispatches, key=lambda each: -(each.share or 0.0))
    rows = [_dispatch_cells(each, target.measure) for each in ranked[:count]]
    headers = [name for name in (rows[0] if rows else ()) if any(row[name] != "-" for row in rows)]
    _table(headers, ([row[name] for name in headers] for row in rows))
    if rest := ranked[count:]:
        _say(f"{len(rest)} more{_share_of(rest)}: --all-dispatches lists them")
        if untuned := [each for each in ranked if each.config == DEFAULT]:
            _say(f"IREE's choice stays for {len(untuned)} of {len(ranked)}{_share_of(untuned)}")


def _share_of(dispatches: Sequence[DispatchResult]) -> str:
    share = sum(each.share or 0.0 for each in dispatches)
    return f", with {share:.1%} of the time" if share else ""


def _exported(target: TargetResult) -> str:
    return target.command or " ".join(target.files) or target.folder


def show_warnings(result: TuneResult) -> None:
    for name, target in result.targets.items():
        for warning in target.warnings:
            warn(name, warning)


def show_steps(steps: Sequence[Step]) -> None:
    """Says what ``tuner run`` is to do with each target of a job, or what came of it."""
    for step in steps:
        _show_step(step)


def _show_step(step: Step) -> None:
    title, target = f"{step.job} on {step.target}", step.result
    if step.error:
        _console(stderr=True).out(f"error ({title}): {step.error}")
    elif target is None:
        resumed = f" ({step.spent_seconds:.0f} s are spent)" if step.spent_seconds else ""
        _say(f"{title}: tune for {format_seconds(step.budget_seconds)}{resumed}")
    else:
        trials = (
            "skipped, as it is done" if step.skipped else f"{sum(target.trials.values())} trials"
        )
        _say(f"{title}: {trials}, {_verdict(target)}")
        if target.precision:
            _say(f"  {format_precision(target.precision)}")
        _say(f"  {_beside_stock(target)}\n  {_exported(target)}")
        for warning in target.warnings:
            warn(title, warning)


def show_verification(verification: Verification) -> None:
    for name, target in verification.targets.items():
        rows = ((each.name, _MEANINGS[each.status]) for each in target.dispatches)
        _table(("dispatch", "status"), rows)
        _say(f"{name}: the export {'applies' if target.ok else 'NO LONGER APPLIES'}")
        if not target.ok:
            _say("Run `tuner export` with the same store: it keeps what is unchanged.")
        for warning in target.warnings:
            warn(name, warning)


def show_dispatches(found: Sequence[DispatchInfo]) -> None:
    if not found:
        _say("The program has no dispatches.")
        return
    rows = (
        (
            each.name,
            each.description,
            _count(each.calls),
            f"keeps IREE's choice: {each.note}" if each.note else ", ".join(each.strategies) or "-",
        )
        for each in found
    )
    _table(("dispatch", "computes", "calls", "strategies"), rows)


def _show_stages(stages: dict[str, str]) -> None:
    for title, text in stages.items():
        if text:
            _say(f"\n{title}:\n{textwrap.indent(text, '  ')}")


def show_explanations(found: Explanations, *, with_graphs: bool) -> None:
    if with_graphs and (done := found.rewriting):
        applied = (f"{rule}: {count}" for rule, count in done.applied.items())
        declined = (f"{each.rule} at {each.where}: {each.reason}" for each in done.declined)
        _show_stages({"before the rewrites": done.before, "after them": done.after})
        _show_stages({"nodes replaced": "\n".join(applied), "declined": "\n".join(declined)})
        _say("")
    for dispatch in found:
        share = dispatch.roofline_share
        origin = format_cost(dispatch.cost, dispatch.measure) if dispatch.cost else "not measured"
        origin += f", {share:.0%} of the roofline" if share else ""
        stages = {
            "layers": "\n".join(dispatch.layers),
            "graph": dispatch.graph,
            "loop nest": dispatch.nest,
            f"schedule ({origin})": dispatch.schedule,
        }
        _say(f"{dispatch.name}: {dispatch.description}")
        _show_stages(stages)
        _say(f"\nconfig: {dispatch.config.key}\n")


def show_targets(targets: Sequence[Target]) -> None:
    rows = (
        (
            each.name,
            each.triple,
            each.cpu,
            str(8 * each.vector_bytes),
            str(each.threads),
            _MEASURES.get(each.measure, f"time, on {each.measure}"),
        )
        for each in targets
    )
    _table(("target", "triple", "cpu", "vector bits", "threads", "measured"), rows)


def _dispatch_cells(dispatch: DispatchResult, measure: str) -> dict[str, str]:
    before = dispatch.default_instructions or dispatch.default_seconds
    after = dispatch.instructions or dispatch.seconds
    title = format_layers(dispatch.layers) or dispatch.name
    origin = "" if dispatch.origin == "measured" else f" ({dispatch.origin})"
    return {
        "dispatch": "\n".join(filter(None, (title, dispatch.description, dispatch.note))),
        "calls": _count(dispatch.calls),
        "share": f"{dispatch.share:.1%}" if dispatch.share else "-",
        "default": format_cost(before, measure),
        "tuned": format_cost(after, measure),
        "speedup": _ratio(before / after if before and after else None),
        "roofline": f"{dispatch.roofline_share:.0%}" if dispatch.roofline_share else "-",
        "strategy": dispatch.config.strategy + origin,
    }


def _verdict(target: TargetResult) -> str:
    threads = f"{target.threads} thread{'s' * (target.threads > 1)}"
    if not target.timed:
        return f"checked for {threads}, but NOT TIMED"
    cost = format_cost(target.tuned_instructions or target.tuned_seconds, target.measure)
    total = " for the weighted calls" * (len(target.calls) > 1)
    peer = _beside_peer(target, target.tuned_seconds, target.peer_seconds)
    return f"tuned {cost}{total} on {threads}{peer}"


def _beside_peer(target: TargetResult, own: float | None, peer: float | None) -> str:
    return f", {format_rivalry(own, peer, target.peer)}" if own and peer and target.peer else ""


def _beside_stock(target: TargetResult) -> str:
    cost, parts = partial(format_cost, measure=target.measure), []
    if target.speedup:
        wrong = ", WRONG RESULT" if target.default_wrong else ""
        default = cost(target.default_instructions or target.default_seconds)
        parts.append(f"{_ratio(target.speedup)} over the default ({default}{wrong})")
    if target.speedup_over_best_stock and target.command:
        stock = cost(target.best_stock_instructions or target.best_stock_seconds)
        parts.append(f"{_ratio(target.speedup_over_best_stock)} over best stock ({stock})")
    if not parts and target.command and target.timed:
        parts.append("not raced against stock IREE")
    return ", ".join([*parts, f"compiles in {format_seconds(target.compile_seconds)}"])


def _ratio(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else "-"


def _count(count: int | None) -> str:
    return "-" if count is None else str(count)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.table import Column, Table

    table = Table(*(Column(each, overflow="fold") for each in headers), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    if table.row_count:
        _console().print(table)


def _say(line: str) -> None:
    _console().out(line)


def warn(target: str, warning: str) -> None:
    _console(stderr=True).out(f"warning ({target}): {warning}", style="bold red")


def _console(stderr: bool = False) -> Console:
    """Gives a console that does not wrap what goes to a file or a pipe."""
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console
