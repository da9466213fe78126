"""One emulated process, which holds one library and runs its dispatches."""

import contextlib
import ctypes
import mmap
import os
import struct
import subprocess
import weakref
from collections.abc import Sequence

from dispatch_ir.elements import round_up
from executors.emulation.library import VERSIONS, DispatchState, Image
from executors.emulation.tools import BASE, IMAGE_START, EmulatorError, Tools
from executors.emulation.trampolines import divert
from executors.processes.supervisor import describe_exit

_PAGE = 1 << 16
_COUNT = slice(8)
"""The shared memory holds the plugin's count, any trampolines, the library, and then operands."""

_ALIGNMENT = 64
_POISON = b"\x7f"


class Guest:
    """Places are counted from the start of the library. The process ends with this object."""

    def __init__(self, tools: Tools, image: Image) -> None:
        self._image = image
        self._file = os.memfd_create("guest")
        os.ftruncate(self._file, _PAGE)
        self._memory = mmap.mmap(self._file, _PAGE)
        self._end = IMAGE_START
        library = image.at(BASE + IMAGE_START)
        trampolines = divert(library, image.riscv_code, IMAGE_START - _COUNT.stop)
        self._append(library)
        self._memory[IMAGE_START - len(trampolines) : IMAGE_START] = trampolines
        self._operands_start = round_up(self._end, _PAGE)
        plugin = str(tools.plugin).replace(",", ",,")
        self._process = subprocess.Popen(
            [*tools.emulator, "-plugin", f"{plugin},fd={self._file}", tools.runner],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[self._file],
            env={},
        )
        weakref.finalize(self, _close, self._process, self._file)

    def find_tables(self) -> int:
        """Gives the place of the library's description of itself."""
        # A library answers only to its own version.
        for version in VERSIONS:
            if address := self._call(self._image.query, version=version):
                return address - BASE - IMAGE_START
        raise EmulatorError("the library is of an unknown version")

    def dispatch(self, function: int, state: DispatchState, local_bytes: int) -> int:
        """Runs all workgroups on copies of the bindings, and gives the instructions executed."""
        self._memory[_COUNT] = bytes(8)
        self._end = self._operands_start
        starts, lengths = zip(*state.buffers(), strict=True)
        before = {start: ctypes.string_at(start, size) for start, size in _spans(starts, lengths)}
        copies = {start: self._append(data, start % _ALIGNMENT) for start, data in before.items()}
        owners = [max(each for each in copies if each <= start) for start in starts]
        moved = [copies[owner] + start - owner for owner, start in zip(owners, starts, strict=True)]
        own = DispatchState.from_buffer_copy(state)
        own.constants = self._append(ctypes.string_at(state.constants, 4 * state.constant_count))
        own.bindings, own.lengths = self._append(_words(moved)), self._append(_words(lengths))
        address, local = self._append(bytes(own)), self._append(_POISON * local_bytes)
        if self._call(function, address, 0, local, local_bytes):
            raise EmulatorError("a workgroup failed")
        for start, data in before.items():
            offset = copies[start] - BASE
            if (after := self._memory[offset : offset + len(data)]) != data:
                ctypes.memmove(start, after, len(after))
        return int.from_bytes(self._memory[_COUNT], "little")

    def _append(self, data: bytes | bytearray, misalignment: int = 0) -> int:
        """Copies bytes to the shared memory, and gives their address in the guest."""
        start = round_up(self._end, _ALIGNMENT) + misalignment
        self._end = start + len(data)
        if self._end + _ALIGNMENT > len(self._memory):
            self._memory.resize(round_up(self._end + _ALIGNMENT, _PAGE))
        self._memory[start : self._end] = data
        return BASE + start

    def _call(
        self, function: int, state: int = 0, version: int = 0, local: int = 0, local_bytes: int = 0
    ) -> int:
        process, address = self._process, BASE + IMAGE_START + function
        assert process.stdin and process.stdout and process.stderr
        request = [self._file, len(self._memory), address, state, version, local, local_bytes]
        with contextlib.suppress(BrokenPipeError):  # The read below finds out why.
            process.stdin.write(_words(request))
        if answer := process.stdout.read(8):
            return int.from_bytes(answer, "little")
        stderr_tail = process.stderr.read().decode(errors="replace").strip().splitlines()[-1:]
        raise EmulatorError(
            ": ".join([f"the emulator {describe_exit(process.wait())}", *stderr_tail])
        )


def _spans(starts: Sequence[int], lengths: Sequence[int]) -> list[tuple[int, int]]:
    """Joins bindings that overlap, so that they still do in the guest."""
    spans: list[tuple[int, int]] = []
    for start, length in sorted(zip(starts, lengths, strict=True)):
        if spans and start <= sum(spans[-1]):
            first, size = spans.pop()
            start, length = first, max(size, start + length - first)
        spans.append((start, length))
    return spans


def _words(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def _close(process: "subprocess.Popen[bytes]", file: int) -> None:
    with process:
        process.kill()
    os.close(file)
