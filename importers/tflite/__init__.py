"""TFLite: converted to TOSA, and defined by LiteRT."""

from importers.tflite.reading import convert
from importers.tflite.runtimes import outputs, peer, single_ops

__all__ = ["convert", "outputs", "peer", "single_ops"]
