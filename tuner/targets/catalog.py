"""The targets that have names: the built-in ones, and those of the user's file."""

from dataclasses import dataclass

from dispatch_ir.target import INSTRUCTIONS, NATIVE, VMVX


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
