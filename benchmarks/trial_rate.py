"""Counts the trials of a whole tune against those of a serial loop of IREE's own tools."""

import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.catalog import FUNCTION, Kernel, examples
from benchmarks.figures import Columns, shown, table
from benchmarks.journal import Journal
from benchmarks.stock import HOST_FLAGS
from benchmarks.suite import Suite, launch, parser_for
from benchmarks.tuning import tune
from executors.outcome import Status


@dataclass(frozen=True)
class RateResult:
    """What each side finished within the budget."""

    serial: int
    ok_trials: int


def _serial_loop(kernel: Kernel, seconds: float, folder: Path) -> int:
    """Uses the installed commands at their default settings, and checks no output."""
    tools, module = Path(sys.executable).parent, folder / "serial.vmfb"
    inputs = [f"--input={each}" for each in kernel.inputs]
    commands: list[list[str | Path]] = [
        [tools / "iree-compile", kernel.path, *HOST_FLAGS, "-o", module],
        [tools / "iree-benchmark-module", f"--module={module}", f"--function={FUNCTION}", *inputs],
    ]
    end, rounds = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        for command in commands:
            subprocess.run(command, check=True, capture_output=True)
        rounds += 1
    return rounds


def _measure(suite: Suite, name: str, folder: Path) -> RateResult:
    kernel = examples([name])[name]
    serial = _serial_loop(kernel, suite.budget, folder)
    return RateResult(serial, tune(kernel, suite.budget, 1, folder).trials[Status.OK])


_COLUMNS: Columns[RateResult] = {
    "Serial loop": lambda r: str(r.serial),
    "Tuner, ok trials": lambda r: str(r.ok_trials),
    "Ratio": lambda r: shown(r.ok_trials / r.serial),
}


def _report(results: Mapping[str, RateResult]) -> str:
    return table(_COLUMNS, results)


def main() -> int:
    """Runs the command."""
    parser = parser_for("trial_rate", __doc__)
    parser.add_argument("kernels", nargs="*", default=["matmul_f32_384x512x384"], metavar="KERNEL")
    options = parser.parse_args()
    suite, names = Suite.of(options), list(examples(options.kernels))
    return suite.run(Journal[RateResult], names, partial(_measure, suite), _report)


if __name__ == "__main__":
    launch(main)
