"""What rules know of the job that they rewrite for."""

from dataclasses import dataclass

from dispatch_ir.isa import Instruction, integer_dot
from dispatch_ir.target import Target


@dataclass(frozen=True)
class Options:
    """A target, and whether float sums must keep their order."""

    target: Target
    strict_fp: bool = False

    @property
    def dot(self) -> Instruction | None:
        """The target's instruction that adds most products at once."""
        return integer_dot(self.target)

    @property
    def lanes(self) -> int:
        """How many sums a vector register holds."""
        return max(self.target.vector_bytes // 4, 1)
