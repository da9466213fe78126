"""Completes a named target from the compiler, this machine and the user's flags."""

import difflib
import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dispatch_ir.target import HEXAGON, INSTRUCTIONS, KIB, NATIVE, PACKETS, VMVX, Target
from executors.emulation.tools import ARCHITECTURES
from executors.processes.machine import usable_cores
from tuner.errors import InputError
from tuner.options.settings import PathLike
from tuner.targets.catalog import BUILT_IN, DEPLOYED, Definition
from tuner.targets.flags import CPU, FEATURES, TRIPLE, VECTOR_WIDTH, option_of, probe, target_flags

_VECTOR_FEATURES = ("avx", "amx", "fma", "sve", "sme", "dotprod", "i8mm")
_HVX_BYTES = 128
_CPUS = Path("/sys/devices/system/cpu")

VARIABLE = "TUNER_TARGETS"


def resolve_target(
    name: str, threads: int | None = None, flags: Sequence[str] = (), file: PathLike | None = None
) -> Target:
    """Gives the target of that name.

    Args:
        threads: Defaults to the target's own, then to the physical cores that this process may
            use, or to 1 on a board or an emulator.
        flags: The user's own compiler flags. The target follows those that describe a CPU.
        file: The user's own targets. Defaults to ``$TUNER_TARGETS``.
    """
    known = BUILT_IN if name in BUILT_IN and not file else definitions(file)
    if name not in known:
        (nearest,) = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)
        raise InputError(f"there is no target named '{name}': did you mean '{nearest}'?")
    if threads is not None and threads < 1:
        raise InputError(f"--threads must be at least 1, not {threads}")
    definition = known[name]
    try:
        target = replace(_cpu_of(definition, flags), measure=definition.measure)
    except InputError as error:
        raise InputError(f"target {name}: {error}") from None
    if target.measure == INSTRUCTIONS and target.architecture not in ARCHITECTURES:
        raise InputError(
            f"target {name}: measure is 'instructions', which needs a triple of "
            f"{' or '.join(ARCHITECTURES)}, not {target.architecture}"
        )
    is_host = definition.cpu == "host"
    if is_host and (missing := _missing_features(target)):
        raise InputError(
            f"--compile-flag asks for {missing}, which this machine cannot run: "
            "leave that flag out, or see `tuner targets`"
        )
    usual = len(usable_cores()) if target.measure == NATIVE else 1
    return replace(
        target,
        name=name,
        threads=1 if target.measure == PACKETS else threads or definition.threads or usual,
        l1_bytes=(_cache_bytes(1) if is_host else definition.l1_bytes) or target.l1_bytes,
        l2_bytes=(_cache_bytes(2) if is_host else definition.l2_bytes) or target.l2_bytes,
        worker_memory_bytes=definition.worker_memory_bytes,
    )


def list_targets(file: PathLike | None = None) -> list[Target]:
    """Gives the built-in targets, and then the user's own."""
    return [resolve_target(name, file=file) for name in definitions(file)]


def unsupported_here(target: Target) -> str:
    """Says why this machine cannot run a target's code and what to do, or gives ``""``."""
    from executors.runners.base import runner_for  # It loads IREE's runtime.

    if target.measure == NATIVE and (missing := _missing_features(target)):
        return f"its CPU lacks {missing}: tune on a machine or a Ray node that has it"
    return runner_for(target).unsupported()


def absence_of(target: Target, cores: int) -> str:
    """Says what keeps this machine from timing a target, or gives ``""``."""
    if target.measure != NATIVE:
        return ""
    if missing := _missing_features(target):
        return f"this machine's CPU lacks {missing}"
    if target.threads > cores:
        return f"this machine has only {cores} of the {target.threads} cores that --threads needs"
    return ""


def stand_in_for(target: Target) -> Target | None:
    """Gives a target this machine's instructions, if it has other ones of the same architecture."""
    if target.measure != NATIVE or not _missing_features(target):
        return None
    host = probe(f"{CPU}=host")
    is_alike = host.architecture == target.architecture
    return (
        replace(target, cpu=host.cpu, features=host.features, disabled=host.disabled)
        if is_alike
        else None
    )


def _cpu_of(definition: Definition, flags: Sequence[str]) -> Target:
    """Lets each of the user's flags replace the definition's."""
    if definition.triple == VMVX:
        return replace(probe(f"{CPU}={definition.cpu}"), triple=VMVX, features=(), vector_bytes=0)
    if definition.measure == PACKETS:
        return Target("", HEXAGON, definition.cpu, ("hvx", "hvx_v66"), 1, _HVX_BYTES)
    given = {option_of(flag): flag for flag in flags}
    values = {TRIPLE: definition.triple, CPU: definition.cpu, FEATURES: definition.features}
    own = given.get(FEATURES, "").partition("=")[2]
    if own and "+" not in own and CPU not in given:  # It only takes away from what there is.
        base = _cpu_of(definition, [flag for flag in flags if option_of(flag) != FEATURES])
        spelled = next(flag for flag in target_flags(base) if option_of(flag) == FEATURES)
        values[CPU], given[FEATURES] = base.cpu, f"{spelled},{own}"
    elif definition.cpu == "host" and FEATURES in given:
        del values[CPU]
    merged = {option: f"{option}={value}" for option, value in values.items() if value} | given
    return probe(*(merged[e] for e in (TRIPLE, CPU, FEATURES, VECTOR_WIDTH) if e in merged))


def _missing_features(target: Target) -> str:
    host = probe(f"{CPU}=host")
    if target.architecture not in (host.architecture, VMVX):
        return target.architecture
    wanted = (feature for feature in target.features if feature.startswith(_VECTOR_FEATURES))
    return ", ".join(feature for feature in wanted if not host.has(feature))


@functools.cache
def _cache_bytes(level: int) -> int | None:
    for cache in sorted(_CPUS.glob(f"cpu{usable_cores()[0]}/cache/index*")):
        try:
            found, kind, size = ((cache / each).read_text() for each in ("level", "type", "size"))
        except OSError:
            continue
        if int(found) == level and kind.strip() != "Instruction":
            return int(size.strip().removesuffix("K")) * KIB
    return None


def definitions(file: PathLike | None) -> dict[str, Definition]:
    """Gives all targets by name. Without a file, the one that the environment names is read."""
    if not (path := file or os.environ.get(VARIABLE)):
        return BUILT_IN | DEPLOYED
    from tuner.targets.file import read_targets  # Its validator is slow to import.

    return BUILT_IN | DEPLOYED | read_targets(Path(path))
