"""Optional dependencies."""

import importlib.util
import shlex
from collections.abc import Iterable
from pathlib import Path

_PROJECT = Path(__file__).parents[1]


def install_command(extra: str, packages: Iterable[str]) -> str | None:
    """Gives the command that installs an extra, unless its packages can be imported already."""
    if all(map(importlib.util.find_spec, packages)):
        return None
    project = _PROJECT if (_PROJECT / "pyproject.toml").exists() else "/path/to/lowering-tuner"
    return shlex.join(["pip", "install", f"{project}[{extra}]"])
