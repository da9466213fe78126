"""Spells a target as the compiler's flags, and asks the compiler what CPU some flags mean."""

import contextlib
import functools
import hashlib
import re
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from pathlib import Path

from dispatch_ir.target import HEXAGON, Target
from executors.toolchain import VMVX_BACKEND, cache_folder, compiler_path
from results.atomic import replace_file
from results.errors import ResultsError
from tuner.errors import InputError

TRIPLE = "--iree-llvmcpu-target-triple"
CPU = "--iree-llvmcpu-target-cpu"
FEATURES = "--iree-llvmcpu-target-cpu-features"
VECTOR_WIDTH = "--iree-llvmcpu-target-vector-width-in-bytes"

_ABI = "--iree-llvmcpu-target-abi"
_LEVEL = "--iree-opt-level"
_STAGE_LEVELS = (
    "--iree-global-optimization-opt-level",
    "--iree-dispatch-creation-opt-level",
    "--iree-llvmcpu-mlir-opt-level",
)
"""The global level acts only as the default of these."""

DEVICE = "--iree-hal-target-device=local"
BACKEND = (DEVICE, "--iree-hal-local-target-device-backends=llvm-cpu")

_TIMEOUT = 60
_UNSTEADY = ("cpu mhz", "bogomips")


def target_flags(target: Target, flags: Sequence[str] = ()) -> tuple[str, ...]:
    """Spells a target out, so that any machine builds the same code for it.

    Args:
        flags: The user's own compiler flags. Those that the target does not stand for are appended.
    """
    if target.architecture == HEXAGON:
        raise InputError(f"IREE has no back end for target {target.name}: give a Halide generator")
    if target.is_vmvx:
        return tuple(dict.fromkeys((DEVICE, VMVX_BACKEND, *_pinned_levels(flags), *flags)))
    model = (f"{TRIPLE}={target.triple}", f"{CPU}={target.cpu}")
    # A virtual machine may hide features that the name of its CPU implies.
    hidden = [f for f in probe(*model).features if f not in target.features and not target.has(f)]
    off = dict.fromkeys([*hidden, *target.disabled])
    features = [f"+{feature}" for feature in target.features] + [f"-{each}" for each in off]
    spelled = [*BACKEND, *model, f"{FEATURES}={','.join(features)}"]
    if target.architecture == "riscv64" and target.has("d") and _ABI not in map(option_of, flags):
        spelled.append(f"{_ABI}=lp64d")
    others = [flag for flag in flags if option_of(flag) not in (TRIPLE, CPU, FEATURES)]
    return (*spelled, *_pinned_levels(flags), *(flag for flag in others if flag not in BACKEND))


def stand_in_flags(stand_in: Target, flags: Sequence[str]) -> tuple[str, ...]:
    """Spells a target whose vectors may be wider than those of its CPU."""
    own = [flag for flag in flags if option_of(flag) != VECTOR_WIDTH]
    return target_flags(stand_in, [*own, f"{VECTOR_WIDTH}={stand_in.vector_bytes}"])


def _pinned_levels(flags: Sequence[str]) -> list[str]:
    """Names each stage's level, so that one added to the compile line later changes nothing.

    Another level forms other dispatches, which no config of the spec would match.
    """
    given = {
        option_of(flag): flag.partition("=")[2] or then for flag, then in pairwise([*flags, ""])
    }
    return [f"{stage}={given.get(_LEVEL, 'O0')}" for stage in _STAGE_LEVELS if stage not in given]


def option_of(flag: str) -> str:
    """Gives a flag's name, with two dashes."""
    return "--" + flag.partition("=")[0].lstrip("-")


@functools.cache
def probe(*flags: str) -> Target:
    """Gives the CPU of some flags. The compiler runs once for each machine and installation."""
    try:
        kept = _place_of_reply(flags)
    except OSError:
        return _read(_ask(flags))
    with contextlib.suppress(OSError, KeyError, ValueError):
        return _read(kept.read_text())
    reply = _ask(flags)
    with contextlib.suppress(ResultsError):
        replace_file(kept, reply.encode())
    return _read(reply)


def _place_of_reply(flags: Sequence[str]) -> Path:
    """Names a file after all that the reply depends on, since machines may share a home folder."""
    binary = Path(compiler_path()).stat()
    with Path("/proc/cpuinfo").open() as lines:
        cpu = [
            each for each in takewhile(str.strip, lines) if not each.lower().startswith(_UNSTEADY)
        ]
    key = repr((compiler_path(), binary.st_size, binary.st_mtime_ns, cpu, flags))
    return cache_folder() / f"target-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def _ask(flags: Sequence[str]) -> str:
    """Has the compiler assign a device to no code."""
    command = [compiler_path(), "-", *BACKEND, *flags, "--compile-to=preprocessing"]
    run = subprocess.run(
        command, input="module {}", capture_output=True, text=True, timeout=_TIMEOUT
    )
    if run.returncode or "target_triple" not in run.stdout or "not a recognized" in run.stderr:
        reason = run.stderr.strip().partition("\n")[0]
        raise InputError(f"iree-compile refuses {' '.join(flags)}: {reason}")
    return run.stdout


def _read(reply: str) -> Target:
    found = dict(re.findall(r'(\w+) = "?([\w+.,-]*)', reply))
    signs = {each[1:]: each[0] for each in found["cpu_features"].split(",") if each}
    features = tuple(sorted(feature for feature, sign in signs.items() if sign == "+"))
    vector_bytes = int(found["native_vector_size"])
    target = Target(
        "", found["target_triple"], found["cpu"] or "generic", features, 1, vector_bytes
    ).without(feature for feature, sign in signs.items() if sign == "-")
    if target.architecture.startswith("riscv"):
        return replace(target, vector_bytes=_riscv_register_bytes(target.features))
    return target


def _riscv_register_bytes(features: Sequence[str]) -> int:
    """IREE's own figure is that of two registers, and is not zero without a vector unit."""
    bits = [int(each[3:-1]) for each in features if re.fullmatch(r"zvl\d+b", each)]
    has_unit = any(each == "v" or each.startswith("zve") for each in features)
    return max([128 if "v" in features else 0, *bits]) // 8 if has_unit else 0
