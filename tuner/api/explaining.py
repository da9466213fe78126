"""``explain``."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from dispatch_ir.families.classify import describe_unsized, summarize
from dispatch_ir.families.summary import Summary
from dispatch_ir.printer import format_graph, format_nest
from dispatch_ir.problem import Problem, RefusedError
from dispatch_ir.target import NATIVE, Target
from executors.local import LocalExecutor
from results.errors import NoStoreError
from results.query import Answer, best
from results.records import Choice, Subject
from results.store import Store
from rewrites.options import Options
from rewrites.recipes import USUAL, version_in
from search_spaces.printer import format_schedule
from search_spaces.registry import spaces_for
from search_spaces.space import DEFAULT
from search_spaces.stages import nests_of
from tuner.errors import translating_errors, translating_resource_errors
from tuner.frontend.listing import list_dispatches
from tuner.frontend.phases import TIMEOUT
from tuner.frontend.program import load_program
from tuner.frontend.rewriting import explained, flag_for
from tuner.job.roofline import Peaks, peaks_of, roof_of
from tuner.options.settings import DEFAULT_TARGET, PathLike, ProgramOptions, SearchOptions, as_tuple
from tuner.records import Explanation, Explanations
from tuner.search.variants import codegen_flags
from tuner.session import workload_of
from tuner.targets import resolve_target, target_flags, unsupported_here
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import ExtractedTask, prepare_tasks


def explain(
    program: PathLike,
    *,
    only: Iterable[str] = (),
    inputs: Iterable[str] = (),
    calls: Iterable[str] = (),
    parameters: Iterable[str] = (),
    external_weights: bool = False,
    fixed_cache: bool = False,
    function: str | None = None,
    target: str = DEFAULT_TARGET,
    targets_file: PathLike | None = None,
    threads: int | None = None,
    compile_flags: Iterable[str] = (),
    strict_fp: bool = False,
    rewrite: bool | None = None,
    db: PathLike | None = None,
) -> Explanations:
    """Shows how a program is rewritten, and each dispatch's graph, loop nest and schedule.

    After a job with the same arguments, these are the dispatches and the configs that it exported.
    Otherwise a dispatch has its best stored config, or its first guess.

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
        strict_fp,
        parameters=as_tuple(parameters),
        calls=as_tuple(calls),
        external_weights=external_weights,
        fixed_cache=fixed_cache,
    )
    machine, scope = (
        resolve_target(target, threads, source.flags, targets_file),
        SearchOptions(0, only=as_tuple(only)),
    )
    found, flags = Explanations(), target_flags(machine, source.flags)
    with translating_resource_errors(), LocalExecutor() as executor:
        loaded = load_program(source, flags, executor)
        with translating_errors(), _store(db) as store:
            verdict = store and store.verdict(workload_of(source, loaded, machine))
        if verdict and rewrite in (None, bool(version_in(verdict.variant))):
            variant, choices = verdict.variant, {x.subject.signature: x for x in verdict.choices}
        else:
            is_rewritten = bool(loaded.model) if rewrite is None else rewrite
            variant, choices = (flag_for(USUAL, machine),) * is_rewritten, {}
        if version_in(flags := (*flags, *variant)):
            recipe = verdict.rewrites if verdict and choices else USUAL
            options = Options(machine, strict_fp, verdict.picks if verdict else {})
            loaded, found.rewriting = explained(loaded, flags, recipe, options, executor, TIMEOUT)
        listing = list_dispatches(loaded, flags, executor)
        scope.require_matches([name for entry in listing.entries for name in entry.names])
        entries = [entry for entry in listing.entries if scope.selects(entry.names)]
        arguments = choose_arguments(listing)
        tasks = prepare_tasks(
            listing,
            arguments,
            machine,
            executor,
            strict_fp=strict_fp,
            entries=entries,
            is_outline=True,
        )
        with translating_errors(), _store(db) as store:
            own = codegen_flags((*source.flags, *variant))
            configs = [
                choices.get(x.entry.dispatch.signature) or _best(store, x, own) for x in tasks
            ]
        is_timed = any(each and each.cost for each in configs) and _has_peaks(machine)
        summaries = (summarize(each.task.problem) for each in tasks if each.task)
        peaks = peaks_of(machine, executor, summaries) if is_timed else None
    found += (_explain(task, config, peaks) for task, config in zip(tasks, configs, strict=True))
    return found


def _has_peaks(target: Target) -> bool:
    return target.measure == NATIVE and target.vector_bytes > 0 and not unsupported_here(target)


def _store(db: PathLike | None) -> contextlib.AbstractContextManager[Store | None]:
    try:
        return Store(db)
    except NoStoreError:
        return contextlib.nullcontext()


def _best(store: Store | None, extracted: ExtractedTask, flags: Sequence[str]) -> Answer | None:
    task = extracted.task
    return best(store, Subject.of(task.problem, flags, task.samples)) if store and task else None


def _explain(
    extracted: ExtractedTask, answer: Answer | Choice | None, peaks: Peaks | None
) -> Explanation:
    entry, graph = extracted.entry, format_graph(extracted.entry.dispatch)
    if extracted.task is None:
        description, schedule = (
            describe_unsized(entry.dispatch),
            f"IREE's own choice: {extracted.reason}",
        )
        return Explanation(
            entry.name, description, graph, "", DEFAULT, schedule, layers=entry.layers
        )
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
        entry.layers,
    )


def _nest(problem: Problem) -> str:
    try:
        return "\n".join(map(format_nest, nests_of(problem)))
    except RefusedError as error:
        return f"none: {error}"


def _least_seconds(summary: Summary, peaks: Peaks, target: Target) -> float:
    return roof_of([(1, summary)], summary.bytes_moved, peaks, target.threads).seconds
