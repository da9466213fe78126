"""Makes a module for another CPU loadable here, with its dispatches sent to the emulator."""

import ctypes
import functools
import io
import platform
import struct
import zipfile
from typing import Any

from dispatch_ir.target import Target
from executors.emulation.guest import Guest
from executors.emulation.library import LOCAL_MEMORY_PAGE, DispatchFunction, Library, read_image
from executors.emulation.tools import PLACEHOLDER, EmulatorError, tools_for

_FORMATS = {
    "x86_64": b"embedded-elf-x86_64",
    "aarch64": b"embedded-elf-arm_64",
    "riscv64": b"embedded-elf-riscv_64",
}


class Forwarding:
    """A module's emulated libraries. It must outlive the loaded module, and serves one thread.

    Attributes:
        module: The ``.vmfb`` to load. Only its libraries and the name of their format differ.
        instructions: Each dispatch adds those that it executes.
        failure: Why a dispatch failed, which the runtime has no way to pass on.
    """

    def __init__(self, module: bytes, target: Target) -> None:
        self.instructions = 0
        self.failure: str | None = None
        self._tools = tools_for(target)
        self._kept: list[object] = []
        for library in _libraries(module):
            module = module.replace(library, self._stand_in(library))
        theirs, ours = (_counted(_FORMATS[e]) for e in (target.architecture, platform.machine()))
        self.module = module.replace(theirs, ours.ljust(len(theirs), b"\0"))

    def _stand_in(self, library: bytes) -> bytes:
        """Gives a library of the same size whose query finds the mirror of this one's tables."""
        address = struct.pack("<Q", self._export_table(library))
        stand_in = self._tools.stand_in.read_bytes()
        if len(stand_in) > len(library):
            raise EmulatorError("a library of the module is too small to be swapped")
        return stand_in.replace(struct.pack("<Q", PLACEHOLDER), address).ljust(len(library), b"\0")

    def _export_table(self, library: bytes) -> int:
        """Copies a library into this process for its tables, and points its exports at Python."""
        image = read_image(library)
        guest = Guest(self._tools, image)
        copy = ctypes.create_string_buffer(len(image.data))
        start = ctypes.addressof(copy)
        copy.raw = bytes(image.at(start))
        tables = Library.from_address(start + guest.find_tables())
        for export in range(tables.export_count):
            place = tables.functions[export] - start
            local_bytes = tables.attributes[export].local_memory_pages * LOCAL_MEMORY_PAGE
            function = DispatchFunction(functools.partial(self._forward, guest, place, local_bytes))
            tables.functions[export] = ctypes.cast(function, ctypes.c_void_p).value
            self._kept.append(function)
        self._kept.append(copy)
        return ctypes.addressof(tables)

    def _forward(
        self, guest: Guest, place: int, local_bytes: int, _: int, state: Any, workgroup: Any
    ) -> int:
        """Runs a whole dispatch in the place of its first workgroup."""
        group = workgroup.contents
        try:
            if not (group.x or group.y or group.z):
                self.instructions += guest.dispatch(place, state.contents, local_bytes)
        except Exception as error:  # It cannot pass through the runtime's C code.
            self.failure = str(error) or type(error).__name__
            return 1
        return 0


def _libraries(module: bytes) -> set[bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(module)) as archive:
            return {archive.read(name) for name in archive.namelist() if name.endswith(".so")}
    except zipfile.BadZipFile:
        raise EmulatorError("emulation needs --iree-vm-emit-polyglot-zip=true") from None


def _counted(text: bytes) -> bytes:
    """Spells a string as the module's FlatBuffer does."""
    return struct.pack("<I", len(text)) + text
