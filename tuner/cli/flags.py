"""The arguments and flags of the commands, each spelled and explained once."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tuner.options.settings import SAMPLERS


def _print_versions(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"lowering-tuner {version('lowering-tuner')}, IREE {version('iree-base-compiler')}")
        raise Exit


class Form(StrEnum):
    """How a query prints its answer."""

    TABLE = "table"
    JSON = "json"
    CONFIG = "config"
    SPEC = "spec"


Program = Annotated[
    Path,
    Argument(
        metavar="PROGRAM",
        help="MLIR text or bytecode, .onnx, .tflite, .pt2, or a Halide generator (.py).",
    ),
]
ProgramOrJobs = Annotated[
    Path,
    Argument(metavar="PROGRAM", help="MLIR, .onnx, .tflite, .pt2, .py, or a job file (.toml)."),
]
Folder = Annotated[
    Path | None, Argument(metavar="DIR", help="The folder that --out named.", show_default="tuned")
]
Op = Annotated[
    str,
    Argument(
        metavar="OP|PROGRAM", help="An op family, such as matmul, a pipeline's name, or a file."
    ),
]
Shape = Annotated[
    str | None, Argument(metavar="SHAPE", help="Its sizes, such as 384x128x512 (MxNxK).")
]
Element = Annotated[
    str | None, Argument(metavar="TYPE", help="The type of its inputs, such as i8.")
]
JobFile = Annotated[Path, Argument(metavar="FILE", help="A job file, in TOML.")]
Sources = Annotated[list[str], Argument(metavar="DB...", help="The stores to copy from.")]
Table = Annotated[Path, Argument(metavar="FILE", help="Ends in .csv or .parquet.")]

Inputs = Annotated[
    list[str] | None,
    Option(
        "--input",
        metavar="VALUE",
        help="One for each argument: 2x3xf32, 2x3xf32=1, 2x3xf32=@raw.bin or @x.npy. "
        "A static program needs none.",
    ),
]
Calls = Annotated[
    list[str] | None,
    Option(
        "--call",
        metavar="CALL",
        help="One of several calls to tune for: '[FUNCTION] [COUNT*]INPUT... [weight=NUMBER]'.",
    ),
]
ExternalWeights = Annotated[
    bool, Option("--external-weights", help="Leave the weights in archives beside the module.")
]
FixedCache = Annotated[
    bool, Option("--fixed-cache", help="Give a decoder a cache of one size, updated in place.")
]
Parameters = Annotated[
    list[str] | None,
    Option(
        "--parameters", metavar="[SCOPE=]FILE", help="An .irpa archive of the program's weights."
    ),
]
Function = Annotated[
    str | None, Option("--function", metavar="NAME", help="The function, if there are several.")
]
Target = Annotated[str, Option("--target", metavar="NAME", help="See `tuner targets`.")]
Targets = Annotated[
    list[str] | None,
    Option("--target", metavar="NAME", help="See `tuner targets`.", show_default="host"),
]
TargetsFile = Annotated[
    Path | None,
    Option("--targets", metavar="FILE", help="Your own targets.", show_default="$TUNER_TARGETS"),
]
Threads = Annotated[
    int | None,
    Option("--threads", metavar="N", help="Threads to run on.", show_default="physical cores"),
]
ThreadCounts = Annotated[
    list[int] | None,
    Option(
        "--threads",
        metavar="N",
        help="Threads to run on. Each count gets an export.",
        show_default="physical cores",
    ),
]
Budget = Annotated[
    str,
    Option("--budget", metavar="TIME", help="Wall clock for the command: 90s, 5m, 1h30m."),
]
Trials = Annotated[
    int | None,
    Option("--trials", metavar="N", help="The most trials in this run, for each target."),
]
CompileTimeout = Annotated[
    str, Option("--compile-timeout", metavar="TIME", help="The limit for compiling one dispatch.")
]
CompileBudget = Annotated[
    str | None,
    Option(
        "--compile-budget",
        metavar="TIME",
        help="The CPU time allowed to compile the exported program.",
    ),
]
DispatchCompileBudget = Annotated[
    str | None,
    Option("--compile-budget", metavar="TIME", help="The CPU time allowed to compile the op."),
]
CompileFlags = Annotated[
    list[str] | None,
    Option("--compile-flag", metavar="FLAG", help="An iree-compile flag for every build."),
]
OwnCompileFlags = Annotated[
    list[str] | None,
    Option("--compile-flag", metavar="FLAG", help="A flag that your compile line adds."),
]
Jobs = Annotated[list[str] | None, Option("--job", metavar="NAME", help="Run only this job.")]
Again = Annotated[bool, Option("--again", help="Also search the jobs that are finished.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the plan, and run nothing.")]
Only = Annotated[
    list[str] | None,
    Option("--only", metavar="PATTERN", help="Only dispatches with this in their name."),
]
StrictFp = Annotated[bool, Option("--strict-fp", help="Keep the order of float sums.")]
Data = Annotated[
    Path | None,
    Option("--data", metavar="DIR", help="Real inputs for --max-error: one .npz file for each."),
]
MaxError = Annotated[
    str | None,
    Option("--max-error", metavar="SHARE", help="Trade precision for speed, up to this: 0.02, 2%."),
]
Rewrite = Annotated[
    bool | None,
    Option(
        "--rewrite/--no-rewrite",
        help="Rewrite the graph between dispatches.",
        show_default="models only",
    ),
]
Ray = Annotated[
    str | None,
    Option("--ray", metavar="ADDRESS", help="A Ray cluster to work on: HOST:PORT, auto or local."),
]
Cores = Annotated[
    int | None,
    Option("--cores", metavar="N", help="Keep at most so many busy. A cluster may grow to them."),
]
Sampler = Annotated[
    str,
    Option("--sampler", metavar="NAME", help=f"What proposes configs: {', '.join(SAMPLERS)}."),
]
Seed = Annotated[int, Option("--seed", metavar="N", help="Seeds generated inputs and the search.")]
Db = Annotated[
    str | None,
    Option(
        "--db",
        metavar="PATH_OR_URL",
        help="The store of trials.",
        show_default="$TUNER_DB, then tuning.db",
    ),
]
Out = Annotated[Path, Option("--out", metavar="DIR", help="Gets a folder for each target.")]
JobsOut = Annotated[Path | None, Option("--out", metavar="DIR", help="Gets a folder for each job.")]
Page = Annotated[Path, Option("--out", metavar="FILE", help="The HTML file to write.")]
Exports = Annotated[
    list[Path] | None,
    Option(
        "--export",
        metavar="DIR",
        help="An export to take the winners' scripts from.",
        show_default="tuned, if it exists",
    ),
]
Format = Annotated[Form, Option("--format", help="What to print. --json is --format json.")]
Version = Annotated[
    bool, Option("--version", callback=_print_versions, help="Print the versions, and exit.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
AllDispatches = Annotated[
    bool, Option("--all-dispatches", help="List all, and not only the ten hottest.")
]
