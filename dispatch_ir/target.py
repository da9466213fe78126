"""The machine that code is tuned for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

KIB = 1024

NATIVE = "native"
INSTRUCTIONS = "instructions"
PACKETS = "packets"
COUNTS = (INSTRUCTIONS, PACKETS)
HEXAGON = "hexagon"
"""The architecture that only Halide compiles for."""
VMVX = "vmvx"
"""Stands in the place of a triple for IREE's interpreter."""

_EMULATED_SECONDS_PER_BYTE = 5e-9
_IMPLIED = {
    r"avx10\.\d.*": ("avx512vnni", "avx512vl", "avx512dq", "avx512bf16", "avx512fp16"),
    "avx512(vbmi2?|bitalg|bf16|fp16)": ("avx512bw",),
    "avx512.*": ("avx512f", "avx2", "fma", "f16c"),
    "avx(vnni.*|ifma|neconvert)": ("avx2",),
    "avx2|fma4?|f16c|xop|vaes|vpclmulqdq": ("avx",),
    "avx": ("sse4.2",),
    r"sse4\.2": ("sse4.1",),
    r"sse4\.1": ("ssse3",),
    "ssse3|sse4a": ("sse3",),
    "x86_64|sse3": ("sse2",),
    r"v8\.[6-9]a|v9\.\da": ("i8mm", "bf16"),
    r"v8\.[4-9]a|v9(\.\d)?a": ("dotprod",),
    "sve2.*": ("sve",),
    "sve|fp16fml": ("fullfp16",),
}
"""What LLVM enables along with a feature, and IREE does not list. The order needs one pass."""
_VERSION = r"v\d(\.\d)?a"


@dataclass(frozen=True)
class Target:
    """A CPU, a thread count and a way of measuring.

    Attributes:
        name: What the user calls it. No part of its identity.
        features: LLVM's names of the enabled features, without the ``+``.
        measure: How a cost is taken: ``native`` is seconds on a machine with this CPU,
            ``ssh://HOST`` is seconds on that board, and ``instructions`` and ``packets`` are
            counts under an emulator.
        vector_bytes: The width of a vector register, or 0 without a vector unit.
        worker_memory_bytes: The local memory that the user has promised each worker of the
            runtime. Code for this target may need that much, and by default needs none.
        disabled: Features that the user has turned off, although the architecture implies them.
    """

    name: str
    triple: str
    cpu: str
    features: tuple[str, ...]
    threads: int
    vector_bytes: int
    measure: str = NATIVE
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    worker_memory_bytes: int = 0
    disabled: tuple[str, ...] = ()

    @property
    def identity(self) -> str:
        """What must agree for two costs to be comparable."""
        features = ",".join([*sorted(self.features), *(f"-{each}" for each in self.disabled)])
        memory = f"|{self.worker_memory_bytes}" if self.worker_memory_bytes else ""
        return f"{self.triple}|{self.cpu}|{features}|{self.threads}|{self.measure}{memory}"

    @property
    def runtime_flags(self) -> tuple[str, ...]:
        """What IREE's tools need to run this target's modules on ``local-task``."""
        size = self.worker_memory_bytes
        return (f"--task_worker_local_memory={size}",) if size else ()

    @property
    def architecture(self) -> str:
        """The first part of the triple, such as ``x86_64``."""
        return self.triple.split("-")[0]

    @property
    def registers(self) -> int:
        """How many registers can hold accumulators and their operands."""
        return 16 if self.architecture == "x86_64" and not self.has("avx512f") else 32

    @property
    def groups_registers(self) -> bool:
        """Whether one instruction can work on several vector registers, as RISC-V's can."""
        return self.has("v")

    @property
    def has_masks(self) -> bool:
        """Whether a vector load can leave out some lanes."""
        return self.has("avx2") or self.has("sve") or self.has("v")

    @property
    def has_spare_adders(self) -> bool:
        """Whether vector additions run beside multiply-adds, with registers enough for both."""
        return self.cpu in ("znver4", "znver5") and self.has("avx512f")

    @property
    def adds_from_memory(self) -> bool:
        """Whether it can also load a scalar for each of those, as its vectors take two cycles."""
        return self.has_spare_adders and self.cpu == "znver4"

    @property
    def computes_in_f16(self) -> bool:
        return any(map(self.has, ("fullfp16", "avx512fp16", "zvfh")))

    @property
    def can_pool(self) -> bool:
        """Whether threads can share a static pool of memory: with wide addresses, and atomics."""
        is_atomic = not self.architecture.startswith("riscv") or self.has("a") or self.has("zaamo")
        return "64" in self.architecture and is_atomic

    @property
    def wide_scratch_bytes(self) -> int:
        """The scratch memory for stages of which no band fits the L2 cache. It rests in L3."""
        return 4 * self.l2_bytes

    @property
    def is_counted(self) -> bool:
        """Whether its costs are exact counts, and not seconds."""
        return self.measure in COUNTS

    @property
    def is_board(self) -> bool:
        """Whether it is measured on another device, at the address in ``measure``."""
        return "://" in self.measure

    @property
    def is_vmvx(self) -> bool:
        """Whether its code is bytecode for IREE's interpreter, which runs on ``cpu``."""
        return self.triple == VMVX

    def seconds_to_measure(self, cost: float) -> float:
        """Estimates how long a call of some cost takes. The emulator goes lane by lane."""
        if not self.is_counted:
            return cost
        return cost * _EMULATED_SECONDS_PER_BYTE * max(2, self.vector_bytes)

    def has(self, feature: str) -> bool:
        """Tells whether a CPU feature is enabled, by its own name or by one that implies it."""
        is_allowed = _with_implied((feature,)).isdisjoint(self.disabled)
        return is_allowed and feature in _with_implied((self.architecture, *self.features))

    def without(self, features: Iterable[str]) -> "Target":
        """Turns features off. A version of the architecture stays, for all else that it implies."""
        off = replace(self, disabled=tuple(sorted({*self.disabled, *features})))
        kept = (each for each in self.features if off.has(each) or re.fullmatch(_VERSION, each))
        pruned = replace(self, features=tuple(kept), disabled=())
        return replace(pruned, disabled=tuple(filter(pruned.has, off.disabled)))


@cache
def _with_implied(features: tuple[str, ...]) -> frozenset[str]:
    found = set(features)
    for pattern, implied in _IMPLIED.items():
        if any(re.fullmatch(pattern, feature) for feature in found):
            found.update(implied)
    return frozenset(found)
