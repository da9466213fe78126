"""The commands. Each calls its namesake in the Python API, and shows the result."""

import contextlib
import inspect
import json
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import typer

import tuner
from tuner.cli import flags, views
from tuner.cli.querying import query
from tuner.errors import InputError
from tuner.options.budget import Budget
from tuner.options.settings import (
    DEFAULT_BUDGET,
    DEFAULT_COMPILE_TIMEOUT,
    DEFAULT_OUT,
    DEFAULT_REPORT,
    DEFAULT_SAMPLER,
    DEFAULT_TARGET,
    parse_duration,
)
from tuner.options.signatures import takes
from tuner.records import Interrupted, TuneResult, Watcher

_INTERRUPTED = 130

app = typer.Typer(
    help="Finds faster lowerings for IREE's CPU backend, and exports them for iree-compile.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _options(version: flags.Version = False) -> None:
    """Takes the options that come before a command."""


@dataclass(kw_only=True)
class _JobFlags:
    """Those that ``tune`` and ``export`` share. Each is its namesake's keyword in the API."""

    context: typer.Context
    program: flags.Program
    inputs: flags.Inputs = None
    calls: flags.Calls = None
    parameters: flags.Parameters = None
    external_weights: flags.ExternalWeights = False
    fixed_cache: flags.FixedCache = False
    function: flags.Function = None
    targets: flags.Targets = None
    targets_file: flags.TargetsFile = None
    threads: flags.ThreadCounts = None
    budget: flags.Budget = DEFAULT_BUDGET
    compile_timeout: flags.CompileTimeout = DEFAULT_COMPILE_TIMEOUT
    compile_budget: flags.CompileBudget = None
    compile_flags: flags.CompileFlags = None
    strict_fp: flags.StrictFp = False
    data: flags.Data = None
    max_error: flags.MaxError = None
    rewrite: flags.Rewrite = None
    db: flags.Db = None
    out: flags.Out = Path(DEFAULT_OUT)
    lists_all: flags.AllDispatches = False
    as_json: flags.Json = False

    def keywords(self) -> dict[str, Any]:
        """The clock starts so that Python's own start-up counts."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        del given["context"], given["lists_all"], given["as_json"]
        start = time.monotonic() - time.process_time()
        return given | {"budget": Budget(parse_duration(self.budget, "--budget"), start)}


@dataclass(kw_only=True)
class _TuneFlags(_JobFlags):
    trials: flags.Trials = None
    only: flags.Only = None
    ray: flags.Ray = None
    cores: flags.Cores = None
    sampler: flags.Sampler = DEFAULT_SAMPLER
    seed: flags.Seed = 0


@dataclass(kw_only=True)
class _ExportFlags(_JobFlags):
    program: flags.ProgramOrJobs


@app.command()
@takes(_TuneFlags)
def tune(given: _TuneFlags) -> None:
    """Search how to lower each dispatch, and export the fastest right build."""
    _run_job(tuner.tune, given)


@app.command()
def run(
    job_file: flags.JobFile,
    jobs: flags.Jobs = None,
    again: flags.Again = False,
    dry_run: flags.DryRun = False,
    ray: flags.Ray = None,
    db: flags.Db = None,
    out: flags.JobsOut = None,
    as_json: flags.Json = False,
) -> None:
    """Tune the programs of a job file, from where the last run stopped."""
    if not dry_run:
        _run_file(
            partial(tuner.run, job_file, jobs=jobs or (), again=again, ray=ray, db=db, out=out),
            as_json,
        )
    steps = tuner.plan(job_file, jobs=jobs or (), again=again, db=db, out=out)
    _show(as_json, {"steps": list(map(asdict, steps))}, partial(views.show_steps, steps))
    raise typer.Exit(int(any(step.error for step in steps)))


@app.command()
@takes(_ExportFlags)
def export(given: _ExportFlags) -> None:
    """Export a program, or those of a job file, from stored trials and first guesses."""
    if _is_job_file(given.program):
        places = _given_beside_job_file(given.context, "db", "out")
        _run_file(partial(tuner.run, given.program, search=False, **places), given.as_json)
    _run_job(tuner.export, given)


@app.command()
def verify(
    context: typer.Context,
    program: flags.ProgramOrJobs,
    folder: flags.Folder = None,
    function: flags.Function = None,
    compile_flags: flags.OwnCompileFlags = None,
    as_json: flags.Json = False,
) -> None:
    """Tell for each dispatch whether an export still applies. Exits with 1 if it does not."""
    if _is_job_file(program):
        from tuner.api.running import verify_jobs

        _given_beside_job_file(context, "folder", "compile_flags")
        verification = verify_jobs(program, folder, compile_flags or ())
    else:
        verification = tuner.verify(
            program, folder or DEFAULT_OUT, function=function, compile_flags=compile_flags or ()
        )
    _show(as_json, verification.as_json(), partial(views.show_verification, verification))
    raise typer.Exit(0 if verification.ok else 1)


app.command()(query)


@app.command()
def dispatches(
    program: flags.Program,
    inputs: flags.Inputs = None,
    parameters: flags.Parameters = None,
    function: flags.Function = None,
    target: flags.Target = DEFAULT_TARGET,
    targets_file: flags.TargetsFile = None,
    threads: flags.Threads = None,
    compile_flags: flags.CompileFlags = None,
    as_json: flags.Json = False,
) -> None:
    """List a program's distinct dispatches."""
    found = tuner.dispatches(
        program,
        inputs=inputs or (),
        parameters=parameters or (),
        function=function,
        target=target,
        threads=threads,
        targets_file=targets_file,
        compile_flags=compile_flags or (),
    )
    document = {"dispatches": [asdict(each) for each in found]}
    _show(as_json, document, partial(views.show_dispatches, found))


@dataclass(kw_only=True)
class _ExplainFlags(_JobFlags):
    only: flags.Only = None


@app.command()
@takes(_ExplainFlags)
def explain(given: _ExplainFlags) -> None:
    """Show the rewrites of the graph, and each dispatch's graph, loop nest and schedule.

    It takes the arguments of `tuner export`, and shows what that shipped for the first target.
    """
    known = inspect.signature(tuner.explain).parameters
    keywords = {name: value for name, value in given.keywords().items() if name in known}
    keywords["target"] = (given.targets or [DEFAULT_TARGET])[0]
    keywords["threads"] = given.threads[0] if given.threads else None
    found = tuner.explain(**keywords)
    if given.max_error is not None:
        views.warn(
            keywords["target"], "this is the exact program: configs.json has each layer's precision"
        )
    rewriting = found.rewriting and asdict(found.rewriting)
    document = {"dispatches": list(map(asdict, found)), "rewriting": rewriting}
    _show(
        given.as_json, document, partial(views.show_explanations, found, with_graphs=not given.only)
    )


@app.command()
def targets(targets_file: flags.TargetsFile = None, as_json: flags.Json = False) -> None:
    """List the targets that --target takes."""
    from tuner.targets import list_targets

    found = list_targets(targets_file)
    document = {"targets": {each.name: asdict(each) for each in found}}
    _show(as_json, document, partial(views.show_targets, found))


@app.command()
def report(
    out: flags.Page = Path(DEFAULT_REPORT),
    exports: flags.Exports = None,
    db: flags.Db = None,
    as_json: flags.Json = False,
) -> None:
    """Write an HTML page about every job in the store."""
    page = tuner.report(out, exports=exports or (), db=db)
    _show(as_json, {"report": str(page)}, partial(print, f"wrote {page}"))


@app.command()
def merge(sources: flags.Sources, db: flags.Db = None, as_json: flags.Json = False) -> None:
    """Copy other stores into the store."""
    count = tuner.merge(sources, db=db)
    _show(as_json, {"new_trials": count}, partial(print, f"new trials: {count}"))


@app.command()
def trials(out: flags.Table, db: flags.Db = None, as_json: flags.Json = False) -> None:
    """Write the stored trials as CSV or Parquet."""
    count = len(tuner.trials(out, db=db))
    _show(as_json, {"trials": count}, partial(print, f"wrote {count} trials to {out}"))


def _progress() -> AbstractContextManager[Watcher]:
    from tuner.cli.progress import show_progress  # It loads Rich, which a query does without.

    return show_progress()


def _is_job_file(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _given_beside_job_file(context: typer.Context, *allowed: str) -> dict[str, Any]:
    """Gives the options that were typed, and refuses those that the file decides."""
    given = {}
    for option in context.command.params:
        name = option.name or ""
        source = context.get_parameter_source(name)
        if source and source.name == "COMMANDLINE" and name not in ("program", "as_json"):
            if name not in allowed:
                raise InputError(
                    f"{option.opts[0]} does not go with a job file: set it in the file"
                )
            given[name] = context.params[name]
    return given


def _run_file(run: Callable[..., "tuner.RunResult"], as_json: bool) -> NoReturn:
    stdout = sys.stdout

    def show(step: "tuner.Step") -> None:
        with contextlib.redirect_stdout(sys.stderr if as_json else stdout):
            views.show_steps([step])

    with _progress() as watcher:
        result = run(progress=watcher, on_step=show)
    _show(as_json, result.as_json(), lambda: None)
    raise typer.Exit(_INTERRUPTED if result.interrupted else 0 if result.ok else 1)


def _run_job(job: Callable[..., TuneResult], given: _JobFlags) -> None:
    try:
        with _progress() as watcher:
            result = job(**given.keywords(), progress=watcher)
    except Interrupted as interruption:
        result = interruption.result
    _show(given.as_json, result.as_json(), partial(views.show_result, result, given.lists_all))
    views.show_warnings(result)
    raise typer.Exit(_INTERRUPTED if result.interrupted else 0)


def _show(as_json: bool, document: object, show: Callable[[], None]) -> None:
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        show()
