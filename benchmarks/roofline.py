"""The least time that this machine needs for a kernel, from peaks that are measured on it."""

import functools
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.anatomy import Part
from benchmarks.catalog import FUNCTION
from benchmarks.programs import PROBE_INSTRUCTIONS, dot_probe, fma_probe
from benchmarks.stock import HOST_FLAGS
from benchmarks.tuning import COMPILE_TIMEOUT
from executors.interface import Executor
from executors.processes.cores import usable_cores
from executors.sample import Array
from search_spaces.elements import bits, is_float
from search_spaces.nests.isa import INSTRUCTIONS
from search_spaces.summary import Family, Summary
from search_spaces.target import Target
from tuner.errors import TunerError
from tuner.programs.phases import output_of

_PRODUCTS = (Family.MATMUL, Family.BATCH_MATMUL, Family.CONV, Family.DEPTHWISE)
_PROBE_SECONDS = 0.4
_LEAST_FOOTPRINT = 256 << 10
"""Below this, NumPy's own overhead is what a pass over the memory measures."""


@dataclass(frozen=True)
class Peaks:
    """One core's operations in a second. A multiply-add counts as two."""

    f32: float
    int8: float

    def rate_for(self, summary: Summary) -> float:
        """Gives the dot rate for products of narrow integers, and the f32 rate for all else."""
        is_dot = summary.family in _PRODUCTS and not is_float(summary.elements[-1])
        return self.int8 if is_dot and bits(summary.element) <= 8 else self.f32


@dataclass(frozen=True)
class Roof:
    """Two bounds on a kernel's time, and the rates of one core that they come from."""

    compute_seconds: float
    memory_seconds: float
    peaks: Peaks
    bytes_per_second: float

    @property
    def seconds(self) -> float:
        return max(self.compute_seconds, self.memory_seconds)

    @property
    def bound(self) -> str:
        return "compute" if self.compute_seconds > self.memory_seconds else "memory"


def measure_peaks(target: Target, executor: Executor) -> Peaks:
    """Times loops that touch no memory. Without a dot instruction, the f32 rate stands in."""
    lanes = target.vector_bytes // 4
    f32 = 2 * lanes * _instruction_rate(fma_probe(lanes), np.ones(1, np.float32), executor)
    dot = next((each for each in INSTRUCTIONS if each.intrinsics_on(target)), None)
    if dot is None:
        return Peaks(f32, f32)
    rate = _instruction_rate(dot_probe(lanes, dot, target), np.ones(1, np.int32), executor)
    return Peaks(f32, 2 * lanes * dot.group * rate)


def roof_of(parts: Sequence[Part], tensors: Sequence[Array], peaks: Peaks, threads: int) -> Roof:
    """Bounds a program's time, with each thread adding a whole core's rates.

    Args:
        tensors: Its inputs and results. Fusion can avoid any traffic beyond them.
    """
    cores = min(threads, len(usable_cores()))
    compute = sum(p.calls * p.summary.operations / peaks.rate_for(p.summary) for p in parts)
    traffic = sum(part.calls * part.summary.bytes_moved for part in parts)
    footprint = min(traffic, sum(each.nbytes for each in tensors))
    bandwidth = _bandwidth(max(footprint // cores, _LEAST_FOOTPRINT))
    return Roof(compute / cores, footprint / bandwidth / cores, peaks, bandwidth)


def _instruction_rate(program: str, seed: Array, executor: Executor) -> float:
    build = executor.compile(program.encode(), HOST_FLAGS, None, COMPILE_TIMEOUT).result()
    module = output_of(build, "compile a probe of the peak rate")
    (timing,) = executor.race([module], FUNCTION, [seed], _PROBE_SECONDS)
    if timing.cost is None:
        raise TunerError(f"cannot run a probe of the peak rate: {timing.reason}")
    return PROBE_INSTRUCTIONS / min(timing.samples)


def _bandwidth(footprint: int) -> float:
    """Gives the bytes in a second of the fastest way over that much memory: read, write or copy."""
    data = np.ones((2, footprint // 8), np.int32)
    passes: tuple[Callable[[], object], ...] = (
        functools.partial(np.maximum.reduce, data.reshape(-1)),
        functools.partial(data.view(np.uint8).fill, 1),
        functools.partial(np.copyto, data[0], data[1]),
    )
    return data.nbytes / min(min(timeit.repeat(each, number=1, repeat=20)) for each in passes)
