"""Optional dependencies."""

import importlib.metadata
import importlib.util
import json
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit


def install_command(extra: str, packages: Iterable[str]) -> str | None:
    """Gives the command that installs an extra, unless its packages can be imported already."""
    if all(map(importlib.util.find_spec, packages)):
        return None
    return shlex.join(["pip", "install", f"{_project()}[{extra}]"])


def _project() -> str:
    """Finds the folder or the wheel that this copy was installed from, if it is still there."""
    with suppress(importlib.metadata.PackageNotFoundError):
        origin = importlib.metadata.distribution("lowering-tuner").read_text("direct_url.json")
        url = urlsplit(json.loads(origin)["url"] if origin else "")
        if url.scheme == "file" and Path(unquote(url.path)).exists():
            return unquote(url.path)
    return "/path/to/lowering-tuner"
