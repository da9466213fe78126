"""``explain``."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from dispatch_ir.families.classify import describe_unsized, summarize
from dispatch_ir.families.summary import Summary
from dispatch_ir.loop_nest.passes import nest_of
from dispatch_ir.printer import format_graph, format_nest
from dispatch_ir.problem import Problem, RefusedError
from dispatch_ir.target import NATIVE, Target
from executors.local import LocalExecutor
from results.errors import NoStoreError
from results.query import Answer, best
from results.records import Subject
from results.store import Store
from rewrites.options import Options
from rewrites.recipes import USUAL
from search_spaces.printer import format_schedule
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT
from tuner.errors import translating_errors, translating_resource_errors
from tuner.frontend.listing import list_dispatches, list_source
from tuner.frontend.phases import TIMEOUT
from tuner.frontend.rewriting import flag_for, rewritten
from tuner.job.roofline import Peaks, measure_peaks, roof_of
from tuner.options.settings import DEFAULT_TARGET, PathLike, ProgramOptions, SearchOptions, as_tuple
from tuner.records import Explanation
from tuner.search.variants import codegen_flags
from tuner.targets import resolve_target, target_flags, unsupported_here
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import ExtractedTask, prepare_tasks


def explain(
    program: PathLike,
    *,
    only: Iterable[str] = (),
    inputs: Iterable[str] = (),
    parameters: Iterable[str] = (),
    function: str | None = None,
    target: str = DEFAULT_TARGET,
    targets_file: PathLike | None = None,
    threads: int | None = None,
    compile_flags: Iterable[str] = (),
    strict_fp: bool = False,
    rewrite: bool | None = None,
    db: PathLike | None = None,
) -> list[Explanation]:
    """Shows each dispatch's graph, its loop nest, and its best stored config or its first guess.

    Raises:
        InputError: If the program or the store cannot be read, or a pattern matches nothing.

    Example:
        >>> print(tuner.explain("matmul.mlir", threads=1)[0].schedule)
    """
    source = ProgramOptions(
        Path(program),
        function,
        as_tuple(inputs),
        as_tuple(compile_flags),
        parameters=as_tuple(parameters),
    )
    machine, scope = (
        resolve_target(target, threads, source.flags, targets_file),
        SearchOptions(0, only=as_tuple(only)),
    )
    with translating_resource_errors(), LocalExecutor() as executor:
        listing = list_source(source, target_flags(machine, source.flags), executor)
        if bool(listing.program.model) if rewrite is None else rewrite:
            flags = (*listing.flags, flag_for(USUAL, machine))
            version = rewritten(
                listing.program, flags, USUAL, Options(machine, strict_fp), executor, TIMEOUT
            )
            listing = list_dispatches(version, flags, executor)
        scope.require_matches([name for entry in listing.entries for name in entry.names])
        entries = [entry for entry in listing.entries if scope.selects(entry.names)]
        tasks = prepare_tasks(
            listing,
            choose_arguments(listing),
            machine,
            executor,
            strict_fp=strict_fp,
            entries=entries,
        )
        answers = _stored(tasks, codegen_flags(source.flags), db)
        peaks = measure_peaks(machine, executor) if answers and _has_peaks(machine) else None
    return [_explain(task, answers.get(task), peaks) for task in tasks]


def _has_peaks(target: Target) -> bool:
    return target.measure == NATIVE and target.vector_bytes > 0 and not unsupported_here(target)


def _stored(
    tasks: Iterable[ExtractedTask], flags: tuple[str, ...], db: PathLike | None
) -> dict[ExtractedTask, Answer]:
    with translating_errors(), contextlib.suppress(NoStoreError), Store(db) as store:
        found = {t: best(store, Subject.of(t.task.problem, flags)) for t in tasks if t.task}
        return {task: answer for task, answer in found.items() if answer}
    return {}


def _explain(extracted: ExtractedTask, answer: Answer | None, peaks: Peaks | None) -> Explanation:
    entry, graph = extracted.entry, format_graph(extracted.entry.dispatch)
    if extracted.task is None:
        description, schedule = (
            describe_unsized(entry.dispatch),
            f"IREE's own choice: {extracted.reason}",
        )
        return Explanation(entry.name, description, graph, "", DEFAULT, schedule)
    problem = extracted.task.problem
    summary, seeds = (
        summarize(problem),
        (seed for space in spaces_for(problem) for seed in space.seeds()),
    )
    config, cost = (answer.config, answer.cost) if answer else (next(seeds, DEFAULT), None)
    return Explanation(
        entry.name,
        summary.description,
        graph,
        _nest(problem),
        config,
        format_schedule(problem, config),
        cost,
        problem.target.measure,
        _least_seconds(summary, peaks, problem.target) / cost if cost and peaks else None,
    )


def _nest(problem: Problem) -> str:
    try:
        return format_nest(nest_of(problem))
    except RefusedError as error:
        return f"none: {error}"


def _least_seconds(summary: Summary, peaks: Peaks, target: Target) -> float:
    return roof_of([(1, summary)], summary.bytes_moved, peaks, target.threads).seconds
