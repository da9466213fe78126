"""The dot instructions that kernels use. A new one is a row of ``INSTRUCTIONS``."""

from dataclasses import dataclass

from dispatch_ir.target import Target


@dataclass(frozen=True)
class Intrinsic:
    """LLVM's name for an instruction at one width, and the CPU features that this needs."""

    lanes: int
    name: str
    features: tuple[str, ...]


@dataclass(frozen=True)
class Instruction:
    """Adds ``group`` products of narrow integers into each ``i32`` lane.

    Attributes:
        unsigned: Whether the first factor is unsigned. The second is always signed.
        accumulates: Whether it takes the running sum as its first operand.
    """

    name: str
    element: str
    group: int
    intrinsics: tuple[Intrinsic, ...]
    unsigned: bool = False
    accumulates: bool = True

    @property
    def limit(self) -> int:
        """A signed factor lies in ``[-limit, limit)``."""
        return 1 << (32 // self.group - 1)

    def intrinsics_on(self, target: Target) -> dict[int, str]:
        """Gives the intrinsic for each number of lanes that a target has one for."""
        return {i.lanes: i.name for i in self.intrinsics if all(map(target.has, i.features))}


INSTRUCTIONS = (
    Instruction(
        "vpdpbusd",
        "i8",
        4,
        (
            *(
                Intrinsic(lanes, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", features)
                for lanes in (4, 8)
                for features in (("avxvnni",), ("avx512vnni", "avx512vl"))
            ),
            Intrinsic(16, "llvm.x86.avx512.vpdpbusd.512", ("avx512vnni",)),
        ),
        unsigned=True,
    ),
    Instruction(
        "pmaddwd",
        "i16",
        2,
        (
            Intrinsic(4, "llvm.x86.sse2.pmadd.wd", ("sse2",)),
            Intrinsic(8, "llvm.x86.avx2.pmadd.wd", ("avx2",)),
            Intrinsic(16, "llvm.x86.avx512.pmaddw.d.512", ("avx512bw",)),
        ),
        accumulates=False,
    ),
    Instruction(
        "sdot", "i8", 4, (Intrinsic(4, "llvm.aarch64.neon.sdot.v4i32.v16i8", ("dotprod",)),)
    ),
)
