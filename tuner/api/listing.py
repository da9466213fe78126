"""``dispatches``."""

from collections.abc import Iterable
from pathlib import Path

from dispatch_ir.families.classify import describe_unsized, summarize
from executors.local import LocalExecutor
from search_spaces.registry import spaces_for
from tuner.errors import InputError, translating_resource_errors
from tuner.frontend.listing import Entry, list_dispatches
from tuner.frontend.program import load_program
from tuner.options.calls import CallOptions
from tuner.options.settings import DEFAULT_TARGET, PathLike, ProgramOptions, as_tuple
from tuner.records import DispatchInfo
from tuner.targets import resolve_target, target_flags
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import ExtractedTask, prepare_tasks


def dispatches(
    program: PathLike,
    *,
    inputs: Iterable[str] = (),
    parameters: Iterable[str] = (),
    function: str | None = None,
    target: str = DEFAULT_TARGET,
    targets_file: PathLike | None = None,
    threads: int | None = None,
    compile_flags: Iterable[str] = (),
) -> list[DispatchInfo]:
    """Lists a program's distinct dispatches, in the order of their first call.

    A dynamic program needs no ``inputs``, but then its sizes, calls and strategies are unknown.
    """
    source = ProgramOptions(
        Path(program),
        function,
        as_tuple(inputs),
        as_tuple(compile_flags),
        parameters=as_tuple(parameters),
    )
    machine = resolve_target(target, threads, source.flags, targets_file)
    flags = target_flags(machine, source.flags)
    with translating_resource_errors(), LocalExecutor() as executor:
        try:
            loaded = load_program(source, flags, executor)
        except InputError:
            if source.inputs:
                raise
            loaded = load_program(source, flags, executor, calls=[CallOptions(function, None)])
            entries = list_dispatches(loaded, flags, executor).entries
            return [_unsized(each, None, each.dispatch.unreadable or "") for each in entries]
        listing = list_dispatches(loaded, flags, executor)
        isolated = prepare_tasks(listing, choose_arguments(listing), machine, executor)
    return [_info(each) for each in isolated]


def _info(isolated: ExtractedTask) -> DispatchInfo:
    entry = isolated.entry
    if isolated.task is None:
        return _unsized(entry, isolated.calls, isolated.reason)
    problem = isolated.task.problem
    strategies = tuple(space.strategy for space in spaces_for(problem))
    note = "" if strategies else "no search space covers it"
    signature, description = entry.dispatch.signature, summarize(problem).description
    return DispatchInfo(
        entry.name, entry.names, signature, description, isolated.calls, strategies, note
    )


def _unsized(entry: Entry, calls: int | None, note: str) -> DispatchInfo:
    signature, description = entry.dispatch.signature, describe_unsized(entry.dispatch)
    return DispatchInfo(entry.name, entry.names, signature, description, calls, (), note)
