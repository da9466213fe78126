"""The model formats, and the extra that each needs."""

import importlib.util
import shlex
from dataclasses import dataclass
from pathlib import Path

from tuner.errors import InputError

_PROJECT = Path(__file__).parents[3]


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
        if not all(map(importlib.util.find_spec, self.packages)):
            is_checkout = (_PROJECT / "pyproject.toml").exists()
            project = _PROJECT if is_checkout else "/path/to/lowering-tuner"
            command = shlex.join(["pip", "install", f"{project}[{self.extra}]"])
            raise InputError(f"{self.name} models need the extra '{self.extra}': run {command}")


_FORMATS = (
    Format("ONNX", "onnx", ("onnx",)),
    Format("TFLite", "tflite", ("tflite", "tosa_converter_for_tflite")),
)


def format_of(path: Path) -> Format | None:
    """Tells a model by its suffix. Any other file is taken for MLIR."""
    return next((each for each in _FORMATS if path.suffix.lower() == f".{each.extra}"), None)
