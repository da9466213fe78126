"""Follows one call of a program, and notes what each distinct dispatch is given.

Dispatches are computed by the NumPy reference, so a trace needs no codegen, does not inherit a
wrong default, and meets an index out of range as an exception rather than a crash.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np
from iree.compiler import ir

from dispatch_ir.elements import is_float
from dispatch_ir.graph import Dispatch, Symbol
from dispatch_ir.mlir.function import Reading
from dispatch_ir.mlir.use_def import producer
from dispatch_ir.reference import OutOfRangeError
from dispatch_ir.sample import Array, Launch, Sample, Value
from dispatch_ir.storage import dtype_of, from_bytes, storage_bytes, to_bytes
from tuner.errors import InputError, TunerError
from tuner.frontend.inputs import Call, distributions_for
from tuner.frontend.limits import tensor_excess
from tuner.frontend.listing import Listing, callee_of
from tuner.tracing.computing import compute, gather_extents, steering_dispatches
from tuner.tracing.host import BufferView, HostInterpreter, UntraceableError, evaluate
from tuner.tracing.memory import Command, LazyMemory, Snapshot
from tuner.tracing.routines import Routines

T = TypeVar("T")
_LARGE_LAYER_BYTES = 12 << 20
Observer = Callable[[Array], bool]


@dataclass(frozen=True)
class Fault:
    """A dispatch that would reach outside a tensor, or host code that refuses its sizes.

    Attributes:
        call: How many dispatches come before it.
        extents: The sizes of the tensors that it gathers from.
    """

    name: str
    reason: str
    call: int
    extents: frozenset[int]


@dataclass
class Trace:
    """What a call did, up to its fault if it had one.

    Attributes:
        calls: How often each dispatch ran, by signature.
        samples: The operands of each dispatch's first call, by signature.
        launches: How the program makes that call, by signature.
        weights: Which of those operands are constants of the program, by signature.
        weight_bytes: The constants that all calls together read.
        flagged: For how many outputs the observer said yes.
        all_launches: Each call in its order, with the op that makes it.
    """

    calls: Counter[str] = field(default_factory=Counter)
    samples: dict[str, Sample] = field(default_factory=dict)
    launches: dict[str, Launch] = field(default_factory=dict)
    weights: dict[str, tuple[int, ...]] = field(default_factory=dict)
    weight_bytes: int = 0
    flagged: int = 0
    fault: Fault | None = None
    all_launches: list[tuple[ir.OpView, Launch]] = field(default_factory=list)


def trace(
    listing: Listing,
    call: Call,
    values: Sequence[Value],
    deadline: float,
    *,
    observe: Observer | None = None,
    last_call: int | None = None,
    is_dry: bool = False,
    checks_indices: bool = False,
) -> Trace:
    """Calls one of a listing's functions.

    Args:
        deadline: The ``time.monotonic()`` at which to give up with a ``TunerError``.
        observe: Is shown each output of each distinct dispatch's first call.
        last_call: Stops after the dispatch that has this ``Fault.call``.
        is_dry: Computes only what the host code reads. Samples then have shapes, and no data.
        checks_indices: Whether a dry trace computes gathers and scatters too, as any other does.
    """
    device = _LazyQueue(listing, deadline, observe, last_call, is_dry=is_dry)
    device.checks_indices |= checks_indices
    _call(listing, call, values, device, deadline)
    return device.trace


def launch_of(listing: Listing, name: str, words: Sequence[int]) -> Launch:
    """Tells what a dispatch is given, from the unsigned push constants of a real run.

    Raises:
        OutOfRangeError: If they give it a result that is too large.
    """
    constants = np.array(words, np.uint32).view(np.int32).tolist()
    nothing: Any = defaultdict(lambda: np.empty(0, np.uint8))
    return _bind(name, 0, listing.functions[name][1], constants, nothing).launch(constants)


def extreme_outputs(
    listing: Listing, call: Call, values: Sequence[Value], seed: int, deadline: float
) -> list[Value] | None:
    """Computes a whole call, in which each dispatch errs by as much as a right one may.

    Returns:
        The function's results, or ``None`` if some dispatch has no reference.
    """
    device = _LazyQueue(listing, deadline, seed=seed)
    results = _call(listing, call, values, device, deadline)
    if device.trace.fault or device.has_guessed:
        return None
    return list(results)


def _call(
    listing: Listing, call: Call, values: Sequence[Value], device: "_LazyQueue", deadline: float
) -> Sequence[Any]:
    program = listing.program
    arguments = [
        BufferView(
            value.shape, each.parameter.element, to_bytes(value, each.parameter.element).copy()
        )
        if isinstance(value, np.ndarray)
        else value
        for each, value in zip(call.inputs, values, strict=True)
    ]
    try:
        device.steering = steering_dispatches(listing, call.function)
        host = HostInterpreter(listing.view, listing.constants, device, deadline)
        device.recording = True
        results = host.call(call.function, arguments)
        if device.seed is None:
            return ()
        return [
            replace(each, data=device.memory.read(each.data)).array()
            if isinstance(each, BufferView)
            else each
            for each in results
        ]
    except _StopError:
        pass
    except OutOfRangeError as error:
        device.trace.fault = Fault(f"@{call.function}", str(error), device.count, frozenset())
    except TimeoutError:
        raise TunerError(f"tracing {program.path} took too long: raise --budget") from None
    except MemoryError:
        raise InputError(f"the tensors of {program.path} do not fit in memory") from None
    except UntraceableError as error:
        raise TunerError(f"cannot trace @{call.function} of {program.path}: {error}") from None
    finally:
        device.routines.close()
    return ()


class _StopError(Exception):
    """Ends a trace early."""


@dataclass(frozen=True, eq=False)
class _Invocation:
    """One call of a dispatch. ``windows`` are where its bindings lie, or their bytes.

    Attributes:
        groups: Its workgroups, if it has no reference and its true results are needed.
    """

    name: str
    number: int
    dispatch: Dispatch
    scalars: tuple[int | float, ...]
    shapes: list[tuple[int, ...]]
    windows: list[Array]
    places: list[tuple[int, int]]
    groups: int = 0

    def on(self, data: Sequence[Array]) -> "_Invocation":
        return replace(self, windows=list(data))

    def launch(self, constants: Sequence[int]) -> Launch:
        words = tuple(each % 2**32 for each in constants)
        return Launch(self.name, words, self.scalars, tuple(self.shapes), tuple(self.places))

    def sample(self, is_dry: bool = False) -> Sample:
        arrays: list[Array | None] = []
        for binding, shape, window in zip(
            self.dispatch.bindings, self.shapes, self.windows, strict=True
        ):
            if min(shape, default=0) < 0 or window.size < storage_bytes(shape, binding.element):
                raise OutOfRangeError(f"an operand is smaller than {'x'.join(map(str, shape))}")
            if binding.access == "writeonly":
                arrays.append(None)
            elif is_dry:
                arrays.append(np.empty(shape, np.dtype([])))
            else:  # A constant cannot change, and may be a large table of which little is read.
                data = window.copy() if window.flags.writeable else window
                arrays.append(from_bytes(data, shape, binding.element))
        return Sample(self.scalars, tuple(arrays))


class _LazyQueue:
    """Puts commands off until their results are needed, which for most of a model is never."""

    def __init__(
        self,
        listing: Listing,
        deadline: float,
        observe: Observer | None = None,
        last_call: int | None = None,
        seed: int | None = None,
        is_dry: bool = False,
    ) -> None:
        self._is_dry, self.checks_indices = is_dry, not is_dry
        self.seed = seed
        self.has_guessed = False
        self.trace = Trace()
        self.recording = False
        self.steering: Collection[ir.Operation] = ()
        self._listing = listing
        self._deadline = deadline
        self._observe = observe
        self._last_call = last_call
        self.count = 0
        self._earlier: dict[object, list[Array]] = {}
        self.memory, self.routines = LazyMemory(deadline), Routines()

    def dispatch(
        self,
        op: ir.OpView,
        constants: Sequence[int],
        buffers: Sequence[Array],
        workload: Sequence[int],
    ) -> None:
        name = callee_of(op)
        if name not in self._listing.functions:
            return
        call = _bind(name, self.count, self._listing.functions[name][1], constants, buffers)
        if op.operation in self.steering and self.seed is None and call.dispatch.unreadable:
            call = replace(call, groups=math.prod(workload))
        self.count += 1
        signature = call.dispatch.signature
        is_first = self.recording and signature not in self.trace.calls
        if self.recording:
            self.trace.calls[signature] += 1
            self.trace.all_launches.append((op, call.launch(constants)))
            self._note_weights(call)
        pairs = list(zip(call.dispatch.bindings, call.windows, strict=False))
        operands = [
            Snapshot(window) if binding.access == "writeonly" else self.memory.snapshot(window)
            for binding, window in pairs
        ]
        if is_first:
            seen = call if self._is_dry else call.on(self.memory.finish(Command(operands, list)))
            self.trace.samples[signature] = self._guard(call, partial(seen.sample, self._is_dry))
            self.trace.launches[signature] = call.launch(constants)
        is_exact = self.seed is not None or op.operation in self.steering
        observe = self._observe if is_first else None
        command = Command(operands, lambda data: self._compute(call.on(data), observe, is_exact))
        self.memory.issue(command, [w for binding, w in pairs if binding.access != "readonly"])
        is_last = call.number == self._last_call
        may_fault = self.checks_indices and gather_extents(call.dispatch, call.scalars)
        if is_last or observe or (may_fault and not self._is_dry):
            self.memory.finish(command)
        elif may_fault:
            self._check_indices(call, operands)
        if is_last:
            raise _StopError

    def _check_indices(self, call: _Invocation, operands: Sequence[Snapshot]) -> None:
        """Computes a gather of floats that are zero, which spares all that leads to those."""
        bindings = call.dispatch.bindings
        if any(each.access != "writeonly" and not is_float(each.element) for each in bindings):
            operands = [
                Snapshot(each.window) if is_float(binding.element) else each
                for binding, each in zip(bindings, operands, strict=False)
            ]
            sample = call.on(self.memory.finish(Command(operands, list))).sample()
            outputs = compute(call.dispatch, sample, self._deadline, None)
            if isinstance(outputs, OutOfRangeError):
                self._stop(call, outputs)

    def _note_weights(self, call: _Invocation) -> None:
        """Only constants are read-only. A gather reads too little of its table to count."""
        pairs = zip(call.dispatch.bindings, call.windows, strict=False)
        given = [window for binding, window in pairs if binding.access != "writeonly"]
        gathers = gather_extents(call.dispatch, call.scalars)
        weights = {
            position: window.size
            for position, window in enumerate(given)
            if window.size and not window.flags.writeable and not gathers
        }
        self.trace.weights.setdefault(call.dispatch.signature, tuple(weights))
        self.trace.weight_bytes += sum(weights.values())

    def _compute(self, call: _Invocation, observe: Observer | None, is_exact: bool) -> list[Array]:
        """Gives the bytes of the bindings that a call writes."""
        written = [i for i, each in enumerate(call.dispatch.bindings) if each.access != "readonly"]
        key, results = (call.dispatch.signature, call.scalars), []
        outputs = None if is_exact else self._earlier.get(key)
        outputs = outputs or self._guard(call, partial(self._outputs, call, written, is_exact))
        if _weight_bytes(call):  # Its outputs do for the layers like it.
            self._earlier[key] = outputs
        for position, output in zip(written, outputs, strict=True):
            element = call.dispatch.bindings[position].element
            with np.errstate(all="ignore"):
                stored = np.asarray(output).astype(dtype_of(element))
            results.append(to_bytes(stored, element))
            # IREE may update a constant in place, behind an optimization barrier.
            self.has_guessed |= not call.windows[position].flags.writeable
            if observe and not call.dispatch.unreadable:
                self.trace.flagged += observe(stored)
        return results

    def _outputs(self, call: _Invocation, written: Sequence[int], is_exact: bool) -> list[Array]:
        """Computes a call. For a large layer, or with no reference, tame random data stands in."""
        seed = None if self.seed is None else (self.seed, call.number)
        is_skipped = not is_exact and _weight_bytes(call) > _LARGE_LAYER_BYTES
        outputs = (
            None if is_skipped else compute(call.dispatch, call.sample(), self._deadline, seed)
        )
        if isinstance(outputs, OutOfRangeError):
            raise outputs
        if call.groups:
            request = self._listing, call.name, call.sample(), call.groups, self._deadline
            outputs = self.routines.outputs(*request)
        if isinstance(outputs, list):
            return outputs
        self.has_guessed = True
        elements = [call.dispatch.bindings[position].element for position in written]
        return [
            distributions_for(element)[-1].sample(call.shapes[position], element, (call.number,))
            for position, element in zip(written, elements, strict=True)
        ]

    def _guard(self, call: _Invocation, step: Callable[[], T]) -> T:
        try:
            return step()
        except OutOfRangeError as error:
            self._stop(call, error)

    def _stop(self, call: _Invocation, error: OutOfRangeError) -> NoReturn:
        extents = gather_extents(call.dispatch, call.scalars)
        self.trace.fault = Fault(call.name, str(error), call.number, extents)
        raise _StopError from None


def _weight_bytes(call: _Invocation) -> int:
    """Counts the constants of a layer: a dispatch whose outputs are floats, and steer nothing."""
    written = (each.element for each in call.dispatch.bindings if each.access != "readonly")
    if not all(map(is_float, written)) or gather_extents(call.dispatch, call.scalars):
        return 0
    return sum(window.size for window in call.windows if not window.flags.writeable)


def _bind(
    name: str, number: int, reading: Reading, constants: Sequence[int], buffers: Sequence[Array]
) -> _Invocation:
    """Runs a function's prologue on its push constants, to find its scalars and bindings."""
    known: dict[ir.Value, Any] = {}

    def value_of(value: ir.Value) -> Any:
        if value not in known:
            op = producer(value).opview
            if op.operation.name == "hal.interface.constant.load":
                return constants[op.ordinal.value]
            known.update(zip(op.results, evaluate(op, [*map(value_of, op.operands)]), strict=True))
        return known[value]

    scalars = tuple(map(value_of, reading.scalars))
    shapes, windows, places = [], [], []
    for binding, value in zip(reading.dispatch.bindings, reading.bindings, strict=False):
        subspan = producer(value).opview
        shape = tuple(scalars[n.position] if isinstance(n, Symbol) else n for n in binding.shape)
        if binding.access != "readonly" and (excess := tensor_excess(shape, binding.element)):
            raise OutOfRangeError(f"a result of {name} {excess}")
        start = 0 if subspan.byte_offset is None else value_of(subspan.byte_offset)
        shapes.append(shape)
        places.append((subspan.binding.value, start))
        windows.append(
            buffers[subspan.binding.value][start:][: storage_bytes(shape, binding.element)]
        )
    return _Invocation(name, number, reading.dispatch, scalars, shapes, windows, places)
