"""Turns models, and programs with parameter archives, into plain MLIR bytecode."""

from tuner.frontend.importers.formats import Format, Model, SingleOp, format_of
from tuner.frontend.importers.running import ask, import_program, import_with_archive

__all__ = [
    "Format",
    "Model",
    "SingleOp",
    "ask",
    "format_of",
    "import_program",
    "import_with_archive",
]
