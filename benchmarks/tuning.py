"""Uses the tuner as a user does: runs ``tuner tune``, then the command that it prints."""

import contextlib
import json
import os
import resource
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import iree.compiler
import psutil

from benchmarks.catalog import Kernel
from executors.base import Build
from executors.outcome import Status
from tuner.errors import TunerError
from tuner.options.settings import DEFAULT_BUDGET, parse_duration

COMPILE_TIMEOUT = 240.0
"""Seconds for a whole program. IREE's default takes over a minute for one of the examples."""
EXPORT_BUDGET = parse_duration(DEFAULT_BUDGET, "--budget")
NO_DATA_TILING = "--iree-opt-data-tiling=false"
_WATCH_SECONDS = 0.1


@dataclass(frozen=True)
class Tuning:
    """What a run of ``tuner tune`` said, and the wall time of its process.

    Attributes:
        speedup: Over IREE's default build.
        trials: By outcome.
        peak_bytes: The resident memory of the driver alone.
    """

    seconds: float
    speedup: float | None
    trials: Mapping[str, int]
    default_wrong: bool
    command: str
    peak_bytes: int | None = None

    @property
    def trial_count(self) -> int:
        return sum(self.trials.values())

    @property
    def viable_trials(self) -> int:
        """How many compiled and ran right. A duplicate is the same binary as an earlier trial."""
        return sum(self.trials.get(status, 0) for status in (Status.OK, Status.DUPLICATE))


def tune(kernel: Kernel, budget: float, threads: int, folder: Path, *options: str) -> Tuning:
    """Tunes in an empty folder, which gets the database, the export, the result and the log."""
    return _run("tune", kernel, budget, threads, folder, *options)


def export(kernel: Kernel, budget: float, threads: int, folder: Path, *options: str) -> Tuning:
    """Exports from the ``tuning.db`` in a folder."""
    return _run("export", kernel, budget, threads, folder, *options)


def _run(
    verb: str, kernel: Kernel, budget: float, threads: int, folder: Path, *options: str
) -> Tuning:
    command = [sys.executable, "-m", "tuner", verb, str(kernel.path)]
    command += [*kernel.input_options(folder), f"--budget={budget}s", f"--threads={threads}"]
    command += [f"--db={folder / 'tuning.db'}", f"--out={folder / 'export'}", "--json"]
    log, answer, limit = folder / f"{verb}.log", folder / f"{verb}.json", 2 * budget + 60
    start = time.monotonic()
    with log.open("w") as stderr, answer.open("w") as stdout:
        process = psutil.Popen([*command, *options], stdout=stdout, stderr=stderr)
    peak_bytes = _watch(process, start + limit)
    if process.returncode is None:
        process.kill()
        process.wait()
        raise TunerError(f"tuner {verb} was stopped after {limit:.0f} s: see {log}")
    if process.returncode:
        last_line = log.read_text().strip().rpartition("\n")[2]
        raise TunerError(f"tuner {verb} exited with {process.returncode}: {last_line}")
    (result,) = json.loads(answer.read_text())["targets"].values()
    said = result["speedup"], result["trials"], result["default_wrong"], result["command"]
    return Tuning(time.monotonic() - start, *said, peak_bytes)


def _watch(process: psutil.Popen, deadline: float) -> int:
    """Waits for a process, and gives the most memory of its own that it was seen with."""
    peak = 0
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(_WATCH_SECONDS)
    return peak


def build_export(tuning: Tuning, folder: Path, *flags: str) -> Build:
    """Runs the printed command with the wheel's ``iree-compile``, without its Python launcher."""
    command = [*shlex.split(tuning.command), *flags]
    tools = Path(iree.compiler.__path__[0]) / "_mlir_libs"
    environment = os.environ | {"PATH": os.pathsep.join([str(tools), *os.get_exec_path()])}
    before = _cpu_seconds_of_children()
    run = subprocess.run(
        command,
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=COMPILE_TIMEOUT,
    )
    if run.returncode:
        first_line = run.stderr.strip().partition("\n")[0]
        raise TunerError(f"the export does not compile: {first_line}")
    module = (folder / command[command.index("-o") + 1]).read_bytes()
    return Build(Status.OK, data=module, seconds=_cpu_seconds_of_children() - before)


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
