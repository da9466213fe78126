"""The targets that have names: the built-in ones, and those of the user's file."""

from dataclasses import dataclass

from dispatch_ir.target import HEXAGON, INSTRUCTIONS, KIB, NATIVE, PACKETS, VMVX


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
"""No file may define these names."""

DEPLOYED = {
    "x86-64-v3": Definition("x86-64-v3", "x86_64"),
    "x86-64-v4": Definition("x86-64-v4", "x86_64", l2_bytes=1024 * KIB),
    "graviton2": Definition(
        "neoverse-n1", "aarch64", measure=INSTRUCTIONS, l1_bytes=64 * KIB, l2_bytes=1024 * KIB
    ),
    "graviton3": Definition(
        "neoverse-v1", "aarch64", measure=INSTRUCTIONS, l1_bytes=64 * KIB, l2_bytes=1024 * KIB
    ),
    "raspberry-pi4": Definition("cortex-a72", "aarch64", measure=INSTRUCTIONS, l2_bytes=256 * KIB),
    "raspberry-pi5": Definition("cortex-a76", "aarch64", measure=INSTRUCTIONS, l1_bytes=64 * KIB),
    "hexagon-hvx128": Definition("hexagonv66", HEXAGON, measure=PACKETS),
}
"""A file may define one of these anew, as it does to time the real machine."""
