"""Where the compiler and the user's cache are. Queries import this, so it imports nothing heavy."""

import functools
import importlib.util
import os
from pathlib import Path

VMVX_BACKEND = "--iree-hal-local-target-device-backends=vmvx"


@functools.cache
def compiler_path() -> str:
    """Finds the real binary, since the one on the PATH is a Python script that starts it."""
    package = importlib.util.find_spec("iree.compiler")
    assert package and package.submodule_search_locations
    return str(Path(package.submodule_search_locations[0]) / "_mlir_libs" / "iree-compile")


def cache_folder() -> Path:
    """Gives the folder for what can be made again. It may not exist, or not be writable."""
    home = os.path.expanduser("~/.cache")  # noqa: PTH111 (does not raise for an unknown user)
    return Path(os.environ.get("XDG_CACHE_HOME") or home) / "lowering-tuner"
