"""ONNX: imported by IREE's importer, and defined by onnxruntime and ONNX's reference."""

from tuner.frontend.importers.onnx.reading import convert
from tuner.frontend.importers.onnx.runtimes import outputs, single_ops

__all__ = ["convert", "outputs", "single_ops"]
