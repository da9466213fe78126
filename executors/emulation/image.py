"""Lays one of IREE's embedded libraries out in memory. They have only relative relocations."""

import io
import struct
from dataclasses import dataclass
from typing import Any

_QUERY = "iree_hal_executable_library_query"


@dataclass(frozen=True)
class Image:
    """A library's segments, as they lie from address zero.

    Attributes:
        pointers: The place of each pointer, and the place that it points to.
        riscv_code: The places of the instructions, if they are RISC-V's.
        query: The place of the function that finds the library's tables.
    """

    data: bytes
    pointers: tuple[tuple[int, int], ...]
    riscv_code: range
    query: int

    def at(self, address: int) -> bytearray:
        """Gives the bytes that work at an address."""
        moved = bytearray(self.data)
        for place, pointee in self.pointers:
            struct.pack_into("<Q", moved, place, address + pointee)
        return moved


def read_image(library: bytes) -> Image:
    """Reads an ELF file."""
    from elftools.elf.elffile import ELFFile  # It comes with the extra.

    elf: Any = ELFFile(io.BytesIO(library))
    segments = list(elf.iter_segments("PT_LOAD"))
    data = bytearray(max(each["p_vaddr"] + each["p_memsz"] for each in segments))
    for each in segments:
        data[each["p_vaddr"] : each["p_vaddr"] + each["p_filesz"]] = each.data()
    relocations = elf.get_section_by_name(".rela.dyn").iter_relocations()
    (query,) = elf.get_section_by_name(".dynsym").get_symbol_by_name(_QUERY)
    pointers = tuple((each["r_offset"], each["r_addend"]) for each in relocations)
    text = elf.get_section_by_name(".text")
    size = text["sh_size"] if elf["e_machine"] == "EM_RISCV" else 0
    code = range(text["sh_addr"], text["sh_addr"] + size)
    return Image(bytes(data), pointers, code, query["st_value"])
