"""Runs a pipeline's object file under ``qemu-hexagon``, and counts its packets."""

import functools
import os
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dispatch_ir.elements import round_up
from dispatch_ir.sample import Array
from dispatch_ir.target import HEXAGON
from executors.emulation.tools import built_by_zig, counter_for, emulator_for
from executors.processes.supervisor import describe_exit
from halide_kernels.calling import PipelineError, Port, link, raise_for, runtime_object

TARGET = "hexagon-32-noos-hvx_128-hvx_v66"
"""The latest HVX that QEMU 7.2 has."""

_BASE = 0x6000_0000
_HEADER = struct.Struct("<QQi")
_BUFFER = struct.Struct("<QIIQIiII")
_VECTOR_BYTES = 128
_PAGE = 1 << 16
_STACK_BYTES = 64 << 20


@functools.cache
def support() -> tuple[str, Path, Path, Path]:
    """Gives the emulator, its plugin, and the two objects that a pipeline is linked with."""
    emulator = emulator_for(HEXAGON)
    runner = built_by_zig(
        Path(__file__).with_name("hexagon_runner.c"),
        *("build-obj", "-target", "hexagon-linux-none", "-mcpu", "hexagonv62", "-OReleaseFast"),
        *("-fcompiler-rt", "-fstrip", "-fno-PIC", "-ffunction-sections", "-femit-bin=output"),
        *(f"-DBASE={_BASE}u", "-cflags", "-ffreestanding", "-G0", "-fno-stack-protector", "--"),
    )
    return emulator, counter_for(emulator, 0), runner, runtime_object(TARGET)


class HexagonFunction:
    """A pipeline that takes an array for each argument, and returns the packets that it ran."""

    def __init__(self, arguments: Sequence[Port], outputs: int, code: bytes) -> None:
        self._arguments, self._outputs = arguments, outputs
        self._emulator, self._plugin, *objects = support()
        self._folder = tempfile.TemporaryDirectory()
        own, self._program = (Path(self._folder.name, name) for name in ("code.o", "program"))
        own.write_bytes(code)
        link("-static", "--gc-sections", own, *objects, "-o", self._program)

    def __call__(self, *arrays: Array) -> int:
        memory, places = self._lay_out(arrays)
        plugin = str(self._plugin).replace(",", ",,")
        with open(os.memfd_create("guest"), "w+b", buffering=0) as file:  # noqa: PTH123
            file.write(memory)
            ended = subprocess.run(
                [
                    self._emulator,
                    "-s",
                    str(_STACK_BYTES),
                    "-plugin",
                    f"{plugin},fd=0",
                    self._program,
                ],
                stdin=file,
                capture_output=True,
                env={},
            )
            file.seek(0)
            file.readinto(memory)
        message = ended.stderr.decode(errors="replace").strip()
        if ended.returncode:
            raise PipelineError(f"the emulator {describe_exit(ended.returncode)}: {message}")
        _, packets, code = _HEADER.unpack_from(memory)
        raise_for(code, message)
        for array, place in list(zip(arrays, places, strict=True))[-self._outputs :]:
            array[...] = np.frombuffer(memory, array.dtype, array.size, place).reshape(array.shape)
        return int(packets)

    def _lay_out(self, arrays: Sequence[Array]) -> tuple[bytearray, list[int]]:
        """Gives the shared memory, and where in it each array lies. HVX may read beyond one."""
        memory, places = bytearray(_HEADER.size + 4 * len(arrays)), []

        def append(data: bytes) -> int:
            start = round_up(len(memory), _VECTOR_BYTES) + _VECTOR_BYTES
            memory.extend(bytes(start - len(memory)) + data + bytes(_VECTOR_BYTES))
            return start

        for at, (argument, array) in enumerate(zip(self._arguments, arrays, strict=True)):
            places.append(place := append(array.tobytes()))
            if argument.mins is not None:
                rows = _BASE + append(argument.dimensions(array.shape).tobytes())
                word = argument.type_word()
                place = append(_BUFFER.pack(0, 0, _BASE + place, 0, word, array.ndim, rows, 0))
            struct.pack_into("<I", memory, _HEADER.size + 4 * at, _BASE + place)
        return memory.ljust(round_up(len(memory), _PAGE), b"\0"), places
