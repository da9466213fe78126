"""Sends a module's dispatches through Python: to the emulator, or to be watched as they run."""

import ctypes
import io
import itertools
import math
import mmap
import platform
import struct
import time
import zipfile
from collections.abc import Callable
from functools import partial
from typing import Any

from dispatch_ir.target import Target
from executors.emulation.guest import Guest
from executors.emulation.library import (
    LOCAL_MEMORY_PAGE,
    VERSIONS,
    DispatchFunction,
    DispatchState,
    Image,
    Library,
    read_image,
)
from executors.emulation.tools import PLACEHOLDER, EmulatorError, tools_for
from executors.spill import Data, Spilled, in_huge_pages
from executors.toolchain import CPU_QUERY

_FORMATS = {
    "x86_64": b"embedded-elf-x86_64",
    "aarch64": b"embedded-elf-arm_64",
    "riscv64": b"embedded-elf-riscv_64",
}
_RETURNING = {
    "x86_64": (b"\x48\xb8", b"\xc3"),  # mov rax, ADDRESS; ret
    "aarch64": (struct.pack("<2I", 0x58000040, 0xD65F03C0), b""),  # ldr x0, #8; ret; ADDRESS
}
"""The code before and after an address that makes a function return it."""

_Query = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p)
_Dispatcher = Callable[[Any, Any, Any], float]
"""Takes the arguments of the first workgroup, runs all workgroups, and gives their cost."""

Watch = Callable[[str, DispatchState, Callable[[], float]], None]
"""Is given a dispatch's name and state, and must call the function that runs and measures it."""


class Forwarding:
    """A module's libraries, run from here. It must outlive the module, and serves one thread.

    Attributes:
        module: The ``.vmfb`` to load. Only its libraries and the name of their format differ.
        cost: Each dispatch adds the instructions or seconds of the target's busiest thread.
        failure: Why a dispatch failed, which the runtime has no way to pass on.
    """

    def __init__(self, module: Data, target: Target, watch: Watch | None = None) -> None:
        self.cost = 0.0
        self.failure: str | None = None
        self.module = in_huge_pages(module)
        self._target, self._watch = target, watch
        self._kept: list[object] = []
        libraries = _libraries(module)
        for library in libraries:
            self._replace(library, self._stand_in(library))
        if target.is_counted:
            if not libraries and self.module.find(b"\x7fELF", 0) >= 0:
                raise EmulatorError("emulation needs --iree-vm-emit-polyglot-zip=true")
            self._replace(
                CPU_QUERY.encode(), CPU_QUERY.upper().encode()
            )  # This machine's features do not count.
            architectures = target.architecture, platform.machine()
            self._replace(*(_counted(_FORMATS[each]) for each in architectures))

    def _replace(self, old: bytes, new: bytes) -> None:
        at = -1
        while (at := self.module.find(old, at + 1)) >= 0:
            self.module[at : at + len(old)] = new.ljust(len(old), b"\0")

    def _stand_in(self, library: bytes) -> bytes:
        """Gives a library whose query finds the mirror of this one's tables."""
        image = read_image(library)
        address = struct.pack("<Q", self._mirror(image))
        if not self._target.is_counted:
            code = address.join(_RETURNING[platform.machine()])
            return library[: image.query_offset] + code + library[image.query_offset + len(code) :]
        stand_in = tools_for(self._target).stand_in.read_bytes()
        if len(stand_in) > len(library):
            raise EmulatorError("a library of the module is too small to be swapped")
        return stand_in.replace(struct.pack("<Q", PLACEHOLDER), address)

    def _mirror(self, image: Image) -> int:
        """Copies a library to this process, points its exports at Python, and finds its tables."""
        guest = Guest(tools_for(self._target), image) if self._target.is_counted else None
        access = mmap.PROT_READ | mmap.PROT_WRITE | (0 if guest else mmap.PROT_EXEC)
        copy = mmap.mmap(-1, len(image.data), mmap.MAP_PRIVATE, access)
        start = ctypes.addressof(ctypes.c_char.from_buffer(copy))
        copy.write(image.at(start))
        answers = (_Query(start + image.query)(version, None) for version in VERSIONS)
        tables = Library.from_address(
            start + guest.find_tables() if guest else next(filter(None, answers))
        )
        for export in range(tables.export_count):
            address = tables.functions[export]
            local_bytes = tables.attributes[export].local_memory_pages * LOCAL_MEMORY_PAGE
            dispatcher: _Dispatcher = (
                partial(_emulate, guest, address - start, local_bytes)
                if guest
                else partial(_execute, DispatchFunction(address))
            )
            name = tables.names[export].decode(errors="replace") if tables.names else ""
            function = DispatchFunction(partial(self._forward, name, dispatcher))
            tables.functions[export] = ctypes.cast(function, ctypes.c_void_p).value
            self._kept.append(function)
        self._kept.append(copy)
        return ctypes.addressof(tables)

    def _forward(
        self, name: str, dispatcher: _Dispatcher, environment: int, state: Any, workgroup: Any
    ) -> int:
        """Runs a whole dispatch in the place of its first workgroup."""
        group = workgroup.contents
        if group.x or group.y or group.z:
            return 0

        def run() -> float:
            groups = math.prod(state.contents.grid)
            busiest = math.ceil(groups / self._target.threads) / groups
            cost = busiest * dispatcher(environment, state, workgroup)
            self.cost += cost
            return cost

        try:
            if self._watch:
                self._watch(name, state.contents, run)
            else:
                run()
        except Exception as error:  # It cannot pass through the runtime's C code.
            self.failure = str(error) or type(error).__name__
            return 1
        return 0


def _emulate(guest: Guest, place: int, local_bytes: int, _: int, state: Any, __: Any) -> float:
    return guest.dispatch(place, state.contents, local_bytes)


def _execute(function: Any, environment: int, state: Any, workgroup: Any) -> float:
    group, seconds = workgroup.contents, 0.0
    for position in itertools.product(*map(range, reversed(state.contents.grid))):
        group.z, group.y, group.x = position
        start = time.perf_counter()
        if function(environment, state, workgroup):
            raise EmulatorError("a workgroup failed")
        seconds += time.perf_counter() - start
    group.x = group.y = group.z = 0
    return seconds


def _libraries(module: Data) -> set[bytes]:
    """Finds none in a module that is no ZIP archive."""
    try:
        file = module.path if isinstance(module, Spilled) else io.BytesIO(module)
        with zipfile.ZipFile(file) as archive:
            return {archive.read(name) for name in archive.namelist() if name.endswith(".so")}
    except zipfile.BadZipFile:
        return set()


def _counted(text: bytes) -> bytes:
    """Spells a string as the module's FlatBuffer does."""
    return struct.pack("<I", len(text)) + text
