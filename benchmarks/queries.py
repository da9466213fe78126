"""Times queries on a large store, from Python and as a command, and lists its heavy imports."""

import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import tuner
from benchmarks.figures import Columns, table
from benchmarks.filling import drawn_ops, fill
from benchmarks.journal import Journal
from benchmarks.suite import Suite, launch, parser_for, progress
from dispatch_ir.families.summary import Summary
from results.records import installed_iree
from results.units import format_seconds
from tuner.errors import InputError, TunerError

_HEAVY = ("iree.compiler", "iree.runtime", "numpy", "optuna", "pandas", "ray")

_CASES = ("python-exact", "python-nearest", "command-exact", "command-nearest")
_PYTHON_CALLS = 100
_COMMAND_CALLS = 10


@dataclass(frozen=True)
class QueryResult:
    """The seconds of one kind of query, each for another shape, after one to warm up.

    Attributes:
        heavy: The heavy modules that the command imports. None for a query from Python.
    """

    trials: int
    median: float
    slowest: float
    cpu: float
    heavy: tuple[str, ...] | None


_COLUMNS: Columns[QueryResult] = {
    "Stored trials": lambda r: f"{r.trials:,}",
    "Median": lambda r: format_seconds(r.median),
    "Slowest": lambda r: format_seconds(r.slowest),
    "Mean CPU time": lambda r: format_seconds(r.cpu),
    "Heavy imports": lambda r: "-" if r.heavy is None else ", ".join(r.heavy) or "none",
}


@dataclass(frozen=True)
class _Bench:
    suite: Suite
    subjects: int
    trials_each: int

    @cached_property
    def _ops(self) -> list[Summary]:
        """The stored ops, and then as many that are not."""
        return list(islice(drawn_ops(0), 2 * self.subjects))

    @cached_property
    def _store(self) -> Path:
        name = f"{self.subjects}x{self.trials_each}-{self.suite.target.cpu}-{installed_iree()}"
        path = self.suite.work / f"{name}.db"
        if not path.exists():
            progress(f"  filling {path}")
            draft = path.with_suffix(".partial")
            for leftover in draft.parent.glob(f"{draft.name}*"):
                leftover.unlink()
            fill(draft, self.suite.target, self._ops[: self.subjects], self.trials_each)
            draft.rename(path)
        return path

    def measure(self, name: str, _: Path) -> QueryResult:
        way, match = name.split("-")
        ops = self._ops[: self.subjects] if match == "exact" else self._ops[self.subjects :]
        words = [(op.family.value, "x".join(map(str, op.sizes)), op.element) for op in ops]
        trials = self.subjects * self.trials_each
        if way == "python":
            return QueryResult(trials, *_timed(self._call, words[:_PYTHON_CALLS], match), None)
        log = self._run(words[0], "-X", "importtime").stderr
        loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
        heavy = tuple(each for each in _HEAVY if each in loaded)
        return QueryResult(trials, *_timed(self._command, words[:_COMMAND_CALLS], match), heavy)

    def _call(self, words: Sequence[str]) -> str:
        return tuner.query(*words, threads=1, db=self._store).match

    def _command(self, words: Sequence[str]) -> str:
        return self._run(words).stdout.split()[1].rstrip(":")

    def _run(self, words: Sequence[str], *options: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, *options, "-m", "tuner", "query", *words]
        command += ["--threads=1", f"--db={self._store}"]
        return subprocess.run(command, capture_output=True, text=True, check=True)


def _timed(
    ask: Callable[[Sequence[str]], str], questions: Sequence[Sequence[str]], match: str
) -> tuple[float, float, float]:
    """Gives the median and the longest wall time, and the mean CPU time."""
    ask(questions[-1])
    seconds, cpu = [], _cpu_seconds()
    for words in questions:
        start = time.perf_counter()
        if (found := ask(words)) != match:
            raise TunerError(f"the answer to {' '.join(words)} is {found}, not {match}")
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), max(seconds), (_cpu_seconds() - cpu) / len(seconds)


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _report(results: Mapping[str, QueryResult]) -> str:
    return table(_COLUMNS, results)


def main() -> int:
    """Runs the command."""
    parser = parser_for("queries", __doc__)
    parser.add_argument("--trials", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--subjects", type=int, default=4000, help="default: %(default)s")
    options = parser.parse_args()
    if not 0 < options.subjects <= options.trials:
        raise InputError("--subjects must be at least 1, and at most --trials")
    suite = Suite.of(options)
    bench = _Bench(suite, options.subjects, options.trials // options.subjects)
    return suite.run(Journal[QueryResult], _CASES, bench.measure, _report)


if __name__ == "__main__":
    launch(main)
