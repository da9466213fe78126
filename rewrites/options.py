"""What rules know of the job that they rewrite for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dispatch_ir.isa import Instruction, integer_dot
from dispatch_ir.sample import ChannelRanges
from dispatch_ir.target import Target

Picks = Mapping[tuple[str, str], str]
Ranges = Mapping[str, ChannelRanges]


@dataclass(frozen=True)
class Options:
    """A target, and whether float sums must keep their order.

    Attributes:
        picks: An option for some rules and sites. It also serves similar sites.
        is_branch: Whether no call may reach the graph, which then keeps IREE's lowering.
        ranges: Of the input of each site that may lose precision.
    """

    target: Target
    strict_fp: bool = False
    picks: Picks = field(default_factory=dict)
    is_branch: bool = False
    ranges: Ranges = field(default_factory=dict)

    @property
    def dot(self) -> Instruction | None:
        """The target's instruction that adds most products at once."""
        return integer_dot(self.target)

    @property
    def lanes(self) -> int:
        """How many sums a vector register holds."""
        return max(self.target.vector_bytes // 4, 1)
