"""The files that an unmodified ``iree-compile`` reads."""

from results.export.folder import Export, check_writable, read_export, read_exports, write_export

__all__ = ["Export", "check_writable", "read_export", "read_exports", "write_export"]
