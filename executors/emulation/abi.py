"""The parts of IREE's ``executable_library.h`` that forwarding a dispatch needs."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_int,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)

VERSIONS = range(64)
LOCAL_MEMORY_PAGE = 4096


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
    )


DispatchFunction = CFUNCTYPE(c_int, c_void_p, POINTER(DispatchState), POINTER(WorkgroupState))
