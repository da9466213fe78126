"""``tune`` and ``export``."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from dispatch_ir.target import Target
from results.errors import NoStoreError
from results.export import check_writable
from results.store import Store
from results.store.location import Location
from tuner.errors import InputError, TunerError, translating_errors, translating_resource_errors
from tuner.generators import is_generator, read_generator
from tuner.job.custom import run_custom
from tuner.job.rounds import export_target, tune_target
from tuner.job.start import open_session
from tuner.kernel import CustomKernel
from tuner.options.budget import Budget
from tuner.options.settings import (
    DEFAULT_BUDGET,
    DEFAULT_COMPILE_TIMEOUT,
    DEFAULT_OUT,
    DEFAULT_SAMPLER,
    DEFAULT_TARGET,
    Duration,
    PathLike,
    ProgramOptions,
    SamplerChoice,
    SearchOptions,
    as_tuple,
    compile_limit,
    parse_duration,
)
from tuner.records import Interrupted, Progress, TargetResult, TuneResult, Watcher
from tuner.selection.conformance import RepairNeededError
from tuner.targets import resolve_target

_Runner = Callable[[Target, Budget, Watcher], tuple[TargetResult, bool]]
"""Runs one target's job. It also tells whether the user has pressed Ctrl-C."""


def tune(
    program: PathLike | CustomKernel,
    *,
    inputs: Iterable[str] = (),
    calls: Iterable[str] = (),
    parameters: Iterable[str] = (),
    external_weights: bool = False,
    fixed_cache: bool = False,
    function: str | None = None,
    targets: Iterable[str] = (DEFAULT_TARGET,),
    targets_file: PathLike | None = None,
    threads: int | None = None,
    budget: Duration | Budget = DEFAULT_BUDGET,
    trials: int | None = None,
    compile_timeout: Duration = DEFAULT_COMPILE_TIMEOUT,
    compile_budget: Duration | None = None,
    compile_flags: Iterable[str] = (),
    only: Iterable[str] = (),
    strict_fp: bool = False,
    rewrite: bool | None = None,
    ray: str | None = None,
    cores: int | None = None,
    sampler: SamplerChoice = DEFAULT_SAMPLER,
    seed: int = 0,
    db: PathLike | None = None,
    out: PathLike = DEFAULT_OUT,
    progress: Watcher | None = None,
) -> TuneResult:
    """Searches how to lower each dispatch of a program, and exports the fastest right build.

    The arguments are the flags of ``tuner tune``. ``progress`` is called several times a second.
    ``program`` may also be a ``CustomKernel``.
    ``sampler`` may also be any Optuna sampler, of which each study gets a copy.

    Raises:
        InputError: If the program or an argument is at fault.
        TunerError: If no build works.
        Interrupted: After Ctrl-C, with the export that was made of the best so far.

    Example:
        >>> result = tuner.tune("matmul.mlir", threads=1, budget="1m")
        >>> print(result.targets["host"].command)
    """
    flags = as_tuple(compile_flags)
    source = ProgramOptions(
        _path_of(program),
        function,
        as_tuple(inputs),
        flags,
        strict_fp,
        seed,
        parameters=as_tuple(parameters),
        calls=as_tuple(calls),
        external_weights=external_weights,
        fixed_cache=fixed_cache,
    )
    scope = SearchOptions(
        parse_duration(compile_timeout, "--compile-timeout"),
        trials,
        as_tuple(only),
        ray=ray,
        cores=cores,
        sampler=sampler,
        compile_budget=compile_limit(compile_budget),
        rewrite=rewrite,
    )
    resolve = partial(resolve_target, threads=threads, flags=source.flags, file=targets_file)
    run = _runner(program, source, scope, db, Path(out), searches=True)
    return _run(run, source, scope, targets, resolve, budget, db, Path(out), progress)


