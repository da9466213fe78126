"""The dot instructions that kernels use. A new one is a row of ``INSTRUCTIONS``."""

from dataclasses import dataclass

from dispatch_ir.elements import bits
from dispatch_ir.target import Target

PLAIN = ""
"""In place of an intrinsic, for an instruction that LLVM selects from a widened product."""


@dataclass(frozen=True)
class Intrinsic:
    """LLVM's name for an instruction at one width, and the CPU features that this needs."""

    lanes: int
    name: str
    features: tuple[str, ...]


@dataclass(frozen=True)
class Instruction:
    """Adds ``group`` products of narrow numbers into each lane of ``result``.

    Attributes:
        unsigned: Whether each factor is unsigned.
        accumulates: Whether it takes the running sum as its first operand.
        is_matrix: Whether its lanes are the 2 x 2 sums of two rows of each factor.
    """

    name: str
    element: str
    group: int
    intrinsics: tuple[Intrinsic, ...]
    unsigned: tuple[bool, bool] = (False, False)
    accumulates: bool = True
    result: str = "i32"
    is_matrix: bool = False

    def range_of(self, factor: int) -> range:
        """Gives the integers that the first or the second factor may be."""
        low = 0 if self.unsigned[factor] else -(1 << bits(self.element) - 1)
        return range(low, low + (1 << bits(self.element)))

    def intrinsics_on(self, target: Target) -> dict[int, str]:
        """Gives the intrinsic for each number of lanes that a target has one for."""
        return {i.lanes: i.name for i in self.intrinsics if all(map(target.has, i.features))}


def _neon(name: str, feature: str) -> tuple[Intrinsic]:
    return (Intrinsic(4, f"llvm.aarch64.neon.{name}", (feature,)),)


def _avx512(name: str, feature: str) -> tuple[Intrinsic, ...]:
    needs = {4: (feature, "avx512vl"), 8: (feature, "avx512vl"), 16: (feature,)}
    return tuple(Intrinsic(n, f"llvm.x86.{name}.{32 * n}", needs[n]) for n in needs)


_BOTH, _FIRST = (True, True), (True, False)

INSTRUCTIONS = (
    Instruction(
        "vpdpbusd",
        "i8",
        4,
        (
            *(Intrinsic(n, f"llvm.x86.avx512.vpdpbusd.{32 * n}", ("avxvnni",)) for n in (4, 8)),
            *_avx512("avx512.vpdpbusd", "avx512vnni"),
        ),
        _FIRST,
    ),
    Instruction(
        "vpdpwssd",
        "i16",
        2,
        (
            *(Intrinsic(n, f"llvm.x86.avx512.vpdpwssd.{32 * n}", ("avxvnni",)) for n in (4, 8)),
            *_avx512("avx512.vpdpwssd", "avx512vnni"),
        ),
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
    Instruction("vdpbf16ps", "bf16", 2, _avx512("avx512bf16.dpbf16ps", "avx512bf16"), result="f32"),
    Instruction("sdot", "i8", 4, _neon("sdot.v4i32.v16i8", "dotprod")),
    Instruction("udot", "i8", 4, _neon("udot.v4i32.v16i8", "dotprod"), _BOTH),
    Instruction("usdot", "i8", 4, _neon("usdot.v4i32.v16i8", "i8mm"), _FIRST),
    Instruction("smmla", "i8", 8, _neon("smmla.v4i32.v16i8", "i8mm"), is_matrix=True),
    Instruction("ummla", "i8", 8, _neon("ummla.v4i32.v16i8", "i8mm"), _BOTH, is_matrix=True),
    Instruction("usmmla", "i8", 8, _neon("usmmla.v4i32.v16i8", "i8mm"), _FIRST, is_matrix=True),
    Instruction("vwmacc", "i16", 1, tuple(Intrinsic(1 << n, PLAIN, ("v",)) for n in range(8))),
    Instruction("bfdot", "bf16", 2, _neon("bfdot.v4f32.v8bf16", "bf16"), result="f32"),
    Instruction("bfmmla", "bf16", 4, _neon("bfmmla", "bf16"), result="f32", is_matrix=True),
)

SMALL_BYTES = Instruction(
    "pmaddubsw",
    "i8",
    4,
    (
        Intrinsic(4, "llvm.x86.ssse3.pmadd.ub.sw.128", ("ssse3",)),
        Intrinsic(8, "llvm.x86.avx2.pmadd.ub.sw", ("avx2",)),
        Intrinsic(16, "llvm.x86.avx512.pmaddubs.w.512", ("avx512bw",)),
    ),
    _FIRST,
    accumulates=False,
)
"""It adds pairs in 16 bits, so it is exact only if the first factor is below 128."""


def integer_dot(target: Target) -> Instruction | None:
    """Gives the instruction that adds most products of integers, with signed weights, per lane."""
    return dot_of("i8", target) or dot_of("i16", target)


def dot_of(element: str, target: Target) -> Instruction | None:
    """Gives the first that adds several products of a type in each lane, with signed weights."""
    usable = (i for i in INSTRUCTIONS if i.element == element and i.intrinsics_on(target))
    return next((i for i in usable if i.group > 1 and not i.is_matrix and not i.unsigned[1]), None)
