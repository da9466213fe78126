"""Links a pipeline's object file, and calls it on this machine with NumPy's arrays."""

import ctypes
import functools
import math
import platform
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from dispatch_ir.sample import Array
from executors.emulation.tools import cached
from executors.toolchain import compiler_path

Region = list[tuple[int, int]]
"""The minimum and the extent of each of Halide's dimensions."""

_TYPE_CODES = {"i": 0, "u": 1, "b": 1, "f": 2}


class PipelineError(Exception):
    """A pipeline did not link, or returned an error."""


@dataclass(frozen=True)
class Port:
    """An input or an output.

    Attributes:
        mins: Where a buffer starts in each of Halide's dimensions. ``None`` for a scalar.
        innermost: The dimension that is contiguous in memory. If it is not the first, as in an
            interleaved image, the array's shape does not describe the order of its elements.
    """

    name: str
    dtype: str
    mins: tuple[int, ...] | None
    innermost: int = 0

    def type_word(self) -> int:
        """Gives the four bytes of a ``halide_type_t``."""
        dtype = np.dtype(self.dtype)
        bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
        return _TYPE_CODES[dtype.kind] | bits << 8 | 1 << 16

    def dimensions(self, shape: Sequence[int]) -> Array:
        """Gives the ``halide_dimension_t`` of a dense array. Its last axis is Halide's first."""
        extents = list(reversed(shape))
        order = sorted(range(len(extents)), key=lambda dim: dim != self.innermost)
        strides = [math.prod(extents[d] for d in order[: order.index(at)]) for at in sorted(order)]
        rows = zip(self.mins or (), extents, strides, [0] * len(extents), strict=True)
        return np.array(list(rows), np.int32)

    def laid_out(self, array: Array) -> Array:
        """Puts an array's elements in the order in which the pipeline reads them."""
        moved = np.moveaxis(array, -1 - self.innermost, -1) if self.innermost else array
        return np.asarray(moved, order="C").reshape(array.shape).view(self.dtype)


class _Buffer(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("type", ctypes.c_uint32),
        ("rank", ctypes.c_int32),
        ("dimensions", ctypes.c_void_p),
        ("padding", ctypes.c_void_p),
    )


def raise_for(code: int, message: str) -> None:
    """Takes what a pipeline has returned, and what it has passed to ``halide_error``."""
    if code:
        raise PipelineError(" ".join(message.split()) or f"the pipeline returned {code}")


def link(*arguments: str | Path) -> None:
    """Runs the linker that comes with IREE."""
    linker = Path(compiler_path()).with_name("iree-lld")
    ended = subprocess.run([linker, "-flavor", "gnu", *arguments], capture_output=True, text=True)
    if ended.returncode:
        raise PipelineError(ended.stderr.strip().partition("\n")[0])


def runtime_object(target: str) -> Path:
    """Gives Halide's runtime for a target."""

    def make(output: Path) -> None:
        import halide as hl

        hl.compile_standalone_runtime(str(output), hl.Target(target))

    return cached("halide-runtime", f"{version('halide')} {target}".encode(), make)


def _library(code: bytes, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code.o").write_bytes(code)
        link("-shared", "-Bsymbolic", Path(folder, "code.o"), "-o", Path(folder, "code.so"))
        return ctypes.CDLL(str(Path(folder, "code.so")), mode)


class _Runtime:
    """All pipelines of a process share it, and so one pool of threads."""

    def __init__(self, threads: int) -> None:
        plain = "arm-64-linux" if platform.machine() == "aarch64" else "x86-64-linux"
        library = _library(runtime_object(plain).read_bytes(), ctypes.RTLD_GLOBAL)
        self.error = ""
        self._handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)(self._note)
        library.halide_set_error_handler(self._handler)
        library.halide_set_num_threads(threads)

    def _note(self, _: object, message: bytes) -> None:
        self.error = message.decode(errors="replace")


_runtime = functools.cache(_Runtime)


class HostFunction:
    """A pipeline that takes an array for each argument."""

    def __init__(self, arguments: Sequence[Port], threads: int, code: bytes) -> None:
        self._arguments, self._runtime = arguments, _runtime(threads)
        self._entry = _library(code).pipeline_argv
        self._bound: dict[tuple[int, ...], tuple[Any, object]] = {}

    def __call__(self, *arrays: Array) -> None:
        key = tuple(map(id, arrays))  # A timed call must not pay for describing its buffers.
        if key not in self._bound:
            pointers, kept = self._describe(arrays, [each.shape for each in arrays])
            self._bound[key] = pointers, (arrays, kept)
        if code := self._entry(self._bound[key][0]):
            raise_for(code, self._runtime.error)

    def regions(self, arrays: Sequence[Array], shapes: Sequence[Sequence[int]]) -> list[Region]:
        """Asks what it needs of each buffer, if they had these shapes. Only scalars are read."""
        pairs = zip(self._arguments, arrays, strict=False)
        scalars = [array if argument.mins is None else None for argument, array in pairs]
        pointers, kept = self._describe([*scalars, *[None] * len(shapes)], shapes)
        raise_for(self._entry(pointers), self._runtime.error)
        return [[(int(row[0]), int(row[1])) for row in rows] for _, rows in kept]

    def _describe(
        self, arrays: Sequence[Array | None], shapes: Sequence[Sequence[int]]
    ) -> tuple[Any, list[tuple[_Buffer, Array]]]:
        """Gives the argument vector, and what it points to."""
        addresses, kept = [], []
        for argument, array, shape in zip(self._arguments, arrays, shapes, strict=False):
            host, rows = None if array is None else array.ctypes.data, argument.dimensions(shape)
            buffer = _Buffer(0, None, host, 0, argument.type_word(), len(shape), rows.ctypes.data)
            addresses.append(host if argument.mins is None else ctypes.addressof(buffer))
            kept.append((buffer, rows))
        return (ctypes.c_void_p * len(addresses))(*addresses), kept
