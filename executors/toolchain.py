"""Where the compiler, the extras and the user's cache are. It imports nothing heavy."""

import functools
import importlib.metadata
import importlib.util
import json
import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

VMVX_BACKEND = "--iree-hal-local-target-device-backends=vmvx"

CPU_CHECK = "--iree-preprocessing-transform-spec-filename"
"""The option by which the compiler takes the script of ``executors.cpu_check``."""
WITH_CPU_CHECK = "--with-cpu-check"
"""Is no flag of IREE's. An executor replaces it by that option, with the script for the build."""
CPU_QUERY = "hal.cpu"

CACHING = "--device_allocator=caching"
"""Keeps a call's buffers for the next one, which would otherwise fault their pages in again."""

ONE_THREAD = "--mlir-disable-threading"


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


def spec_flag(flags: Sequence[str], spec: Path) -> str:
    """Gives the flag by which a backend reads a spec. VMVX ignores the usual one."""
    if VMVX_BACKEND in flags:
        return f"--iree-codegen-transform-dialect-library={spec}@apply_all"
    return f"--iree-codegen-tuning-spec-path={spec}"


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
