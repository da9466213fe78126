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
    name = f"qemu-{target.architecture}"
    if not (emulator := shutil.which(name)):
        raise EmulatorError(f"{name} is not installed: run `sudo apt-get install qemu-user`")
    if command := install_command("emulate", ("ziglang", "elftools")):
        raise EmulatorError(f"emulation needs the extra 'emulate': run {command}")
    version = f"-DPLUGIN_VERSION={_plugin_version(emulator)}"
    host = (f"--target={platform.machine()}-linux-none", "-shared", "-fPIC")
    return Tools(
        (emulator, "-cpu", _cpu_model(target)),
        _built("counter.c", *host, f"-DLIBRARY={BASE + IMAGE_START}ul", version),
        _built(
            "runner.c", f"--target={target.architecture}-linux-none", "-static", f"-DBASE={BASE}ul"
        ),
        _built("stand_in.c", *host, f"-DPLACEHOLDER={PLACEHOLDER}ul"),
    )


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
    source = Path(__file__).with_name(name)
    digest = hashlib.sha256(source.read_bytes() + repr((_FLAGS, flags)).encode()).hexdigest()
    cache = cache_folder()
    product = cache / f"{source.stem}-{digest[:16]}"
    try:
        if not product.exists():
            cache.mkdir(parents=True, exist_ok=True)
            _compile(source, flags, product)
    except OSError as error:
        raise EmulatorError(f"cannot write {cache} ({error}): set $XDG_CACHE_HOME") from None
    return product


def _compile(source: Path, flags: tuple[str, ...], product: Path) -> None:
    """The product appears whole or not at all, since other processes may be building it too."""
    with tempfile.TemporaryDirectory(dir=product.parent) as folder:
        output = Path(folder) / "output"
        ended = subprocess.run(
            [sys.executable, "-m", "ziglang", "cc", *_FLAGS, *flags, source, "-o", output],
            env={**os.environ, "ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder},
            capture_output=True,
            text=True,
            timeout=_BUILD_TIMEOUT,
        )
        if ended.returncode:
            reason = ended.stderr.strip().partition("\n")[0]
            raise EmulatorError(f"{source.name} does not compile: {reason}")
        output.replace(product)
