"""Spells a target as the compiler's flags."""

from collections.abc import Sequence
from itertools import pairwise

from executors.toolchain import VMVX_BACKEND
from search_spaces.target import Target
from tuner.targets.probing import BACKEND, DEVICE, probe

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


def target_flags(target: Target, flags: Sequence[str] = ()) -> tuple[str, ...]:
    """Spells a target out, so that any machine builds the same code for it.

    Args:
        flags: The user's own compiler flags. Those that the target does not stand for are appended.
    """
    if target.is_vmvx:
        return tuple(dict.fromkeys((DEVICE, VMVX_BACKEND, *_pinned_levels(flags), *flags)))
    model = (f"{TRIPLE}={target.triple}", f"{CPU}={target.cpu}")
    # A virtual machine may hide features that the name of its CPU implies.
    hidden = [feature for feature in probe(*model).features if not target.has(feature)]
    features = [f"+{feature}" for feature in target.features] + [f"-{each}" for each in hidden]
    spelled = [*BACKEND, *model, f"{FEATURES}={','.join(features)}"]
    if target.architecture == "riscv64" and target.has("d") and _ABI not in map(option_of, flags):
        spelled.append(f"{_ABI}=lp64d")
    others = [flag for flag in flags if option_of(flag) not in (TRIPLE, CPU, FEATURES)]
    return (*spelled, *_pinned_levels(flags), *(flag for flag in others if flag not in BACKEND))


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
