"""ONNX: written as linalg by the definitions in ``ops``, and defined by onnxruntime."""

from importers.onnx.conversion import convert
from importers.onnx.runtimes import outputs, peer, single_ops

__all__ = ["convert", "outputs", "peer", "single_ops"]
