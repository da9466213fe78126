"""Turns models, and programs with parameter archives, into plain MLIR bytecode."""

from tuner.programs.importers.formats import Format, Model, SingleOp, format_of
from tuner.programs.importers.running import ask, import_program

__all__ = ["Format", "Model", "SingleOp", "ask", "format_of", "import_program"]
