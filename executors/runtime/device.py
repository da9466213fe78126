"""Loads modules on IREE's CPU devices, and calls their functions."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from iree import runtime as rt
from iree.runtime.flags import parse_flags

from executors.emulation.forwarding import Forwarding
from executors.interface import Timing, Value
from executors.runtime.buffers import download, upload
from executors.sample import NO_WEIGHTS, Weights
from search_spaces.target import Target

_MOST_WEIGHT_BYTES = 64 << 20
_MOST_COPIES = 128
_STATUS_SOURCE = re.compile(r"\S+\.(?:c|cc|h|inl):\d+: ")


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
        self._emulated = target if target and target.is_counted else None
        cores = sorted(os.sched_getaffinity(0))
        if workers and workers <= len(cores):
            parse_flags(f"--task_topology_cpu_ids={','.join(map(str, cores[:workers]))}")
        elif workers:
            parse_flags(f"--task_topology_group_count={workers}")
        if workers and target:
            parse_flags(worker_memory_flag(target))
        self.name = "local-task" if workers else "local-sync"
        self.instance = rt.VmInstance()
        self.hal = rt.get_driver(self.name).create_default_device(["debug"] if poisoned else None)

    @classmethod
    def for_threads(cls, threads: int, target: Target | None = None) -> "Device":
        """Gives the device that code is timed on."""
        return cls(threads if threads > 1 else None, target)

    def load(self, module: bytes, name: str) -> "Function":
        """Loads a ``.vmfb``, runs its initializers, and finds one of its functions."""
        forwarding = Forwarding(module, self._emulated) if self._emulated else None
        with _plain_errors(f"the module does not load on {self.name}", forwarding):
            hal = rt.create_hal_module(self.instance, self.hal)
            program = rt.VmModule.copy_buffer(
                self.instance, forwarding.module if forwarding else module
            )
            context = rt.VmContext(self.instance, [hal, program])
        function = program.lookup_function(name)
        if function is None:
            raise ModuleError(f"the module has no function @{name}")
        return Function(self, context, function, forwarding)


@dataclass(frozen=True)
class Function:
    """A loaded function. It has a ``forwarding`` if its dispatches are emulated."""

    device: Device
    context: Any
    handle: Any
    forwarding: Forwarding | None

    def arguments(self, inputs: Sequence[Value]) -> Any:
        """Copies inputs to the device. Any function with the same signature takes the result."""
        return self.argument_cycle(inputs, NO_WEIGHTS)[0]

    def argument_cycle(self, inputs: Sequence[Value], weights: Weights) -> list[Any]:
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
            return upload(self.device.hal, value, self._packed_bits(position))
        return value

    def call(self, arguments: Any) -> Any:
        """Calls the function, and leaves its results on the device."""
        results = rt.VmVariantList(1)
        if self.forwarding:
            self.forwarding.instructions = 0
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
        """Gives the instructions of the last emulated ``call``. Like any cost, it is above zero."""
        assert self.forwarding
        count = max(1, self.forwarding.instructions)
        return Timing(count, (count,), noise=0.0, exact=True)

    def _failing(self) -> contextlib.AbstractContextManager[None]:
        return _plain_errors(f"the call failed on {self.device.name}", self.forwarding)

    def _packed_bits(self, position: int) -> int | None:
        """Finds whether an input's elements are narrower than a byte, which no dtype tells."""
        declaration = self.handle.reflection.get("iree.abi.declaration", "")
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
