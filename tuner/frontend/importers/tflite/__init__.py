"""TFLite: imported by Arm's converter to TOSA, and defined by LiteRT."""

from tuner.frontend.importers.tflite.reading import convert
from tuner.frontend.importers.tflite.runtimes import outputs, single_ops

__all__ = ["convert", "outputs", "single_ops"]
