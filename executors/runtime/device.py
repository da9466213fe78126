"""Loads modules on IREE's CPU devices, moves arrays there and back, and calls functions."""

import contextlib
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import ml_dtypes
import numpy as np
from iree import runtime as rt
from iree.runtime.flags import parse_flags

from dispatch_ir.archives import open_archive
from dispatch_ir.sample import NO_WEIGHTS, Array, Value, WeightOperands
from dispatch_ir.storage import pack, unpack
from dispatch_ir.target import Target
from executors.base import Timing
from executors.bundle import Module, bundled
from executors.emulation.forwarding import Forwarding, Watch
from executors.spill import in_huge_pages

_MOST_WEIGHT_BYTES = 64 << 20
_MOST_COPIES = 128
_STATUS_SOURCE = re.compile(r"\S+\.(?:c|cc|h|inl):\d+: ")

_Type = rt.HalElementType
_DTYPES: dict[int, np.dtype[Any]] = {
    int(element_type): np.dtype(dtype)
    for element_type, dtype in {
        _Type.BOOL_8: np.bool_,
        _Type.FLOAT_16: np.float16,
        _Type.FLOAT_32: np.float32,
        _Type.FLOAT_64: np.float64,
        _Type.COMPLEX_64: np.complex64,
        _Type.COMPLEX_128: np.complex128,
        _Type.BFLOAT_16: ml_dtypes.bfloat16,
        _Type.FLOAT_8_E4M3_FN: ml_dtypes.float8_e4m3fn,
        _Type.FLOAT_8_E4M3_FNUZ: ml_dtypes.float8_e4m3fnuz,
        _Type.FLOAT_8_E5M2: ml_dtypes.float8_e5m2,
        _Type.FLOAT_8_E5M2_FNUZ: ml_dtypes.float8_e5m2fnuz,
        _Type.FLOAT_8_E8M0_FNU: ml_dtypes.float8_e8m0fnu,
    }.items()
}
_ELEMENT_TYPES = {dtype: element_type for element_type, dtype in _DTYPES.items()}

# The low byte of an element type is its width in bits, and the rest is its kind.
_WIDTH = 0xFF
_SIGNLESS = int(_Type.INT_8) & ~_WIDTH
_UNSIGNED = int(_Type.UINT_8) & ~_WIDTH


class ModuleError(Exception):
    """A module did not load, or a call failed."""


def worker_memory_flag(target: Target) -> str:
    """Gives workers only the local memory that a target states. Zero would mean their L2's size."""
    return f"--task_worker_local_memory={target.worker_memory_bytes or 1}"


class Device:
    """A device on the cores of this process. A process can have only one size of pool.

    Args:
        workers: The size of ``local-task``'s pool, or ``None`` for ``local-sync``.
        target: What its modules are built for. Workers have only the local memory that it states.
        poisoned: Whether new buffers hold ``0xCD`` bytes and not zeros, so that an element that
            is never written cannot be right by luck. Only ``local-sync`` does this for outputs.
    """

    def __init__(
        self, workers: int | None, target: Target | None = None, *, poisoned: bool = False
    ) -> None:
        self._target = target
        cores = sorted(os.sched_getaffinity(0))
        if workers and workers <= len(cores):
            parse_flags(f"--task_topology_cpu_ids={','.join(map(str, cores[:workers]))}")
        elif workers:
            parse_flags(f"--task_topology_group_count={workers}")
        if workers and target:
            parse_flags(worker_memory_flag(target))
        self.name = "local-task" if workers else "local-sync"
        self.instance = rt.VmInstance()
        self.hal = rt.get_driver(self.name).create_default_device(
            ["debug" if poisoned else "caching"]
        )

    @classmethod
    def for_threads(cls, threads: int, target: Target | None = None) -> "Device":
        """Gives the device that code is timed on."""
        return cls(threads if threads > 1 else None, target)

    def load(self, module: Module, name: str, watch: Watch | None = None) -> "LoadedFunction":
        """Loads a ``.vmfb``, runs its initializers, and finds one of its functions."""
        data, archives, target = bundled(module).module, bundled(module).archives, self._target
        is_forwarded = target and (watch or target.is_counted)
        forwarding = Forwarding(data, target, watch) if target and is_forwarded else None
        code = forwarding.module if forwarding else in_huge_pages(data)
        with _plain_errors(f"the module does not load on {self.name}", forwarding):
            imports = [rt.create_hal_module(self.instance, self.hal)]
            if providers := [
                open_archive(a.data.path, a.kind).create_provider(a.scope) for a in archives
            ]:
                imports.append(rt.create_io_parameters_module(self.instance, *providers))
            program = rt.VmModule.wrap_buffer(self.instance, code)
            context = rt.VmContext(self.instance, [*imports, program])
        function = program.lookup_function(name)
        if function is None:
            raise ModuleError(f"the module has no function @{name}")
        return LoadedFunction(self, context, function, forwarding)


