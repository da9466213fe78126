"""An interpreter for a program's host code at ``executable-sources``.

The host code computes sizes, lays tensors out in buffers and issues commands. Following it in
Python shows what each dispatch is given without compiling any of them. A resource is an array of
bytes here, and anything that only orders work, such as a timepoint or a fence, is zero. Integers
are signed, except that ``i1`` is 0 or 1.
"""

import contextlib
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from iree.compiler import ir

from dispatch_ir.elements import is_float
from dispatch_ir.graph import Apply, Number, Scalar, Tensor
from dispatch_ir.mlir.scalars import ScalarReader
from dispatch_ir.mlir.values import UnreadableError
from dispatch_ir.reference import NoReferenceError, OutOfRangeError
from dispatch_ir.reference.intervals import Interval
from dispatch_ir.reference.scalars import apply, given
from dispatch_ir.sample import Array
from dispatch_ir.storage import dtype_of, from_bytes, storage_bytes, to_bytes
from tuner.frontend.constants import parameter_name
from tuner.frontend.limits import MAX_BUFFER_BYTES
from tuner.frontend.modules import CALLS, host_functions, symbol_name
from tuner.tracing.memory import Command, LazyMemory

_TRANSPARENT = (
    "iree_tensor_ext.dispatch.workload.ordinal",
    "util.assume.int",
    "util.optimization_barrier",
)

_SIZE_TYPES = ("index", "i32", "i64")
_ON_SIZES: dict[str, Callable[..., int]] = {
    f"arith.{name}": function
    for names, function in {
        ("addi",): operator.add,
        ("muli",): operator.mul,
        ("ori",): operator.or_,
        ("divsi", "divui"): operator.floordiv,
        ("shli",): lambda value, count: value << min(count, 64),
        ("shrui",): operator.rshift,
        ("extui", "index_castui", "trunci"): int,
    }.items()
    for name in names
}
"""Most host code is these on small natural numbers, which need not take the reference's time."""

_IGNORED = (
    "hal.buffer_view.trace",
    "hal.device",
    "hal.element_type",
    "hal.encoding_type",
    "hal.fence.",
    "stream.cmd.discard",
    "stream.cmd.flush",
    "stream.cmd.invalidate",
    "stream.resource.dealloca",
    "stream.resource.is_terminal",
    "stream.resource.release",
    "stream.resource.retain",
    "stream.tensor.trace",
    "stream.timepoint.",
    "util.null",
    "util.status.check_ok",
)
_RETURNS = ("util.return", "func.return", "scf.yield", "scf.condition", "stream.yield")

Frame = dict[ir.Value, Any]


class UntraceableError(Exception):
    """The program does something that tracing cannot follow. The message says what."""


def evaluate(op: ir.OpView, operands: Sequence[Any]) -> Sequence[Any]:
    """Gives the results of an op without side effects."""
    name = op.operation.name
    if name in _TRANSPARENT:
        return operands
    if name == "arith.select":
        return [operands[1] if operands[0] else operands[2]]
    if name == "util.align":
        return [operands[0] + -operands[0] % operands[1]]
    if name == "arith.constant" and str(op.result.type) in _SIZE_TYPES:
        return [op.value.value]
    if name in _ON_SIZES and min(operands) >= 0 and str(op.result.type) in _SIZE_TYPES:
        with contextlib.suppress(ZeroDivisionError):
            if 0 <= (size := _ON_SIZES[name](*operands)) < 1 << 31:
                return [size]
    if not len(op.results):
        raise UntraceableError(f"{name} is not supported")
    values = _Operands(dict(zip(op.operands, operands, strict=True)))
    reader = ScalarReader(
        op.operation.block, {each: values.scalar(each) for each in op.operands}, values
    )
    try:
        return [_number(reader.read(result)) for result in op.results]
    except (UnreadableError, NoReferenceError) as error:
        raise UntraceableError(f"{name} cannot be computed: {error}") from None


class _Operands:
    """Shows the operands of one op to the reader as constants."""

    def __init__(self, numbers: dict[ir.Value, Any]) -> None:
        self._numbers = numbers

    def scalar(self, value: ir.Value) -> Scalar:
        return Number(str(value.type), self._numbers[value])

    def tensor(self, value: ir.Value) -> Tensor:
        raise UnreadableError("it takes a tensor")


def _number(node: Scalar) -> int | float:
    if isinstance(node, Number):
        return node.value
    with np.errstate(all="ignore"):
        interval = _interval(node)
    if is_float(node.element):
        return (float(interval.low) + float(interval.high)) / 2
    return int(interval.low) & 1 if node.element == "i1" else int(interval.low)


