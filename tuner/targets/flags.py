"""Turns the compiler's flags into the CPU that they mean, and back."""

import functools
import re
import subprocess
from collections.abc import Sequence
from dataclasses import replace

from executors.compiler import VMVX_BACKEND, compiler_path
from search_spaces.target import Target
from tuner.errors import InputError

TRIPLE = "--iree-llvmcpu-target-triple"
CPU = "--iree-llvmcpu-target-cpu"
FEATURES = "--iree-llvmcpu-target-cpu-features"
VECTOR_WIDTH = "--iree-llvmcpu-target-vector-width-in-bytes"

_ABI = "--iree-llvmcpu-target-abi"
_DEVICE = "--iree-hal-target-device=local"
_BACKEND = (_DEVICE, "--iree-hal-local-target-device-backends=llvm-cpu")
_PROBE_TIMEOUT = 60


def target_flags(target: Target, flags: Sequence[str] = ()) -> tuple[str, ...]:
    """Spells a target out, so that any machine builds the same code for it.

    Args:
        flags: The user's own compiler flags. Those that the target does not stand for are appended.
    """
    if target.is_vmvx:
        return tuple(dict.fromkeys((_DEVICE, VMVX_BACKEND, *flags)))
    model = (f"{TRIPLE}={target.triple}", f"{CPU}={target.cpu}")
    # A virtual machine may hide features that the name of its CPU implies.
    hidden = [feature for feature in probe(*model).features if not target.has(feature)]
    features = [f"+{feature}" for feature in target.features] + [f"-{each}" for each in hidden]
    spelled = [*_BACKEND, *model, f"{FEATURES}={','.join(features)}"]
    if target.architecture == "riscv64" and target.has("d") and _ABI not in map(option_of, flags):
        spelled.append(f"{_ABI}=lp64d")
    others = [flag for flag in flags if option_of(flag) not in (TRIPLE, CPU, FEATURES)]
    return (*spelled, *(flag for flag in others if flag not in _BACKEND))


def option_of(flag: str) -> str:
    """Gives a flag's name, with two dashes."""
    return "--" + flag.partition("=")[0].lstrip("-")


@functools.cache
def probe(*flags: str) -> Target:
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
    target = Target(
        "", found["target_triple"], found["cpu"] or "generic", features, 1, vector_bytes
    )
    if target.architecture.startswith("riscv"):
        return replace(target, vector_bytes=_riscv_register_bytes(features))
    return target


def _riscv_register_bytes(features: Sequence[str]) -> int:
    """IREE's own figure is that of two registers, and is not zero without a vector unit."""
    bits = [int(each[3:-1]) for each in features if re.fullmatch(r"zvl\d+b", each)]
    return max([128 if "v" in features else 0, *bits]) // 8
