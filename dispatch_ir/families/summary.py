"""The op families, their named sizes, and the record that describes a dispatch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from dispatch_ir.elements import bits


class Family(StrEnum):
    """What a dispatch mainly computes. The values are part of the store and of queries."""

    MATMUL = "matmul"
    BATCH_MATMUL = "batch_matmul"
    CONV = "conv"
    DEPTHWISE = "depthwise"
    POOLING = "pooling"
    REDUCTION = "reduction"
    SOFTMAX = "softmax"
    NORMALIZATION = "normalization"
    ELEMENTWISE = "elementwise"
    TRANSPOSE = "transpose"
    COPY = "copy"
    GATHER = "gather"
    PACK = "pack"
    UNPACK = "unpack"
    ATTENTION = "attention"
    SCAN = "scan"
    SCATTER = "scatter"
    SORT = "sort"
    TOPK = "topk"
    FFT = "fft"
    OTHER = "other"
    CUSTOM = "custom"
    """Not a dispatch, but a kernel of another compiler."""


LINALG_EXT = (Family.SCAN, Family.SCATTER, Family.SORT, Family.TOPK, Family.FFT)
"""The families of one op each. The reference has a module of the same name for each."""

PAIRS = "pairs"
"""The last word of ``fused``, if a product's weights let it sum in pairs."""

SIZE_NAMES: Mapping[Family, tuple[str, ...]] = {
    **dict.fromkeys(Family, ("M", "N")),
    Family.MATMUL: ("M", "N", "K"),
    Family.BATCH_MATMUL: ("B", "M", "N", "K"),
    Family.CONV: ("N", "H", "W", "C", "F", "KH", "KW"),
    Family.DEPTHWISE: ("N", "H", "W", "C", "KH", "KW"),
    Family.POOLING: ("N", "H", "W", "C", "KH", "KW"),
    Family.REDUCTION: ("M", "K"),
    Family.SOFTMAX: ("M", "K"),
    Family.NORMALIZATION: ("M", "K"),
    Family.ATTENTION: ("B", "M", "N", "K1", "K2"),
    Family.TOPK: ("M", "N", "K"),
}
"""Each family's sizes, in order. Loops that play the same role are multiplied into one size."""

_PLAIN_LAYOUTS = {"", "MK,KN->MN", "BMK,BKN->BMN", "MK,K->M", "K,KN->N", "MK->M", "K->"}
_PLAIN_IMAGES = {"HWC,HWCF->HWF", "HWC,HWC->HWC", "HWC->HWC"}
_OPERANDS = {
    **dict.fromkeys((Family.MATMUL, Family.BATCH_MATMUL), ("B M K", "B K N", "B M N")),
    **dict.fromkeys((Family.DEPTHWISE, Family.POOLING), ("N H W C", "N H W C")),
    Family.CONV: ("N H W C", "KH KW C F", "N H W F"),
    Family.ATTENTION: ("B M K1", "B K2 K1", "B K2 N", "B M N"),
}


def fold(shape: Sequence[int]) -> tuple[int, int]:
    """Views a shape of any rank as a matrix whose rows are its innermost axis."""
    return math.prod(shape[:-1]), math.prod(shape[-1:])


@dataclass(frozen=True)
class Summary:
    """What a person, a query or a roofline needs to know about a dispatch.

    Attributes:
        sizes: The values of the family's ``SIZE_NAMES`` in the run that is tuned for.
        dynamic: The names of the sizes that are only known at run time.
        elements: The element types of the main op's inputs, then that of its result.
        layout: The axes of the main op's operands, such as ``MK,NK->MN``.
        fused: One word for each other op in the dispatch, producers first.
        shapes: The type of each buffer as tuned, such as ``384x512xi8``.
        operations: Arithmetic operations in one call. A multiply-add counts as two.
        bytes_moved: The least that one call reads and writes.
        name: Of a custom kernel. Its ``shapes`` are those of its inputs and its first output.
    """

    family: Family
    sizes: tuple[int, ...]
    elements: tuple[str, ...]
    dynamic: tuple[str, ...] = ()
    layout: str = ""
    fused: tuple[str, ...] = ()
    shapes: tuple[str, ...] = ()
    operations: int = 0
    bytes_moved: int = 0
    name: str = ""

    @property
    def named_sizes(self) -> dict[str, int]:
        """The sizes by name, in the family's order."""
        return dict(zip(SIZE_NAMES[self.family], self.sizes, strict=True))

    @property
    def element(self) -> str:
        """The type that the op is known by: that of its narrowest input."""
        return min(self.elements[:-1] or self.elements, key=bits, default="")

    @property
    def has_plain_layout(self) -> bool:
        """Whether the operands are row-major and channels-last, with unit strides."""
        return self.layout in _PLAIN_LAYOUTS or self.layout.replace("N", "") in _PLAIN_IMAGES

    @property
    def footprint(self) -> int:
        """Estimates the bytes of the main op's operands from its sizes alone."""
        sizes = self.named_sizes
        operands = _OPERANDS.get(self.family, (" ".join(sizes),))
        count = sum(math.prod(sizes.get(name, 1) for name in each.split()) for each in operands)
        return count * bits(self.element) // 8

    @property
    def complexity(self) -> tuple[int, ...]:
        """Sorts dispatches of one shape, the plainest first."""
        types = len(set(self.elements))
        return (
            len(self.fused),
            not self.has_plain_layout,
            len(self.dynamic),
            types,
            len(self.layout),
        )

    @property
    def description(self) -> str:
        """One line, such as ``matmul 384x128x512 i8->i32 (MK,NK->MN) + elementwise``."""
        inputs = ",".join(dict.fromkeys(self.elements[:-1]))
        types = "->".join(dict.fromkeys(filter(None, (inputs, *self.elements[-1:]))))
        if self.family is Family.CUSTOM:
            return f"{self.name} {self.shapes[-1].rpartition('x')[0]} {types}"
        notes = [] if self.has_plain_layout else [self.layout]
        if self.dynamic:
            notes.append(f"dynamic {','.join(self.dynamic)}")
        words = [self.family, "x".join(map(str, self.sizes)), types]
        if notes:
            words.append(f"({'; '.join(notes)})")
        if self.fused:
            words.append(f"+ {', '.join(dict.fromkeys(self.fused))}")
        return " ".join(filter(None, words))
