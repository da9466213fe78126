"""Finds the emulator, and builds the small C programs that go with it."""

import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dispatch_ir.target import Target
from executors.toolchain import cache_folder, install_command

ARCHITECTURES = ("riscv64", "aarch64")

BASE = 0x4000_0000
"""Where the emulated process maps the memory that it shares with this one."""

IMAGE_START = 1 << 16
"""Where in that memory the library lies. Nothing before it is counted."""

PLACEHOLDER = 0x1122_3344_5566_7788

_FLAGS = ("-O2", "-s", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-fno-sanitize=all")
_HOST = (f"--target={platform.machine()}-linux-none", "-shared", "-fPIC")
_BUILD_TIMEOUT = 300


class EmulatorError(Exception):
    """The emulator is missing or failed. The message is one line."""


@dataclass(frozen=True)
class Tools:
    """What emulating one target takes.

    Attributes:
        emulator: The start of its command line.
    """

    emulator: tuple[str, ...]
    plugin: Path
    runner: Path
    stand_in: Path


@functools.cache
def tools_for(target: Target) -> Tools:
    """Builds whatever the user's cache does not have yet.

    Raises:
        EmulatorError: With the command that installs what is missing.
    """
    emulator = emulator_for(target.architecture)
    if command := install_command("emulate", ("ziglang",)):
        raise EmulatorError(f"emulation needs the extra 'emulate': run {command}")
    return Tools(
        (emulator, "-cpu", _cpu_model(target)),
        counter_for(emulator, BASE + IMAGE_START),
        _built(
            "runner.c", f"--target={target.architecture}-linux-none", "-static", f"-DBASE={BASE}ul"
        ),
        _built("stand_in.c", *_HOST, f"-DPLACEHOLDER={PLACEHOLDER}ul"),
    )


def emulator_for(architecture: str) -> str:
    """Finds QEMU, or raises ``EmulatorError`` with the command that installs it."""
    name = f"qemu-{architecture}"
    if not (emulator := shutil.which(name)):
        raise EmulatorError(f"{name} is not installed: run `sudo apt-get install qemu-user`")
    return emulator


def counter_for(emulator: str, start: int) -> Path:
    """Gives the plugin that counts what is executed at an address and above."""
    version = f"-DPLUGIN_VERSION={_plugin_version(emulator)}"
    return _built("counter.c", *_HOST, f"-DLIBRARY={start}ul", version)


def _cpu_model(target: Target) -> str:
    """Gives a CPU with at least the target's features, and with vectors of the same length."""
    if target.architecture == "aarch64":
        return f"max,sve-default-vector-length={max(target.vector_bytes, 16)}"
    vectors = f",v=true,vlen={max(8 * target.vector_bytes, 128)},elen=64,vext_spec=v1.0"
    return "rv64" + (vectors if target.vector_bytes else "")


def _plugin_version(emulator: str) -> int:
    """QEMU 9 refuses plugins that declare the first version, and earlier ones know no other."""
    usage = subprocess.run([emulator, "-h"], capture_output=True, text=True).stdout
    banner = subprocess.run([emulator, "--version"], capture_output=True, text=True).stdout
    major = re.search(r"version (\d+)", banner)
    if not major or "-plugin" not in usage:
        raise EmulatorError(f"{emulator} takes no plugins: run `sudo apt-get install qemu-user`")
    return 1 if int(major[1]) < 9 else 2


def _built(name: str, *flags: str) -> Path:
    return built_by_zig(Path(__file__).with_name(name), "cc", *_FLAGS, *flags, "-o", "output")


def built_by_zig(source: Path, *arguments: str) -> Path:
    """Gives the file ``output`` that Zig makes of a C file, by way of the user's cache."""

    def make(output: Path) -> None:
        folder = str(output.parent)
        ended = subprocess.run(
            [sys.executable, "-m", "ziglang", *arguments, source],
            cwd=folder,
            env={**os.environ, "ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder},
            capture_output=True,
            text=True,
            timeout=_BUILD_TIMEOUT,
        )
        if ended.returncode:
            reason = ended.stderr.strip().partition("\n")[0]
            raise EmulatorError(f"{source.name} does not compile: {reason}")

    return cached(source.stem, source.read_bytes() + repr(arguments).encode(), make)


def cached(name: str, recipe: bytes, make: Callable[[Path], None]) -> Path:
    """Gives a file of the user's cache, which is made once for each recipe.

    It appears whole or not at all, since other processes may be making it too.
    """
    cache = cache_folder().absolute()
    product = cache / f"{name}-{hashlib.sha256(recipe).hexdigest()[:16]}"
    try:
        if not product.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as folder:
                make(Path(folder) / "output")
                (Path(folder) / "output").replace(product)
    except OSError as error:
        raise EmulatorError(f"cannot write {cache} ({error}): set $XDG_CACHE_HOME") from None
    return product
