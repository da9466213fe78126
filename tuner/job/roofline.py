"""The least time that this machine needs for a dispatch, from peaks that are measured on it."""

import functools
import timeit
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import func, linalg, tensor

from dispatch_ir.elements import bits, is_float
from dispatch_ir.families.classify import summarize
from dispatch_ir.families.summary import PAIRS, Family, Summary
from dispatch_ir.isa import Instruction, dot_of, integer_dot
from dispatch_ir.sample import Array, timed
from dispatch_ir.target import NATIVE, Target
from executors.base import Executor, Task
from executors.processes.machine import cpu_part, usable_cores
from strategies.emit.builder import Builder, SsaValue
from strategies.emit.intrinsics import multiply_add
from strategies.emit.shuffles import broadcast
from tuner.cache import CacheEntry
from tuner.errors import TunerError
from tuner.frontend.modules import new_module
from tuner.frontend.phases import TIMEOUT, output_of
from tuner.search.task_list import TaskList
from tuner.session import Session
from tuner.targets import target_flags

_PRODUCTS = (Family.MATMUL, Family.BATCH_MATMUL, Family.CONV, Family.DEPTHWISE)
_PROBE_SECONDS = 0.1
_LEAST_FOOTPRINT = 256 << 10
"""Below this, NumPy's own overhead is what a pass over the memory measures."""
_MOST_FOOTPRINT = 64 << 20

_CHAINS = 12
"""Independent accumulators: enough to hide the latency, and few enough for 16 registers."""
_STEPS = 200_000
_PROBE_INSTRUCTIONS = _CHAINS * _STEPS

_Step = Callable[[Builder, SsaValue, SsaValue], SsaValue]


@dataclass(frozen=True)
class Peaks:
    """One core's operations in a second. A multiply-add counts as two.

    Attributes:
        has_bf16: Whether it has an instruction for pairs of ``bf16``.
    """

    f32: float
    int8: float
    has_bf16: bool = False

    def rate_for(self, summary: Summary) -> float:
        """Gives the dot rate for products of bytes. Those of 16 bits may take two at a time.

        A sum in pairs takes three terms in the time of two.
        """
        inputs = set(summary.elements[:-1]) if summary.family in _PRODUCTS else set()
        is_paired = inputs == {"i16"} or (inputs == {"bf16"} and self.has_bf16)
        gain = 2 if is_paired else 1.5 if PAIRS in summary.fused else 1
        return self.int8 if _is_dot(summary) else self.f32 * gain


def _is_dot(summary: Summary) -> bool:
    """One of its stages may be such a product, or its weights may be words of 4-bit numbers."""
    is_product = summary.family in _PRODUCTS and not is_float(summary.elements[-1])
    has_bytes = any(shape.endswith("xi8") for shape in summary.shapes)
    is_staged = has_bytes and summary.family in _PRODUCTS and Family.MATMUL in summary.fused
    has_nibbles = summary.family in _PRODUCTS and {"i8", "i32"} <= set(summary.elements[:-1])
    return is_staged or has_nibbles or (is_product and bits(summary.element) <= 8)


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


def measure_peaks(target: Target, executor: Executor, *, with_dot: bool = True) -> Peaks:
    """Times loops that touch no memory. Without a dot instruction, the f32 rate stands in."""
    lanes = target.vector_bytes // 4
    f32 = 2 * lanes * _instruction_rate(_fma_probe(lanes), np.ones(1, np.float32), target, executor)
    dot, has_bf16 = integer_dot(target), bool(dot_of("bf16", target))
    if dot is None or not with_dot:
        return Peaks(f32, f32, has_bf16)
    rate = _instruction_rate(_dot_probe(lanes, dot, target), np.ones(1, np.int32), target, executor)
    return Peaks(f32, 2 * lanes * dot.group * rate, has_bf16)


def peaks_of(target: Target, executor: Executor, summaries: Iterable[Summary]) -> Peaks | None:
    """Measures those that some dispatches need, once for each machine, if it can."""
    with_dot = any(map(_is_dot, summaries))
    entry = CacheEntry("peaks", cpu_part(), target.features, target.vector_bytes, with_dot)
    if kept := entry.read():
        return Peaks(*kept.facts)
    try:
        peaks = measure_peaks(target, executor, with_dot=with_dot)
    except TunerError:
        return None
    entry.write(astuple(peaks))
    return peaks


def set_rooflines(session: Session, task_list: TaskList) -> None:
    """Tells each search the least time of its dispatch, if this machine's peak rates apply."""
    target, searches = session.target, [search for _, search in task_list.searches()]
    is_here = target.measure == NATIVE and session.is_timed and not session.scope.ray
    due = [each for each in searches if each.least_cost is None]
    if due and is_here and target.vector_bytes and not session.interrupted:
        peaks = peaks_of(target, session.executor, (each.subject.summary for each in searches))
        for search in due if peaks else ():
            assert peaks
            search.least_cost = _least_cost(search.task, peaks)


