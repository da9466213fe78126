"""The model formats, and the extra that each needs."""

from dataclasses import dataclass
from pathlib import Path

from executors.extras import install_command
from tuner.errors import InputError


@dataclass(frozen=True)
class Format:
    """A kind of model file.

    Attributes:
        extra: Also the file's suffix, and the name of the module here whose ``convert`` reads it.
        packages: What the extra installs, by import name.
    """

    name: str
    extra: str
    packages: tuple[str, ...]

    def require_installed(self) -> None:
        """Raises an ``InputError`` with the install command if the extra is missing."""
        if command := install_command(self.extra, self.packages):
            raise InputError(f"{self.name} models need the extra '{self.extra}': run {command}")


_FORMATS = (
    Format("ONNX", "onnx", ("onnx",)),
    Format("TFLite", "tflite", ("tflite", "tosa_converter_for_tflite")),
)


def format_of(path: Path) -> Format | None:
    """Tells a model by its suffix. Any other file is taken for MLIR."""
    return next((each for each in _FORMATS if path.suffix.lower() == f".{each.extra}"), None)
