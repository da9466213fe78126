"""What is measured for an example kernel, and the tables that show it."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.figures import Columns, overview, ratio, shown, table
from benchmarks.peers.duel import Duel
from benchmarks.stock import DATA_TILED, DEFAULT
from benchmarks.tuning import Tuning
from results.units import format_seconds
from tuner.job.roofline import Roof

TUNED = "tuned"
_SHORTEST_COUNTED = 50e-6
"""Seconds. A shorter call is mostly the runtime's overhead."""


@dataclass(frozen=True)
class Entrant:
    """One build of a kernel.

    Attributes:
        seconds: For one call in the race.
        compile_seconds: CPU time.
        fault: ``wrong``, or why it did not build or run.
    """

    seconds: float | None
    compile_seconds: float
    fault: str = ""

    @property
    def right_seconds(self) -> float | None:
        """The time, if it may enter a ratio."""
        return None if self.fault else self.seconds

    def __str__(self) -> str:
        if self.seconds is None:
            return "fails"
        return f"{format_seconds(self.seconds)} {self.fault}".strip()


@dataclass(frozen=True)
class KernelResult:
    """A kernel's default, data-tiled and tuned builds, by those names.

    Attributes:
        check: ``agreement`` of the builds, or the NumPy ``reference``.
        peer: A race of its own against the fastest library that has the op.
    """

    description: str
    builds: Mapping[str, Entrant]
    check: str
    tuning: Tuning
    roof: Roof
    peer: Duel | None = None

    @property
    def best_stock_seconds(self) -> float | None:
        times = (self.builds[name].right_seconds for name in (DEFAULT, DATA_TILED))
        return min(filter(None, times), default=None)

    @property
    def over_best_stock(self) -> float | None:
        return ratio(self.best_stock_seconds, self.builds[TUNED].right_seconds)

    @property
    def over_default(self) -> float | None:
        return ratio(self.builds[DEFAULT].right_seconds, self.builds[TUNED].right_seconds)

    @property
    def counted_speedup(self) -> float | None:
        """The speedup over best stock, if it enters the mean."""
        return self.over_best_stock if (self.best_stock_seconds or 0) >= _SHORTEST_COUNTED else None

    @property
    def deviation(self) -> float | None:
        """By what share the tuner overstated its speedup."""
        quotient = ratio(self.tuning.speedup, self.over_default)
        return None if quotient is None else quotient - 1


def report(results: Mapping[str, KernelResult], budget: float) -> str:
    """Gives a table of speeds, a table of what the tuning cost, and the summary."""
    speeds: Columns[KernelResult] = {
        "Default": lambda r: str(r.builds[DEFAULT]),
        "Data-tiled": lambda r: str(r.builds[DATA_TILED]),
        "Tuned": lambda r: str(r.builds[TUNED]),
        "Over best stock": lambda r: shown(r.over_best_stock),
        "Over default": lambda r: shown(r.over_default),
        "Roofline": lambda r: shown(ratio(r.roof.seconds, r.builds[TUNED].seconds), "{:.0%}"),
        "Bound": lambda r: r.roof.bound,
        "Checked by": lambda r: r.check,
    }
    costs: Columns[KernelResult] = {
        "Reported": lambda r: shown(r.tuning.speedup),
        "Deviation": lambda r: shown(r.deviation, "{:+.0%}"),
        "Wall time": lambda r: format_seconds(r.tuning.seconds),
        "Of budget": lambda r: f"{r.tuning.seconds / budget:.0%}",
        "Compile default": lambda r: f"{r.builds[DEFAULT].compile_seconds:.1f} s",
        "Compile tuned": lambda r: f"{r.builds[TUNED].compile_seconds:.1f} s",
        "Trials": lambda r: str(r.tuning.trial_count),
        "Compiled and ran": lambda r: shown(
            ratio(r.tuning.viable_trials, r.tuning.trial_count), "{:.0%}"
        ),
    }
    summary = overview("best stock", {name: r.counted_speedup for name, r in results.items()})
    rule = (
        "A kernel is left out if its best stock build takes under "
        f"{format_seconds(_SHORTEST_COUNTED)}, or if no stock build is right."
    )
    peers: Columns[Duel] = {
        "Tuned": lambda d: format_seconds(d.seconds),
        "Fastest peer": lambda d: f"{d.peer_version}: {format_seconds(d.peer_seconds)}",
        "Over peer": lambda d: shown(d.speedup),
    }
    duels = {name: r.peer for name, r in results.items() if r.peer}
    tables = table(speeds, results), table(costs, results), *[table(peers, duels)] * bool(duels)
    return "\n\n".join([*tables, f"{summary}\n{rule}", *_peaks(results)])


def _peaks(results: Mapping[str, KernelResult]) -> list[str]:
    if not results:
        return []
    f32 = max(each.roof.peaks.f32 for each in results.values()) / 1e9
    int8 = max(each.roof.peaks.int8 for each in results.values()) / 1e9
    rates = [each.roof.bytes_per_second / 1e9 for each in results.values()]
    return [
        f"One core's peaks: {f32:.0f} GFLOP/s in f32, {int8:.0f} GOP/s in int8, "
        f"and {min(rates):.0f} to {max(rates):.0f} GB/s by footprint."
    ]
