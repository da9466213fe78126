"""TFLite: imported by Arm's converter to TOSA, and defined by LiteRT."""

from tuner.programs.importers.tflite.reading import convert
from tuner.programs.importers.tflite.runtimes import outputs, single_ops

__all__ = ["convert", "outputs", "single_ops"]