def _least_cost(task: Task, peaks: Peaks) -> float:
    """Gives the mean over the sizes of its calls, as its cost is."""
    least = 0.0
    for sample in timed(task.samples):
        summary = summarize(replace(task.problem, scalars=sample.scalars))
        roof = roof_of([(1, summary)], summary.bytes_moved, peaks, task.target.threads)
        least += sample.share * roof.seconds
    return least


def roof_of(
    parts: Sequence[tuple[int, Summary]], most_bytes: int, peaks: Peaks, threads: int
) -> Roof:
    """Bounds a program's time, with each thread adding a whole core's rates.

    Args:
        parts: The calls of each dispatch.
        most_bytes: Those of its inputs and results. Fusion can avoid any traffic beyond them.
    """
    cores = min(threads, len(usable_cores()))
    compute = sum(calls * summary.operations / peaks.rate_for(summary) for calls, summary in parts)
    traffic = sum(calls * summary.bytes_moved for calls, summary in parts)
    footprint = min(traffic, most_bytes)
    each = min(max(footprint // cores, _LEAST_FOOTPRINT), _MOST_FOOTPRINT)
    bandwidth = _bandwidth(1 << each.bit_length() - 1)
    return Roof(compute / cores, footprint / bandwidth / cores, peaks, bandwidth)


def _instruction_rate(program: str, seed: Array, target: Target, executor: Executor) -> float:
    build = executor.compile(program.encode(), target_flags(target), None, TIMEOUT).result()
    module = output_of(build, "compile a probe of the peak rate")
    (timing,) = executor.race([module], "main", [seed], _PROBE_SECONDS)
    if timing.cost is None:
        raise TunerError(f"cannot run a probe of the peak rate: {timing.reason}")
    return _PROBE_INSTRUCTIONS / min(timing.samples)


@functools.cache
def _bandwidth(footprint: int) -> float:
    """Gives the bytes in a second of the fastest way over that much memory: read, write or copy."""
    data = np.ones((2, footprint // 8), np.int32)
    passes: tuple[Callable[[], object], ...] = (
        functools.partial(np.maximum.reduce, data.reshape(-1)),
        functools.partial(data.view(np.uint8).fill, 1),
        functools.partial(np.copyto, data[0], data[1]),
    )
    return data.nbytes / min(min(timeit.repeat(each, number=1, repeat=5)) for each in passes)


def _fma_probe(lanes: int) -> str:
    """Gives a program of ``_PROBE_INSTRUCTIONS`` vector multiply-adds that takes one ``f32``."""

    def step(b: Builder, so_far: SsaValue, given: SsaValue) -> SsaValue:
        return b.op("math.fma", [given, given, so_far], "f32", lanes)

    return _probe("f32", lanes, step)


def _dot_probe(lanes: int, instruction: Instruction, target: Target) -> str:
    """Gives a program of ``_PROBE_INSTRUCTIONS`` widening dot products that takes one ``i32``."""

    def step(b: Builder, so_far: SsaValue, given: SsaValue) -> SsaValue:
        # The accumulator is a factor too, or the product would be hoisted out of the loop.
        left, right = (
            b.op("vector.bitcast", [each], instruction.element, lanes * instruction.group)
            for each in (so_far, given)
        )
        return multiply_add(b, instruction, target, so_far, left, right)

    return _probe("i32", lanes, step)


def _probe(element: str, lanes: int, step: _Step) -> str:
    """Hides the loop in the body of an op with one element, which IREE leaves as it is."""
    with new_module() as module:
        scalar = ir.Type.parse(element)

        def spin(seed: ir.Value) -> ir.Value:
            maps, result = [ir.AffineMap.get_identity(1)] * 2, tensor.empty([1], scalar)
            op = linalg.GenericOp([result.type], [seed], [result], maps, _one_parallel_loop())
            body = op.regions[0].blocks.append(scalar, scalar)
            with ir.InsertionPoint(body):
                b = Builder()
                linalg.yield_([_chains(b, b.given(body.arguments[0], element), lanes, step).value])
            return op.result

        func.FuncOp.from_py_func(ir.RankedTensorType.get([1], scalar), name="main")(spin)
        return str(module)


def _chains(b: Builder, seed: SsaValue, lanes: int, step: _Step) -> SsaValue:
    element = seed.element
    add = "arith.addf" if element == "f32" else "arith.addi"
    given = broadcast(b, seed, lanes)
    starts = (b.constant(element, range(at, at + lanes)) for at in range(_CHAINS))
    carried = [b.op(add, [given, start], element, lanes) for start in starts]
    with b.loop(
        b.constant("index", 0), b.constant("index", _STEPS), b.constant("index", 1), carried
    ):
        carried[:] = [step(b, each, given) for each in carried]
    total = carried[0]
    for each in carried[1:]:
        total = b.op(add, [total, each], element, lanes)
    kind = {"kind": ir.Attribute.parse("#vector.kind<add>")}
    return b.op("vector.reduction", [total], element, 0, kind)


def _one_parallel_loop() -> ir.Attribute:
    return ir.ArrayAttr.get([ir.Attribute.parse("#linalg.iterator_type<parallel>")])
