"""From a target's name to the CPU that it means, and from there to the compiler's flags."""

import difflib
import functools
import re
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from executors.compiler import compiler_path
from executors.processes.cores import usable_cores
from search_spaces.target import KIB, Target
from tuner.errors import InputError

TARGET_NAMES = ("host",)

_BACKEND = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu")
_TRIPLE = "--iree-llvmcpu-target-triple"
_CPU = "--iree-llvmcpu-target-cpu"
_FEATURES = "--iree-llvmcpu-target-cpu-features"
_VECTOR_WIDTH = "--iree-llvmcpu-target-vector-width-in-bytes"
_VECTOR_FEATURES = ("avx", "amx", "fma", "sve", "sme", "dotprod", "i8mm")
_CPUS = Path("/sys/devices/system/cpu")
_PROBE_TIMEOUT = 60


def resolve_target(name: str, threads: int | None = None, flags: Sequence[str] = ()) -> Target:
    """Gives the target of that name.

    Args:
        threads: Defaults to the physical cores that this process may use.
        flags: The user's own compiler flags. The target follows those that describe a CPU.
    """
    if name not in TARGET_NAMES:
        (nearest,) = difflib.get_close_matches(name.lower(), TARGET_NAMES, n=1, cutoff=0)
        raise InputError(f"there is no target named '{name}': did you mean '{nearest}'?")
    if threads is not None and threads < 1:
        raise InputError(f"--threads must be at least 1, not {threads}")
    chosen = [flag for flag in flags if _option(flag) in (_TRIPLE, _CPU, _FEATURES, _VECTOR_WIDTH)]
    if not any(_option(flag) in (_CPU, _FEATURES) for flag in chosen):
        chosen.append(f"{_CPU}=host")
    target = _probe(*chosen)
    _require_runnable(target)
    return replace(
        target,
        name=name,
        threads=threads or len(usable_cores()),
        l1_bytes=_cache_bytes(level=1) or target.l1_bytes,
        l2_bytes=_cache_bytes(level=2) or target.l2_bytes,
    )


def target_flags(target: Target, flags: Sequence[str] = ()) -> tuple[str, ...]:
    """Spells a target out, so that any machine builds the same code for it.

    Args:
        flags: The user's own compiler flags. Those that the target does not stand for are appended.
    """
    model = (f"{_TRIPLE}={target.triple}", f"{_CPU}={target.cpu}")
    # A virtual machine may hide features that the name of its CPU implies.
    hidden = [feature for feature in _probe(*model).features if not target.has(feature)]
    features = [f"+{feature}" for feature in target.features] + [f"-{each}" for each in hidden]
    others = [flag for flag in flags if _option(flag) not in (_TRIPLE, _CPU, _FEATURES)]
    spelled = (*_BACKEND, *model, f"{_FEATURES}={','.join(features)}")
    return (*spelled, *(flag for flag in others if flag not in _BACKEND))


def _option(flag: str) -> str:
    return "--" + flag.partition("=")[0].lstrip("-")


@functools.cache
def _probe(*flags: str) -> Target:
    """Asks the compiler what CPU some flags mean, by having it assign a device to no code."""
    command = [compiler_path(), "-", *_BACKEND, *flags, "--compile-to=preprocessing"]
    run = subprocess.run(
        command, input="module {}", capture_output=True, text=True, timeout=_PROBE_TIMEOUT
    )
    found = dict(re.findall(r'(\w+) = "?([\w+.,-]*)', run.stdout))
    if run.returncode or "target_triple" not in found or "not a recognized" in run.stderr:
        reason = run.stderr.strip().partition("\n")[0]
        raise InputError(f"iree-compile refuses {' '.join(flags)}: {reason}")
    signs = {each[1:]: each[0] for each in found["cpu_features"].split(",") if each}
    features = tuple(sorted(feature for feature, sign in signs.items() if sign == "+"))
    vector_bytes = int(found["native_vector_size"])
    return Target("", found["target_triple"], found["cpu"] or "generic", features, 1, vector_bytes)


def _require_runnable(target: Target) -> None:
    host = _probe(f"{_CPU}=host")
    if target.architecture != host.architecture:
        missing = [target.architecture]
    else:
        wanted = (feature for feature in target.features if feature.startswith(_VECTOR_FEATURES))
        missing = [feature for feature in wanted if not host.has(feature)]
    if missing:
        raise InputError(
            f"--compile-flag asks for {', '.join(missing)}, which this machine cannot run: "
            "leave that flag out, or tune on such a machine"
        )


def _cache_bytes(level: int) -> int | None:
    for cache in sorted(_CPUS.glob(f"cpu{usable_cores()[0]}/cache/index*")):
        try:
            found, kind, size = ((cache / each).read_text() for each in ("level", "type", "size"))
        except OSError:
            continue
        if int(found) == level and kind.strip() != "Instruction":
            return int(size.strip().removesuffix("K")) * KIB
    return None
