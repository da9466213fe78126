"""The targets that have names: the built-in ones, and those of the user's file."""

import os
from dataclasses import dataclass
from pathlib import Path

from search_spaces.target import INSTRUCTIONS, NATIVE, VMVX
from tuner.options import PathLike

VARIABLE = "TUNER_TARGETS"


@dataclass(frozen=True)
class Definition:
    """A target in the words of ``iree-compile``. What is ``None`` is left to the defaults."""

    cpu: str
    triple: str | None = None
    features: str | None = None
    measure: str = NATIVE
    threads: int | None = None
    l1_bytes: int | None = None
    l2_bytes: int | None = None
    worker_memory_bytes: int = 0


_RV64GC = "+m,+a,+f,+d,+c"

BUILT_IN = {
    "host": Definition("host"),
    "rv64": Definition("generic-rv64", "riscv64", _RV64GC, INSTRUCTIONS),
    "rv64v": Definition("generic-rv64", "riscv64", f"{_RV64GC},+v,+zvl256b", INSTRUCTIONS),
    "aarch64": Definition("generic", "aarch64", "+neon", INSTRUCTIONS),
    "aarch64-dotprod": Definition("generic", "aarch64", "+neon,+dotprod", INSTRUCTIONS),
    "vmvx": Definition("host", VMVX),
}


def definitions(file: PathLike | None) -> dict[str, Definition]:
    """Gives all targets by name. Without a file, the one that the environment names is read."""
    if not (path := file or os.environ.get(VARIABLE)):
        return BUILT_IN
    from tuner.targets.file import read_targets  # Its validator is slow to import.

    return BUILT_IN | read_targets(Path(path))
