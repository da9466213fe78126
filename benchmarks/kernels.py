"""Tunes the example kernels, and races each export against IREE's own builds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from benchmarks.catalog import FUNCTION, Kernel, examples
from benchmarks.journal import Journal
from benchmarks.judging import refuted, unanimous
from benchmarks.kernel_report import TUNED, Entrant, KernelResult, report
from benchmarks.parts import main_summary, parts_of, representatives
from benchmarks.peers.duel import Duel, race
from benchmarks.peers.ops import PEERS
from benchmarks.peers.sides import iree_side
from benchmarks.stock import StockCache
from benchmarks.suite import Suite, launch, parser_for, progress
from benchmarks.tuning import build_export, tune
from dispatch_ir.sample import Array
from executors.base import Build, Executor
from executors.local import LocalExecutor
from executors.outcome import Status
from tuner.errors import TunerError
from tuner.job.roofline import Peaks, measure_peaks, roof_of

_RACE_SECONDS = 1.5
_RUN_TIMEOUT = 60.0
_PEER_TOLERANCE = 0.02


@dataclass(frozen=True)
class _Bench:
    suite: Suite
    executor: Executor
    options: tuple[str, ...]

    @cached_property
    def stock(self) -> StockCache:
        return StockCache(self.suite.work / "stock", self.suite.target, self.executor)

    @cached_property
    def peaks(self) -> Peaks:
        return measure_peaks(self.suite.target, self.executor)

    def one_of_each_family(self, names: list[str]) -> list[str]:
        progress(f"Finding the op families of {len(names)} kernels")
        summaries = {
            name: main_summary(parts_of(examples([name])[name], self.suite.target, self.executor))
            for name in names
        }
        return representatives(summaries)

    def prepare(self, kernels: Mapping[str, Kernel]) -> None:
        for name, kernel in kernels.items():
            for variant, build in self.stock.builds(kernel.path).items():
                progress(f"{name}, {variant}: {build.seconds:.1f} s, {build.reason or 'ok'}")

    def measure(self, name: str, folder: Path) -> KernelResult:
        kernel, target = examples([name])[name], self.suite.target
        builds = self.stock.builds(kernel.path)
        tuning = tune(kernel, self.suite.budget, target.threads, folder, *self.options)
        builds[TUNED] = build_export(tuning, folder)
        parts = parts_of(kernel, target, self.executor)
        outputs, faults = self._call(builds, kernel)
        agreed = unanimous(outputs) and not tuning.default_wrong
        if not agreed:
            faults |= dict.fromkeys(refuted(outputs, parts), "wrong")
        if TUNED in faults:
            raise TunerError(f"the export is at fault: {faults[TUNED]}")
        candidates = self._race(builds, list(outputs), faults, kernel)
        size = sum(array.nbytes for array in (*kernel.values, *outputs[TUNED]))
        roof = roof_of(
            [(part.calls, part.summary) for part in parts], size, self.peaks, target.threads
        )
        check = "agreement" if agreed else "reference"
        peer = _against_peers(name, builds[TUNED], kernel) if target.threads == 1 else None
        return KernelResult(main_summary(parts).description, candidates, check, tuning, roof, peer)

    def _call(
        self, builds: Mapping[str, Build], kernel: Kernel
    ) -> tuple[dict[str, list[Array]], dict[str, str]]:
        """Gives the results of the builds that run, and the reasons of the others."""
        faults = {name: b.reason for name, b in builds.items() if b.status is not Status.OK}
        runs = {
            name: self.executor.run(build.output, FUNCTION, kernel.values, _RUN_TIMEOUT)
            for name, build in builds.items()
            if name not in faults
        }
        outputs = {}
        for name, future in runs.items():
            if (run := future.result()).status is Status.OK:
                outputs[name] = [np.asarray(each) for each in run.outputs]
            else:
                faults[name] = run.reason
        return outputs, faults

    def _race(
        self,
        builds: Mapping[str, Build],
        runners: list[str],
        faults: Mapping[str, str],
        kernel: Kernel,
    ) -> dict[str, Entrant]:
        modules = [builds[name].output for name in runners]
        timings = self.executor.race(modules, FUNCTION, kernel.values, _RACE_SECONDS)
        costs = {name: timing.cost for name, timing in zip(runners, timings, strict=True)}
        if failed := [timing.reason for timing in timings if timing.cost is None]:
            raise TunerError(f"a build that ran once failed in the race: {failed[0]}")
        return {
            name: Entrant(costs.get(name), build.seconds, faults.get(name, ""))
            for name, build in builds.items()
        }


def _against_peers(name: str, tuned: Build, kernel: Kernel) -> Duel | None:
    """Races the libraries that have the op, and gives the fastest. Each rounds in its own way."""
    if name not in PEERS:
        return None
    own = partial(iree_side, tuned.output, FUNCTION, 1)
    ours, *peers = race([own, *PEERS[name]], kernel.values, 1)
    for peer in peers:
        theirs = peer.result.ravel().astype(np.complex128)
        gap = np.linalg.norm(ours.result.ravel()[: theirs.size].astype(np.complex128) - theirs)
        if not gap <= _PEER_TOLERANCE * np.linalg.norm(theirs):
            raise TunerError(f"{peer.version} computes something else")
    best = min(peers, key=lambda peer: peer.seconds)
    return Duel(ours.seconds, best.seconds, best.version)


def main() -> int:
    """Runs the command."""
    parser = parser_for("kernels", __doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all kernels")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--families", action="store_true", help="one kernel of each op family")
    parser.add_argument("--prepare", action="store_true", help="only cache the stock builds")
    parser.add_argument("--rewrite", action="store_true", help="tune with --rewrite")
    options = parser.parse_args()
    suite, names = Suite.of(options), list(examples(options.names))
    with LocalExecutor(suite.target.threads) as executor:
        bench = _Bench(suite, executor, ("--rewrite",) * options.rewrite)
        if options.families:
            names = bench.one_of_each_family(names)
        if options.prepare:
            bench.prepare(examples(names))
            return 0
        write_up = partial(report, budget=suite.budget)
        return suite.run(Journal[KernelResult], names, bench.measure, write_up)


if __name__ == "__main__":
    launch(main)
