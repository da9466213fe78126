"""The files that an unmodified ``iree-compile`` reads."""

from results.export.folder import (
    MODULE,
    PROGRAM,
    STALE,
    Export,
    check_writable,
    other_exports,
    read_export,
    read_exports,
    stale_folders,
    write_export,
    write_files,
)

__all__ = [
    "MODULE",
    "PROGRAM",
    "STALE",
    "Export",
    "check_writable",
    "other_exports",
    "read_export",
    "read_exports",
    "stale_folders",
    "write_export",
    "write_files",
]
