"""Kills a job at random moments, and checks its store, its export and what it leaves behind."""

import contextlib
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from benchmarks.figures import Columns, table
from benchmarks.journal import Journal
from benchmarks.suite import Suite, launch, parser_for
from benchmarks.tuning import NO_DATA_TILING
from dispatch_ir.families.summary import Family, Summary
from results.export import read_exports
from results.store import Store
from tuner.errors import TunerError
from tuner.frontend.plain_ops import plain_program

_PROGRAM, _DB, _OUT = "matmul.mlir", "tuning.db", "tuned"
_MATMUL = Summary(Family.MATMUL, (96, 96, 160), ("f32",))
_CLEAN_UP_SECONDS = 30
_JOB = f"""
import sys, tuner
tuner.tune(
    "{_PROGRAM}", threads=1, budget=sys.argv[1], trials=int(sys.argv[2]), db="{_DB}", out="{_OUT}",
    compile_flags=["{NO_DATA_TILING}"],
    progress=lambda now: print(now.trials, now.stage, flush=True),
)
"""


@dataclass(frozen=True)
class Ending:
    """A run that lost nothing.

    Attributes:
        stage: The last that it announced.
        finished: The trials that it had announced, and ``stored`` those that the store gained.
    """

    seconds: float
    stage: str
    finished: int
    stored: int


@dataclass(frozen=True)
class Victim:
    """A job that is run again and again in one folder."""

    folder: Path
    budget: float
    trials: int

    def run(self, kill_after: float | None = None) -> Ending:
        """Runs the job, to its end by default. Raises ``TunerError`` if anything is amiss then."""
        (scratch := self.folder / "tmp").mkdir(parents=True, exist_ok=True)
        (self.folder / _PROGRAM).write_text(plain_program(_MATMUL))
        before, had_export = self._stored(), (self.folder / _OUT / "host").exists()
        start = time.monotonic()
        with self._start(scratch) as job:
            children = _kill_after(job, kill_after)
            seconds, said = time.monotonic() - start, job.communicate()[0].splitlines()
        if job.returncode > 0:
            raise TunerError(f"the job exited with {job.returncode}")
        _require_gone(children, scratch)
        count, _, stage = (said or ["0 starting"])[-1].partition(" ")
        after = self._stored()
        if not before <= after or len(after - before) < int(count):
            raise TunerError(f"the store has {len(after)} trials, not {len(before)} and {count}")
        if had_export or not job.returncode:
            self._require_whole_export()
        return Ending(seconds, stage if job.returncode else "done", int(count), len(after - before))

    def _start(self, scratch: Path) -> subprocess.Popen[str]:
        checkout = str(Path(__file__).resolve().parents[1])
        return subprocess.Popen(
            [sys.executable, "-c", _JOB, str(self.budget), str(self.trials)],
            cwd=self.folder,
            env={**os.environ, "TMPDIR": str(scratch), "PYTHONPATH": checkout},
            stdout=subprocess.PIPE,
            text=True,
        )

    def _stored(self) -> set[str]:
        """Opening a store for writing checks its pages."""
        with Store(self.folder / _DB, create=True) as store:
            subjects = (each for job in store.jobs() for each in store.subjects(job))
            return {trial.config.key for each in subjects for trial in store.trials(each)}

    def _require_whole_export(self) -> None:
        (export,) = read_exports(self.folder / _OUT)
        tuned = (each for each in export.verdict.choices if each.config.knobs)
        if tuple(export.read_flags()) != export.verdict.flags or any(
            each.config.key not in export.spec for each in tuned
        ):
            raise TunerError("the files of the export do not belong together")


def _kill_after(job: subprocess.Popen[str], seconds: float | None) -> list[psutil.Process]:
    """Gives the job's descendants. It is frozen first, so that it starts no more of them."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        job.wait(seconds)
        return []
    driver = psutil.Process(job.pid)
    try:
        driver.suspend()
        return driver.children(recursive=True)
    finally:
        job.kill()


def _require_gone(children: list[psutil.Process], scratch: Path) -> None:
    deadline = time.monotonic() + _CLEAN_UP_SECONDS
    while left := [*filter(is_alive, children), *scratch.iterdir()]:
        if time.monotonic() > deadline:
            raise TunerError(f"the job left {', '.join(map(str, left))}")
        time.sleep(0.02)


def is_alive(process: psutil.Process) -> bool:
    """An orphan stays a zombie in a container whose first process reaps none."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _measure(victim: Victim, span: float, name: str, _folder: Path) -> Ending:
    """Tries again if the job ends before its kill."""
    moments = random.Random(name)
    while (ending := victim.run(moments.uniform(0, span))).stage == "done":
        pass
    return ending


def _report(results: Mapping[str, Ending]) -> str:
    columns: Columns[Ending] = {
        "Killed after": lambda row: f"{row.seconds:.1f} s",
        "While": lambda row: row.stage,
        "Trials finished": lambda row: str(row.finished),
        "Trials stored": lambda row: str(row.stored),
    }
    summary = f"{len(results)} kills left every trial, a whole export, and nothing else."
    return f"{table(columns, results)}\n\n{summary}"


def main() -> int:
    """Runs the command."""
    parser = parser_for("kills", __doc__)
    parser.add_argument("--kills", type=int, default=20, help="default: %(default)s")
    options = parser.parse_args()
    suite = Suite.of(options)
    shutil.rmtree(suite.work / "job", ignore_errors=True)
    victim = Victim(suite.work / "job", suite.budget, trials=6)
    measure = partial(_measure, victim, victim.run().seconds)
    names = [f"kill{number + 1}" for number in range(options.kills)]
    return suite.run(Journal[Ending], names, measure, _report)


if __name__ == "__main__":
    launch(main)
