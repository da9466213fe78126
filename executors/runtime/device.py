"""Loads modules on IREE's CPU devices, and calls their functions."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from iree import runtime as rt
from iree.runtime.flags import parse_flags

from executors.interface import Value
from executors.runtime.buffers import download, upload

Tracer = Callable[[str, list[Any]], None]

_STATUS_SOURCE = re.compile(r"\S+\.(?:c|cc|h|inl):\d+: ")


class ModuleError(Exception):
    """A module did not load, or a call failed."""


class Device:
    """A device on the cores of this process, which may create only one threaded device.

    Args:
        workers: The size of ``local-task``'s pool, or ``None`` for ``local-sync``.
    """

    def __init__(self, workers: int | None) -> None:
        cores = sorted(os.sched_getaffinity(0))
        if workers and workers <= len(cores):
            parse_flags(f"--task_topology_cpu_ids={','.join(map(str, cores[:workers]))}")
        elif workers:
            parse_flags(f"--task_topology_group_count={workers}")
        self.name = "local-task" if workers else "local-sync"
        self.instance = rt.VmInstance()
        self.hal = rt.get_device(self.name)

    @classmethod
    def for_threads(cls, threads: int) -> "Device":
        """Gives the device that code is timed on."""
        return cls(threads if threads > 1 else None)

    def load(self, module: bytes, name: str, tracer: Tracer | None = None) -> "Function":
        """Loads a ``.vmfb``, runs its initializers, and finds one of its functions."""
        with _plain_errors(f"the module does not load on {self.name}"):
            sink = rt.HalModuleDebugSink(tracer) if tracer else None
            hal = rt.create_hal_module(self.instance, self.hal, debug_sink=sink)
            program = rt.VmModule.copy_buffer(self.instance, module)
            context = rt.VmContext(self.instance, [hal, program])
        function = program.lookup_function(name)
        if function is None:
            raise ModuleError(f"the module has no function @{name}")
        return Function(self, context, function)


@dataclass(frozen=True)
class Function:
    """A loaded function."""

    device: Device
    context: Any
    handle: Any

    def arguments(self, inputs: Sequence[Value]) -> Any:
        """Copies inputs to the device. Any function with the same signature takes the result."""
        arguments = rt.VmVariantList(len(inputs))
        for position, value in enumerate(inputs):
            if isinstance(value, np.ndarray):
                arguments.push_ref(upload(self.device.hal, value, self._packed_bits(position)))
            elif isinstance(value, int | np.integer | np.bool_):
                arguments.push_int(int(value))
            else:
                arguments.push_float(float(value))
        return arguments

    def call(self, arguments: Any) -> Any:
        """Calls the function, and leaves its results on the device."""
        results = rt.VmVariantList(1)
        with self._failing():
            self.context.invoke(self.handle, arguments, results)
        return results

    def repeat(self, arguments: Any, calls: int) -> None:
        """Makes calls that each free their results first, as ``iree-benchmark-module``'s do."""
        invoke, handle, new_list = self.context.invoke, self.handle, rt.VmVariantList
        with self._failing():
            for _ in range(calls):
                invoke(handle, arguments, new_list(1))

    def _failing(self) -> contextlib.AbstractContextManager[None]:
        return _plain_errors(f"the call failed on {self.device.name}")

    def _packed_bits(self, position: int) -> int | None:
        """Finds whether an input's elements are narrower than a byte, which no dtype tells."""
        declaration = self.handle.reflection.get("iree.abi.declaration", "")
        found = re.search(rf"%input{position}: tensor<(?:[\d?]+x)*[su]?i([24])\b", declaration)
        return int(found[1]) if found else None


def values_of(results: Any) -> tuple[Value, ...]:
    """Copies the results of a call from the device."""
    variants = (results.get_variant(position) for position in range(len(results)))
    return tuple(
        download(variant.deref(rt.HalBufferView)) if isinstance(variant, rt.VmRef) else variant
        for variant in variants
    )


@contextlib.contextmanager
def _plain_errors(what: str) -> Iterator[None]:
    """Cuts one of the runtime's errors down to its cause."""
    try:
        yield
    except (RuntimeError, ValueError, IndexError) as error:
        cause = _STATUS_SOURCE.split(str(error))[:2][-1].strip().partition("\n")[0]
        raise ModuleError(f"{what}: {cause.rstrip('; ')}") from None