def _interval(node: Scalar) -> Interval:
    if isinstance(node, Apply):
        return apply(node, [_interval(operand) for operand in node.operands])
    assert isinstance(node, Number)
    return given(np.array(node.value), node.element)


@dataclass(frozen=True, eq=False)
class BufferView:
    """A tensor at the boundary of the program."""

    shape: tuple[int, ...]
    element: str
    data: Array

    def array(self) -> Array:
        size = storage_bytes(self.shape, self.element)
        return from_bytes(self.data[:size], self.shape, self.element)


class CommandQueue(Protocol):
    """Carries out the commands of the host code."""

    memory: LazyMemory

    def dispatch(
        self,
        op: ir.OpView,
        constants: Sequence[int],
        buffers: Sequence[Array],
        workload: Sequence[int],
    ) -> None:
        """Takes a ``stream.cmd.dispatch`` with its push constants and its bindings' bytes."""


class HostInterpreter:
    """Runs the functions of one module. Creating it runs the module's initializers."""

    def __init__(
        self,
        module: ir.Module,
        constants: Mapping[str, Array],
        device: CommandQueue,
        deadline: float,
    ) -> None:
        self._functions = host_functions(module)
        self._constants = constants
        self._device, self._memory = device, device.memory
        self._deadline = deadline
        self._globals: dict[str, Any] = {}
        for op in module.body:
            if op.operation.name == "util.global":
                self._globals[symbol_name(op)] = getattr(op.initial_value, "value", 0)
            elif op.operation.name == "util.initializer":
                self._run(op.regions[0], [], {})

    def call(self, function: str, arguments: Sequence[Any]) -> Sequence[Any]:
        """Calls a function with buffer views and numbers.

        Raises:
            OutOfRangeError: If the function refuses the sizes that it is given.
        """
        if function not in self._functions:
            raise UntraceableError(f"@{function} is defined outside the module")
        return self._run(self._functions[function].regions[0], arguments, {})

    def _run(self, region: ir.Region, arguments: Sequence[Any], frame: Frame) -> Sequence[Any]:
        block = region.blocks[0]
        while True:
            frame.update(zip(block.arguments, arguments, strict=True))
            for op in block:
                if time.monotonic() > self._deadline:
                    raise TimeoutError
                name, operands = op.operation.name, [frame[each] for each in op.operands]
                if name in _RETURNS:
                    return operands
                if len(op.successors):
                    block, arguments = _branch(op, operands)
                    break
                frame.update(zip(op.results, self._step(op, operands, frame), strict=True))

    def _step(self, op: ir.OpView, operands: list[Any], frame: Frame) -> Sequence[Any]:
        name = op.operation.name
        if name in CALLS:
            return self.call(op.attributes["callee"].value, operands)
        if len(op.regions):
            return self._enter(op, operands, frame)
        match name:
            case "util.global.load":
                return [self._globals[op.attributes["global"].value]]
            case "util.global.store":
                self._globals[op.attributes["global"].value] = operands[0]
                return []
            case "util.buffer.constant":
                return [self._constants[op.value.value]]
            case "cf.assert" | "hal.buffer_view.assert":
                _check(op, operands)
                return []
            case "hal.buffer_view.dim":
                return [operands[0].shape[op.index.value]]
            case "stream.timepoint.await":
                return operands[: len(op.results)]
            case "stream.timepoint.barrier":
                return [operands[0], 0]
        if name.startswith(_IGNORED):
            return [0] * len(op.results)
        if name == "stream.cmd.parameter.load":
            parts = zip(op.source_keys, op.source_offsets, op.result_sizes, strict=True)
            return [*(self._parameter(op, frame, *part) for part in parts), 0]
        if name.startswith(("stream.cmd.", "stream.file.read")):
            self._command(op, frame)
            return [0] * len(op.results)
        if name.startswith("stream."):
            return self._resource(op, operands)
        return evaluate(op, operands)

    def _enter(self, op: ir.OpView, operands: list[Any], frame: Frame) -> Sequence[Any]:
        """Runs an op that has regions."""
        match op.operation.name:
            case "scf.if":
                region = op.regions[0 if operands[0] else 1]
                return self._run(region, [], frame) if len(region.blocks) else []
            case "scf.for":
                carried: Sequence[Any] = operands[3:]
                for index in range(*operands[:3]):
                    carried = self._run(op.regions[0], [index, *carried], frame)
                return carried
            case "scf.while":
                state = self._run(op.regions[0], operands, frame)
                while state[0]:
                    state = self._run(op.regions[1], state[1:], frame)
                    state = self._run(op.regions[0], state, frame)
                return state[1:]
            case "stream.cmd.execute" | "stream.cmd.serial" | "stream.cmd.concurrent":
                self._run(op.regions[0], operands[: len(op.regions[0].blocks[0].arguments)], frame)
                return [0] * len(op.results)
        raise _unsupported(op)

    def _command(self, op: ir.OpView, frame: Frame) -> None:
        def window(buffer: ir.Value, offset: ir.Value, length: ir.Value) -> Array:
            return np.asarray(frame[buffer][frame[offset] :][: frame[length]])

        match op.operation.name:
            case "stream.cmd.dispatch":
                buffers = map(window, op.resources, op.resource_offsets, op.resource_lengths)
                constants = [frame[each] for each in op.uniform_operands]
                workload = [frame[each] for each in op.workload]
                self._device.dispatch(op, constants, list(buffers), workload)
            case "stream.cmd.fill":
                target = window(op.target, op.target_offset, op.target_length)
                pattern = _bytes_of(frame[op.value], op.value.type)
                count = target.size // pattern.size
                self._memory.issue(Command((), lambda _: [np.tile(pattern, count)]), [target])
            case "stream.cmd.copy" | "stream.file.read":
                source = window(op.source, op.source_offset, op.length)
                target = window(op.target, op.target_offset, op.length)
                self._memory.copy(source, target)
            case "stream.cmd.parameter.gather":
                places = op.source_keys, op.source_offsets, op.target_lengths, op.target_offsets
                for key, offset, length, start in zip(*places, strict=True):
                    source = self._parameter(op, frame, key, offset, length)
                    self._memory.copy(source, window(op.target, start, length))
            case _:
                raise _unsupported(op)

    def _parameter(
        self, op: ir.OpView, frame: Frame, key: ir.Value, offset: ir.Value, length: ir.Value
    ) -> Array:
        names = (b"" if each is None else bytes(frame[each]) for each in (op.source_scope, key))
        data = self._constants[parameter_name(*(name.decode() for name in names))]
        return data[frame[offset] :][: frame[length]]

    def _resource(self, op: ir.OpView, operands: list[Any]) -> Sequence[Any]:
        match op.operation.name.removeprefix("stream."), operands:
            case "tensor.import", [view, *_]:
                return [view.data]
            case "tensor.export", [data, *sizes, _]:
                dynamic, kind = iter(sizes), op.source_encoding.value
                shape = tuple(n if n >= 0 else next(dynamic) for n in kind.shape)
                return [BufferView(shape, str(kind.element_type).lstrip("su"), data)]
            case "resource.alloc" | "resource.alloca", [size, *_]:
                if not 0 <= size <= MAX_BUFFER_BYTES:
                    limit = f"the limit is {MAX_BUFFER_BYTES >> 30} GiB"
                    raise OutOfRangeError(f"it needs a buffer of {size} bytes, and {limit}")
                return [np.zeros(size, np.uint8), 0][: len(op.results)]
            case "resource.size", [data]:
                return [data.size]
            case "resource.subview" | "file.constant", [data, _, offset, length]:
                return [data[offset : offset + length]]
            case "resource.try_map", [data, offset, length]:
                return [1, data[offset : offset + length]]
            case "resource.load", [data, _, offset]:
                element = str(op.result.type)
                raw = self._memory.read(data[offset : offset + storage_bytes((), element)])
                return [from_bytes(raw, (), element).item()]
            case "resource.store", [data, _, offset, value]:
                raw = _bytes_of(value, op.value.type)
                self._memory.copy(raw, data[offset : offset + raw.size])
                return []
        raise _unsupported(op)


def _branch(op: ir.OpView, operands: list[Any]) -> tuple[ir.Block, list[Any]]:
    """Gives the block that a branch goes to, and that block's arguments."""
    if op.operation.name == "cf.br":
        return op.successors[0], operands
    if op.operation.name != "cf.cond_br":
        raise _unsupported(op)
    split = 1 + len(op.successors[0].arguments)
    if operands[0]:
        return op.successors[0], operands[1:split]
    return op.successors[1], operands[split:]


def _check(op: ir.OpView, operands: list[Any]) -> None:
    if op.operation.name == "cf.assert":
        if not operands[0]:
            raise OutOfRangeError(op.attributes["msg"].value)
    elif (shape := operands[0].shape) != (wanted := tuple(operands[3:])):
        raise OutOfRangeError(f"{op.message.value} has the shape {shape}, not {wanted}")


def _bytes_of(number: int | float, kind: ir.Type) -> Array:
    return to_bytes(np.array(number).astype(dtype_of(str(kind))), str(kind))


def _unsupported(op: ir.OpView) -> UntraceableError:
    return UntraceableError(f"{op.operation.name} is not supported outside dispatches")
