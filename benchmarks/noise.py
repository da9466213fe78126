"""Counts the runs that claim a speedup although every candidate is as fast as the default."""

import contextlib
import multiprocessing
import os
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

from iree.compiler import ir

import tuner
from benchmarks.figures import Columns, shown, table
from benchmarks.journal import Journal
from benchmarks.suite import Suite, launch, parser_for
from benchmarks.tuning import NO_DATA_TILING
from dispatch_ir.families.summary import Family, Summary
from search_spaces import registry
from search_spaces.space import DEFAULT
from strategies.script.transforms import annotate
from tuner.frontend.plain_ops import plain_program
from tuner.search.variants import llvm_flags

_CONDITIONS = ("idle", "loaded")
_MATMUL = Summary(Family.MATMUL, (128, 128, 128), ("f32",))
_PADDINGS = tuple(range(64, 4096, 64))
"""Whole cache lines, so that the code stays aligned as it was."""
_LONGEST_BURST_SECONDS = 0.05


class PaddingSpace:
    """IREE's own lowering, after some bytes that are never run."""

    strategy = "padding"

    def __init__(self, _problem: tuner.Problem) -> None:
        self.knobs = {"bytes": _PADDINGS}

    def settle(self, wish: tuner.Knobs) -> tuner.Config:
        choices = tuner.Choices(wish)
        choices.pick("bytes", _PADDINGS, default=_PADDINGS[0])
        return tuner.Config(self.strategy, choices.made)

    def seeds(self) -> list[tuner.Config]:
        return [self.settle({})]


def pad(script: tuner.Script, _problem: tuner.Problem, knobs: tuner.Knobs) -> None:
    """Has LLVM put no-ops in front of the function's entry."""
    setting = [ir.StringAttr.get(str(e)) for e in ("patchable-function-prefix", knobs["bytes"])]
    annotate(script.function, "passthrough", ir.ArrayAttr.get([ir.ArrayAttr.get(setting)]))


@dataclass(frozen=True)
class NoiseResult:
    """What one run of the tuner said.

    Attributes:
        binaries: How many distinct ones it timed.
        claimed: Whether it exported a config, or reported a speedup above one.
    """

    binaries: int
    speedup: float | None
    claimed: bool
    noisy: bool


def tune_once(budget: float, folder: Path, trials: int | None = None) -> NoiseResult:
    """Tunes a matmul with no other space, and with no flag left to choose that could gain."""
    (program := folder / "matmul.mlir").write_text(plain_program(_MATMUL))
    with mock.patch.object(registry, "_FACTORIES", []):
        tuner.register_space(PaddingSpace)
        tuner.register_strategy(PaddingSpace.strategy, pad)
        host = tuner.tune(
            program,
            threads=1,
            budget=budget,
            trials=trials,
            compile_flags=[NO_DATA_TILING, *(f"{flag}=false" for flag in llvm_flags(()))],
            db=folder / "tuning.db",
            out=folder / "export",
        ).targets["host"]
    claimed = (host.speedup or 0.0) > 1 or any(each.config != DEFAULT for each in host.dispatches)
    return NoiseResult(host.trials["ok"], host.speedup, claimed, host.noisy)


def _burn(core: int, parent: int) -> None:
    """Works in bursts, since a steady load would slow all candidates alike."""
    os.sched_setaffinity(0, [core])
    while os.getppid() == parent:
        end = time.monotonic() + random.uniform(0, _LONGEST_BURST_SECONDS)
        while time.monotonic() < end:
            pass
        time.sleep(random.uniform(0, _LONGEST_BURST_SECONDS / 2))


@contextlib.contextmanager
def _load() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for core in os.sched_getaffinity(0):
            burner = multiprocessing.Process(target=_burn, args=(core, os.getpid()))
            burner.start()
            stack.callback(burner.join)
            stack.callback(burner.kill)
        yield


def _measure(suite: Suite, name: str, folder: Path) -> NoiseResult:
    with _load() if name.startswith("loaded") else contextlib.nullcontext():
        result = tune_once(suite.budget, folder)
    if result.binaries < 2:
        raise tuner.TunerError("no candidate was timed: give a longer --budget")
    return result


def _report(results: Mapping[str, NoiseResult]) -> str:
    runs = {each: [r for n, r in results.items() if n.startswith(each)] for each in _CONDITIONS}
    columns: Columns[Sequence[NoiseResult]] = {
        "Runs": lambda row: str(len(row)),
        "Binaries in a run": lambda row: f"{sum(r.binaries for r in row) / len(row):.0f}",
        "Claim a speedup": lambda row: str(sum(r.claimed for r in row)),
        "Say too noisy": lambda row: str(sum(r.noisy for r in row)),
        "Highest speedup": lambda row: shown(max(r.speedup or 0.0 for r in row)),
    }
    return table(columns, {condition: row for condition, row in runs.items() if row})


def main() -> int:
    """Runs the command."""
    parser = parser_for("noise", __doc__, budget="12s")
    parser.add_argument(
        "--runs", type=int, default=20, help="idle, and again under load (default: %(default)s)"
    )
    options = parser.parse_args()
    suite = Suite.of(options)
    names = [f"{each}{run + 1}" for run in range(options.runs) for each in _CONDITIONS]
    return suite.run(Journal[NoiseResult], names, partial(_measure, suite), _report)


if __name__ == "__main__":
    launch(main)