def export(
    program: PathLike | CustomKernel,
    *,
    inputs: Iterable[str] = (),
    calls: Iterable[str] = (),
    parameters: Iterable[str] = (),
    external_weights: bool = False,
    fixed_cache: bool = False,
    function: str | None = None,
    targets: Iterable[str] = (DEFAULT_TARGET,),
    targets_file: PathLike | None = None,
    threads: int | None = None,
    budget: Duration | Budget = DEFAULT_BUDGET,
    compile_timeout: Duration = DEFAULT_COMPILE_TIMEOUT,
    compile_budget: Duration | None = None,
    compile_flags: Iterable[str] = (),
    strict_fp: bool = False,
    rewrite: bool | None = None,
    db: PathLike | None = None,
    out: PathLike = DEFAULT_OUT,
    progress: Watcher | None = None,
) -> TuneResult:
    """Exports a program without a search, from stored trials where there are any.

    Any other dispatch gets checked first guesses, and the winners of the most similar tuned ones.

    Raises:
        InputError: If the program or an argument is at fault.
        TunerError: If no build works.
    """
    source = ProgramOptions(
        _path_of(program),
        function,
        as_tuple(inputs),
        as_tuple(compile_flags),
        strict_fp,
        parameters=as_tuple(parameters),
        calls=as_tuple(calls),
        external_weights=external_weights,
        fixed_cache=fixed_cache,
    )
    scope = SearchOptions(
        parse_duration(compile_timeout, "--compile-timeout"),
        compile_budget=compile_limit(compile_budget),
        rewrite=rewrite,
    )
    resolve = partial(resolve_target, threads=threads, flags=source.flags, file=targets_file)
    run = _runner(program, source, scope, db, Path(out), searches=False)
    return _run(run, source, scope, targets, resolve, budget, db, Path(out), progress)


def _path_of(program: PathLike | CustomKernel) -> Path:
    return Path() if isinstance(program, CustomKernel) else Path(program)


def _runner(
    program: PathLike | CustomKernel,
    source: ProgramOptions,
    scope: SearchOptions,
    db: PathLike | None,
    out: Path,
    *,
    searches: bool,
) -> _Runner:
    """Chooses the compiler."""

    def with_iree(target: Target, budget: Budget, watcher: Watcher) -> tuple[TargetResult, bool]:
        nonlocal source
        while True:
            try:
                with open_session(source, scope, target, budget, db, watcher) as session:
                    stages = tune_target if searches else export_target
                    return stages(session, out), session.interrupted
            except RepairNeededError as need:
                source = replace(source, repairs=(*source.repairs, need.op))

    def with_another(target: Target, budget: Budget, watcher: Watcher) -> tuple[TargetResult, bool]:
        if target.is_board or target.is_vmvx:
            raise InputError(f"target {target.name} runs only IREE's modules: choose another")
        watcher(Progress(target.name, "reading the program", budget.left))
        kernel = (
            program
            if isinstance(program, CustomKernel)
            else read_generator(source, target, budget.left)
        )
        return run_custom(
            kernel, source, scope, target, budget, db, out, watcher, searches=searches
        )

    if not isinstance(program, CustomKernel) and not is_generator(source.path):
        return with_iree
    source.refuse_those_of_iree(scope, takes_inputs=not isinstance(program, CustomKernel))
    return with_another


def _require_apart(db: PathLike | None, out: Path) -> None:
    store = Location.parse(db).place
    if isinstance(store, Path) and out.absolute().is_relative_to(store.absolute()):
        raise InputError(f"--out {out} needs a folder where the store's file goes: choose another")


@translating_resource_errors()
def _run(
    run: _Runner,
    source: ProgramOptions,
    scope: SearchOptions,
    names: Iterable[str],
    resolve: Callable[[str], Target],
    budget: Duration | Budget,
    db: PathLike | None,
    out: Path,
    progress: Watcher | None,
) -> TuneResult:
    """Runs a job for each target in turn, each with an equal share of the time that is left."""
    if not isinstance(budget, Budget):
        budget = Budget(parse_duration(budget, "--budget"))
    names = dict.fromkeys(as_tuple(names) or [DEFAULT_TARGET])
    targets = [resolve(name) for name in names]
    if scope.cores and (
        short := [
            t for t in targets if t.threads > scope.cores and not t.is_counted and not t.is_board
        ]
    ):
        raise InputError(
            f"--cores {scope.cores} cannot time {short[0].threads} threads: lower --threads"
        )
    if source.external_weights and any(target.is_board for target in targets):
        raise InputError("archives are not copied to boards: leave --external-weights out")
    with translating_errors(), contextlib.suppress(NoStoreError):
        check_writable(out, names)
        _require_apart(db, out)
        Store(db).close()
    results = {}
    for position, target in enumerate(targets):
        share, watcher = budget.part(len(targets) - position), progress or (lambda _: None)
        with translating_errors(TunerError):
            results[target.name], is_interrupted = run(target, share, watcher)
        if is_interrupted:
            raise Interrupted(TuneResult(results, budget.spent, interrupted=True))
    return TuneResult(results, budget.spent)
