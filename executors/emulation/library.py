"""One of IREE's embedded libraries: its image in memory, and the structs of its interface."""

import io
import struct
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_int,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from dataclasses import dataclass
from typing import Any

VERSIONS = range(64)
LOCAL_MEMORY_PAGE = 4096

_QUERY = "iree_hal_executable_library_query"


class DispatchState(Structure):
    """What all workgroups of a dispatch share."""

    _fields_ = (
        ("workgroup_size_xy", c_uint32 * 2),
        ("workgroup_size_z", c_uint16),
        ("constant_count", c_uint16),
        ("workgroup_count_xy", c_uint32 * 2),
        ("workgroup_count_z", c_uint16),
        ("max_concurrency", c_uint8),
        ("binding_count", c_uint8),
        ("constants", c_uint64),
        ("bindings", c_uint64),
        ("lengths", c_uint64),
    )

    @property
    def grid(self) -> tuple[int, int, int]:
        """How many workgroups there are along each axis."""
        return (*self.workgroup_count_xy, self.workgroup_count_z)

    def buffers(self) -> list[tuple[int, int]]:
        """Gives the address and the size of each binding."""
        words = c_uint64 * self.binding_count
        return list(
            zip(words.from_address(self.bindings), words.from_address(self.lengths), strict=True)
        )


class WorkgroupState(Structure):
    """The start of what one workgroup is given."""

    _fields_ = (("x", c_uint32), ("y", c_uint32), ("z", c_uint16))


class Attributes(Structure):
    """What one export needs."""

    _fields_ = (("flags", c_uint64), ("local_memory_pages", c_uint16), ("rest", c_uint8 * 54))


class Library(Structure):
    """The start of what a library's query gives."""

    _fields_ = (
        ("header", c_void_p),
        ("imports", c_uint64 * 2),
        ("export_count", c_uint32),
        ("functions", POINTER(c_uint64)),
        ("attributes", POINTER(Attributes)),
        ("parameters_and_occupancy", c_uint64 * 2),
        ("names", POINTER(c_char_p)),
    )


DispatchFunction = CFUNCTYPE(c_int, c_void_p, POINTER(DispatchState), POINTER(WorkgroupState))


@dataclass(frozen=True)
class Image:
    """A library's segments, as they lie from address zero.

    Attributes:
        pointers: The place of each pointer, and the place that it points to.
        riscv_code: The places of the instructions, if they are RISC-V's.
        query: The place of the function that finds the library's tables.
        query_offset: Where that function is in the file.
    """

    data: bytes
    pointers: tuple[tuple[int, int], ...]
    riscv_code: range
    query: int
    query_offset: int

    def at(self, address: int) -> bytearray:
        """Gives the bytes that work at an address."""
        moved = bytearray(self.data)
        for place, pointee in self.pointers:
            struct.pack_into("<Q", moved, place, address + pointee)
        return moved


def read_image(library: bytes) -> Image:
    """Reads an ELF file."""
    from elftools.elf.elffile import ELFFile  # It is slow to import.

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
    (query_offset,) = elf.address_offsets(query["st_value"])
    return Image(bytes(data), pointers, code, query["st_value"], query_offset)
