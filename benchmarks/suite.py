"""What the benchmark commands share: their options, and the loop over their cases."""

import argparse
import importlib.util
import platform
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from benchmarks.journal import Conditions, Journal, Row
from dispatch_ir.target import Target
from tuner.errors import InputError, TunerError
from tuner.options.settings import parse_duration
from tuner.targets import resolve_target


def parser_for(name: str, description: str | None, budget: str = "60s") -> argparse.ArgumentParser:
    """Gives a parser with the options of every benchmark."""
    parser = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=description)
    parser.set_defaults(benchmark=name, threads=1)
    parser.add_argument(
        "--budget", default=budget, help="tuning time for each case (default: %(default)s)"
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="save each result here, and skip those it has"
    )
    parser.add_argument("--redo", action="store_true", help="measure saved cases again")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("build/benchmarks"),
        metavar="DIR",
        help="for exports, logs and cached builds (default: %(default)s)",
    )
    return parser


def emptied(folder: Path) -> Path:
    """Makes a folder anew, without what an earlier run left in it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


@dataclass(frozen=True)
class Suite:
    """One run of a benchmark."""

    target: Target
    budget: float
    json: Path | None
    redo: bool
    work: Path

    @classmethod
    def of(cls, options: argparse.Namespace) -> "Suite":
        """Checks the options of ``parser_for``."""
        return cls(
            resolve_target("host", options.threads),
            parse_duration(options.budget, "--budget"),
            options.json,
            options.redo,
            options.work.resolve() / options.benchmark,
        )

    def run(
        self,
        journal_type: type[Journal[Row]],
        names: Sequence[str],
        measure: Callable[[str, Path], Row],
        report: Callable[[Mapping[str, Row]], str],
    ) -> int:
        """Measures each case that has no result yet, prints the report, and gives the exit status.

        Args:
            measure: Takes a case's name and an empty folder. If it raises, only that case fails.
        """
        cpu = f"{_cpu_name()} ({self.target.cpu})"
        journal = journal_type.resume(self.json, Conditions(cpu, self.target.threads, self.budget))
        journal.save(self.json)
        for number, name in enumerate(names, start=1):
            if self.redo or name not in journal.results:
                progress(f"[{number}/{len(names)}] {name}")
                self._record(journal, name, measure)
        failed = [name for name in names if name in journal.failures]
        print(report({name: journal.results[name] for name in names if name not in failed}))
        print(f"\nMeasured on {journal.conditions}, at commit {_commit()}.")
        for name in failed:
            print(f"\n**{name} failed:** {journal.failures[name]}")
        return 1 if failed else 0

    def _record(
        self, journal: Journal[Row], name: str, measure: Callable[[str, Path], Row]
    ) -> None:
        start, folder = time.monotonic(), self.work / f"threads{self.target.threads}" / name
        journal.forget(name)
        emptied(folder)
        try:
            journal.results[name] = measure(name, folder)
        except Exception as error:
            journal.failures[name] = str(error) or repr(error)
            (folder / "failure.log").write_text(traceback.format_exc())
        journal.save(self.json)
        progress(f"  {time.monotonic() - start:.1f} s: {journal.failures.get(name, 'done')}")


def progress(line: str) -> None:
    """Prints beside the report."""
    print(line, file=sys.stderr, flush=True)


def require(*modules: str) -> None:
    """Refuses to start without optional dependencies."""
    if missing := [each for each in modules if importlib.util.find_spec(each) is None]:
        raise InputError(f"this needs {', '.join(missing)}: run pip install -e '.[benchmarks]'")


def launch(main: Callable[[], int]) -> NoReturn:
    """Runs a command, and ends the process with its status or its message."""
    try:
        sys.exit(main())
    except (TunerError, OSError) as error:
        progress(f"error: {error}")
        sys.exit(error.exit_status if isinstance(error, TunerError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    found = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    return found.stdout.strip() or "unknown"


def _cpu_name() -> str:
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    names = (value.strip() for key, _, value in fields if key.strip() == "model name")
    return next(names, platform.machine())
