"""``tune`` and ``export``."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path

from dispatch_ir.target import NATIVE, Target
from results.errors import NoStoreError
from results.export import check_writable
from results.store import Store
from results.store.location import Location
from tuner.errors import InputError, TunerError, translating_errors, translating_resource_errors
from tuner.frontend.accuracy import Accuracy, calls_for
from tuner.generators import read_generator
from tuner.job.custom import run_custom
from tuner.job.rounds import run_rounds
from tuner.job.start import open_means, open_session
from tuner.kernel import CustomKernel
from tuner.options.accuracy import (
    AccuracyOptions,
    Metric,
    Samples,
    accuracy_options,
    refuse_beside_max_error,
)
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
    is_generator,
    parse_duration,
)
from tuner.options.signatures import takes
from tuner.records import Interrupted, Progress, TargetResult, TuneResult, Watcher
from tuner.targets import resolve_target


@dataclass
class ExportRequest:
    """The arguments of ``export``."""

    program: PathLike | CustomKernel
    _: KW_ONLY
    inputs: Iterable[str] = ()
    calls: Iterable[str] = ()
    parameters: Iterable[str] = ()
    external_weights: bool = False
    fixed_cache: bool = False
    function: str | None = None
    targets: Iterable[str] = (DEFAULT_TARGET,)
    targets_file: PathLike | None = None
    threads: int | Iterable[int] | None = None
    budget: Duration | Budget = DEFAULT_BUDGET
    compile_timeout: Duration = DEFAULT_COMPILE_TIMEOUT
    compile_budget: Duration | None = None
    compile_flags: Iterable[str] = ()
    strict_fp: bool = False
    data: Samples | None = None
    max_error: float | str | None = None
    metric: Metric | None = None
    rewrite: bool | None = None
    db: PathLike | None = None
    out: PathLike = DEFAULT_OUT
    progress: Watcher | None = None


@dataclass(kw_only=True)
class TuneRequest(ExportRequest):
    """Those of ``tune``."""

    trials: int | None = None
    only: Iterable[str] = ()
    ray: str | None = None
    cores: int | None = None
    sampler: SamplerChoice = DEFAULT_SAMPLER
    seed: int = 0

    @cached_property
    def accuracy(self) -> AccuracyOptions | None:
        return accuracy_options(self.data, self.max_error, self.metric)

    @cached_property
    def source(self) -> ProgramOptions:
        inputs, calls = as_tuple(self.inputs), as_tuple(self.calls)
        if self.accuracy and not (inputs or calls):
            calls = calls_for(self.accuracy.files)
        return ProgramOptions(
            Path() if isinstance(self.program, CustomKernel) else Path(self.program),
            self.function,
            inputs,
            as_tuple(self.compile_flags),
            self.strict_fp,
            self.seed,
            parameters=as_tuple(self.parameters),
            calls=calls,
            external_weights=self.external_weights,
            fixed_cache=self.fixed_cache,
        )

    @cached_property
    def scope(self) -> SearchOptions:
        return SearchOptions(
            parse_duration(self.compile_timeout, "--compile-timeout"),
            self.trials,
            as_tuple(self.only),
            ray=self.ray,
            cores=self.cores,
            sampler=self.sampler,
            compile_budget=compile_limit(self.compile_budget),
            rewrite=self.rewrite,
        )

    @property
    def is_custom(self) -> bool:
        """Whether another compiler than IREE builds the program."""
        return isinstance(self.program, CustomKernel) or is_generator(self.source.path)


@takes(TuneRequest)
def tune(request: TuneRequest) -> TuneResult:
    """Searches how to lower each dispatch of a program, and exports the fastest right build.

    The arguments are the flags of ``tuner tune``. ``progress`` is called several times a second.
    ``program`` may also be a ``CustomKernel``.
    ``data`` may also be an iterable of dictionaries of arrays. ``metric`` takes the outputs of
    some samples and those of the model's own runtime, and gives what ``max_error`` bounds.
    ``sampler`` may also be any Optuna sampler, of which each study gets a copy.

    Raises:
        InputError: If the program or an argument is at fault.
        TunerError: If no build works.
        Interrupted: After Ctrl-C, with the export that was made of the best so far.

    Example:
        >>> result = tuner.tune("matmul.mlir", threads=1, budget="1m")
        >>> print(result.targets["host"].command)
    """
    return _run(request, searches=True)


@takes(ExportRequest)
def export(request: ExportRequest) -> TuneResult:
    """Exports a program without a search, from stored trials where there are any.

    Any other dispatch gets checked first guesses, and the winners of the most similar tuned ones.

    Raises:
        InputError: If the program or an argument is at fault.
        TunerError: If no build works.
    """
    return _run(TuneRequest(**vars(request)), searches=False)


@translating_resource_errors()
def _run(request: TuneRequest, *, searches: bool) -> TuneResult:
    """Runs a job for each target in turn, each with its share of the time."""
    budget, targets = request.budget, _targets(request)
    if not isinstance(budget, Budget):
        budget = Budget(parse_duration(budget, "--budget"))
    _require_possible(request, targets)
    results: dict[str, TargetResult] = {}
    for position, target in enumerate(targets):
        share, is_interrupted = budget.part(position, len(targets)), True
        try:
            with translating_errors(TunerError):
                results[target.name], is_interrupted = _job(request, target, share, searches)
        except KeyboardInterrupt:
            if not results:
                raise
        except TunerError as error:
            if not results:
                raise
            done = ", ".join(each.folder for each in results.values())
            raise type(error)(f"target {target.name}: {error} (exported already: {done})") from None
        if is_interrupted:
            raise Interrupted(TuneResult(results, budget.spent, interrupted=True))
    return TuneResult(results, budget.spent)


def _targets(request: TuneRequest) -> list[Target]:
    """Pairs each name with each thread count. Several counts show in the names: ``host-8t``."""
    given, flags = request.threads, request.source.flags
    counts = dict.fromkeys(given if isinstance(given, Iterable) else [given]) or {None: None}
    targets = (
        resolve_target(name, threads, flags, request.targets_file)
        for name in as_tuple(request.targets) or [DEFAULT_TARGET]
        for threads in counts
    )
    if len(counts) > 1:
        targets = (replace(each, name=f"{each.name}-{each.threads}t") for each in targets)
    return list(dict.fromkeys(targets))


def _job(
    request: TuneRequest, target: Target, budget: Budget, searches: bool
) -> tuple[TargetResult, bool]:
    """Runs one target's job. It also tells whether the user has pressed Ctrl-C."""
    source, kernel, out = request.source, request.program, Path(request.out)
    means = request.scope, target, budget, request.db, request.progress or (lambda _: None)
    if request.is_custom:
        if not isinstance(kernel, CustomKernel):
            means[-1](Progress(target.name, "reading the program", budget.left))
            kernel = read_generator(source, target, budget.left)
        with open_means(*means, packages=kernel.packages) as opened:
            return run_custom(kernel, source, opened, out, searches=searches)
    with open_session(source, *means) as session:
        if request.accuracy:
            session.accuracy = Accuracy(request.accuracy, session.program, session.executor)
        return run_rounds(session, out, searches=searches), session.interrupted


def _require_possible(request: TuneRequest, targets: Sequence[Target]) -> None:
    """Refuses what would fail only later, or for a later target."""
    source, scope, out = request.source, request.scope, Path(request.out)
    if request.accuracy:
        refuse_beside_max_error(source, scope, targets)
    if request.is_custom:
        source.refuse_those_of_iree(
            scope, takes_inputs=not isinstance(request.program, CustomKernel)
        )
    for target in targets:
        if request.is_custom and (target.is_board or target.is_vmvx):
            raise InputError(f"target {target.name} runs only IREE's modules: choose another")
        if scope.cores and target.threads > scope.cores and target.measure == NATIVE:
            raise InputError(
                f"--cores {scope.cores} cannot time {target.threads} threads: lower --threads"
            )
        if source.external_weights and target.is_board:
            raise InputError("archives are not copied to boards: leave --external-weights out")
    with translating_errors(), contextlib.suppress(NoStoreError):
        check_writable(out, [target.name for target in targets])
        store = Location.parse(request.db).place
        if isinstance(store, Path) and out.absolute().is_relative_to(store.absolute()):
            raise InputError(
                f"--out {out} needs a folder where the store's file goes: choose another"
            )
        Store(request.db).close()
