"""Turns ONNX and TFLite models, and programs with parameter archives, into plain MLIR bytecode."""

from tuner.programs.importers.formats import format_of
from tuner.programs.importers.running import import_program

__all__ = ["format_of", "import_program"]