@dataclass(frozen=True)
class LoadedFunction:
    """A loaded function. It has a ``forwarding`` if its dispatches are emulated or watched."""

    device: Device
    context: Any
    handle: Any
    forwarding: Forwarding | None

    def arguments(self, inputs: Sequence[Value]) -> Any:
        """Copies inputs to the device. Any function with the same signature takes the result."""
        return self.argument_cycle(inputs, NO_WEIGHTS)[0]

    def argument_cycle(self, inputs: Sequence[Value], weights: WeightOperands) -> list[Any]:
        """Gives arguments to use in turn, so that weights come from as far as in their model."""
        own = sum(np.asarray(inputs[position]).nbytes for position in weights.positions)
        total = min(weights.model_bytes, _MOST_WEIGHT_BYTES)
        shared = [self._uploaded(position, value) for position, value in enumerate(inputs)]
        cycle = [_listed(shared)]
        for _ in range(min(total // own, _MOST_COPIES) - 1 if own else 0):
            fresh = {at: self._uploaded(at, inputs[at]) for at in weights.positions}
            cycle.append(_listed([fresh.get(at, each) for at, each in enumerate(shared)]))
        return cycle

    def _uploaded(self, position: int, value: Value) -> Any:
        if isinstance(value, np.ndarray):
            return upload(self.device.hal, value, packed_bits(self.handle, position))
        return value

    def call(self, arguments: Any) -> Any:
        """Calls the function, and leaves its results on the device."""
        results = rt.VmVariantList(1)
        if self.forwarding:
            self.forwarding.cost = 0
        with self._failing():
            self.context.invoke(self.handle, arguments, results)
        return results

    def repeat(self, arguments: Iterator[Any], calls: int) -> None:
        """Makes calls that each free their results first, as ``iree-benchmark-module``'s do."""
        invoke, handle, new_list = self.context.invoke, self.handle, rt.VmVariantList
        with self._failing():
            for each in islice(arguments, calls):
                invoke(handle, each, new_list(1))

    def last_count(self) -> Timing:
        """Gives the instructions of the last emulated ``call``."""
        assert self.forwarding
        return Timing.of_count(round(self.forwarding.cost))

    def _failing(self) -> contextlib.AbstractContextManager[None]:
        return _plain_errors(f"the call failed on {self.device.name}", self.forwarding)


def packed_bits(function: Any, position: int) -> int | None:
    """Finds whether an input's elements are narrower than a byte, which no dtype tells."""
    declaration = function.reflection.get("iree.abi.declaration", "")
    found = re.search(rf"%input{position}: tensor<(?:[\d?]+x)*[su]?i([24])\b", declaration)
    return int(found[1]) if found else None


def _listed(values: Sequence[Any]) -> Any:
    arguments = rt.VmVariantList(len(values))
    for value in values:
        if isinstance(value, int | np.integer | np.bool_):
            arguments.push_int(int(value))
        elif isinstance(value, float | np.floating):
            arguments.push_float(float(value))
        else:
            arguments.push_ref(value)
    return arguments


def values_of(results: Any) -> tuple[Value, ...]:
    """Copies the results of a call from the device."""
    variants = (results.get_variant(position) for position in range(len(results)))
    return tuple(
        download(variant.deref(rt.HalBufferView)) if isinstance(variant, rt.VmRef) else variant
        for variant in variants
    )


@contextlib.contextmanager
def _plain_errors(what: str, forwarding: Forwarding | None) -> Iterator[None]:
    """Cuts one of the runtime's errors down to its cause."""
    try:
        yield
    except (RuntimeError, ValueError, IndexError) as error:
        if forwarding and forwarding.failure:
            raise ModuleError(forwarding.failure) from None
        cause = _STATUS_SOURCE.split(str(error))[:2][-1].strip().partition("\n")[0]
        raise ModuleError(f"{what}: {cause.rstrip('; ')}") from None


def upload(device: Any, array: Array, packed_bits: int | None = None) -> Any:
    """Copies an array into a new buffer view, as integers of ``packed_bits`` if that is given."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if packed_bits:
        data, element_type = pack(data, packed_bits), _SIGNLESS | packed_bits
    elif array.dtype.kind in "iu":
        element_type = _SIGNLESS | array.itemsize * 8
    else:
        element_type = _ELEMENT_TYPES[array.dtype]
    buffer = device.allocator.allocate_buffer_copy(
        memory_type=rt.MemoryType.DEVICE_LOCAL | rt.MemoryType.HOST_VISIBLE,
        allowed_usage=rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING,
        device=device,
        buffer=data if data.size else np.zeros(1, np.uint8),
    )
    return rt.HalBufferView(buffer, array.shape, element_type)


def download(view: Any) -> Array:
    """Copies a buffer view into a new array."""
    shape, element_type = tuple(view.shape), int(view.element_type)
    count, bits = math.prod(shape), element_type & _WIDTH
    size = math.ceil(count * bits / 8)
    data: Array = np.zeros(size, np.uint8)
    if size:
        data[:] = view.map().asarray([size], np.dtype(np.uint8))
    if element_type == int(_Type.BOOL_8):
        return data.astype(np.bool_).reshape(shape)
    if element_type in _DTYPES:
        return data.view(_DTYPES[element_type]).reshape(shape)
    kind = "u" if element_type & ~_WIDTH == _UNSIGNED else "i"
    if bits < 8:
        return unpack(data, bits, signed=kind == "i")[:count].reshape(shape)
    return data.view(f"{kind}{bits // 8}").reshape(shape)
