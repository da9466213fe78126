"""The knobs of attention."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from dispatch_ir.elements import ceil_div, round_up
from dispatch_ir.isa import Instruction, dot_of
from dispatch_ir.loop_nest.expression import walk
from dispatch_ir.loop_nest.memory import Read
from dispatch_ir.loop_nest.nest import Attend, Loop, Nest
from dispatch_ir.problem import Problem, RefusedError
from search_spaces.kernel import (
    FEW,
    TAILS,
    LoopTiling,
    PlannedSpace,
    ReductionTiling,
    even_block,
    length,
    native_lanes,
    scratch_limit,
    up_to,
)
from search_spaces.space import Choices, Knobs

_VECTORS = (1, 2, 3, 4, 6)
_ROWS = (1, 2, 3, 4, 5, 6, 8, 12, 16)
_KEY_BLOCKS = (16, 32, 48, 64, 96, 128, 192, 256, 512)
_UNROLLS = (1, 2, 4, 8)


@dataclass(frozen=True)
class AttentionPlan:
    """Attention over tiles of queries and blocks of keys.

    Attributes:
        head: The loop that queries and keys are summed over; ``values`` is the output's last.
        rows: How many keys, or output columns, share a register tile.
        pack: Whether each block of keys and values is copied, as ``f32``.
        dot: The instruction for pairs of ``bf16`` that both products take, if they do.
        few: Up to so many queries take a branch that has the keys in its lanes.
    """

    nest: Nest
    attend: Attend
    batch: tuple[LoopTiling, ...]
    queries: LoopTiling
    head: Loop
    keys: Loop
    values: Loop
    rows: int
    key_block: int
    pack: bool
    reducing: ReductionTiling
    dot: Instruction | None = None
    few: int = 0

    def pitch(self, across: Loop) -> int:
        """Gives the elements from one packed key or value to the next."""
        return round_up(across.extent.offset, self.queries.lanes)

    @property
    def scratch_bytes(self) -> int:
        """The scratch space that the kernel needs."""
        widths = self.pitch(self.head) + self.pitch(self.values)
        per_query = widths + self.key_block * (2 if self.dot else 1) + 3
        return 4 * (
            (self.queries.tile + 2 * bool(self.few)) * per_query
            + bool(self.pack or self.dot) * self.key_block * widths
        )


class AttentionSpace(PlannedSpace[AttentionPlan]):
    """The register tile, the block of keys, and packing."""

    strategy = "attention"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        nest = self.nest
        if len(nest.attentions) != 1 or nest.reductions or nest.in_place:
            raise RefusedError("the dispatch is not one attention")
        attend = self._attend = nest.attentions[0]
        head = [loop for loop in attend.loops if loop.var in attend.query.free]
        keys = [loop for loop in attend.loops if loop not in head]
        scored = attend.query.free | attend.key.free | attend.bias.free
        values = [loop for loop in nest.loops if loop.var not in scored]
        queries = [x for x in nest.loops if x.var in scored - attend.key.free - attend.value.free]
        if not queries or any(len(each) != 1 for each in (head, keys, values)):
            raise RefusedError("attention needs a loop each over queries, keys and both heads")
        self._head, self._keys, self._values = head[0], keys[0], values[0]
        self._queries = max(reversed(queries), key=lambda loop: length(problem, loop))
        if not (self._head.extent.constant and self._values.extent.constant):
            raise RefusedError("the head size is dynamic")
        reads = [x for x in walk([attend.query, attend.key, attend.value]) if isinstance(x, Read)]
        is_half = all(each.element == "bf16" for each in reads) and not problem.strict_fp
        is_half &= all(x.parts and isinstance(x.parts[0], Read) for x in (attend.key, attend.value))
        self._dot = dot_of("bf16", problem.target) if is_half else None
        self.knobs = {
            "vectors": _VECTORS,
            "rows": _ROWS,
            "key_block": _KEY_BLOCKS,
            "pack": (False, True),
            "dot": (False, True),
            "query_tail": TAILS,
            "unroll": _UNROLLS,
            "few_queries": FEW,
        }
        if self.plan({"vectors": 1, "key_block": 1}).scratch_bytes > scratch_limit(problem.target):
            raise RefusedError("the heads do not fit in the scratch space")

    def guesses(self) -> Iterator[Knobs]:
        """Tiles that fill the registers."""
        yield {}
        yield {"vectors": 3, "rows": 8}
        yield {"vectors": 2, "rows": 8, "key_block": 256}

    def choose(self, choices: Choices) -> AttentionPlan:
        """Picks the tile, and then a block of keys that fits beside it."""
        target, queries = self.problem.target, self._queries
        lanes, limit = native_lanes(target, "f32"), scratch_limit(target)
        widths = self._head.extent.offset + self._values.extent.offset
        most = min(ceil_div(length(self.problem, queries), lanes), limit // (16 * lanes * widths))
        vectors = choices.pick("vectors", up_to(_VECTORS, most), target.registers // 8)
        rows = choices.pick("rows", up_to(_ROWS, (target.registers - vectors - 1) // vectors), 6)
        tail = self.pick_tail(choices, "query_tail", queries, lanes, lanes * vectors, revisit=True)
        shared = int(target.threads > 1)
        others = [loop for loop in self.nest.loops if loop not in (queries, self._values)]
        dot = self._dot if self._dot and choices.pick("dot", (True, False)) else None
        plan = AttentionPlan(
            self.nest,
            self._attend,
            tuple(LoopTiling(loop, block=shared) for loop in others),
            LoopTiling(queries, lanes, vectors, tail, shared),
            self._head,
            self._keys,
            self._values,
            rows,
            key_block=1,
            pack=not dot
            and choices.pick("pack", (False, True), not isinstance(self._attend.key, Read)),
            dot=dot,
            reducing=ReductionTiling(unroll=choices.pick("unroll", _UNROLLS, 2)),
            few=0 if queries.extent.constant else choices.pick("few_queries", FEW, FEW[-1]),
        )
        keys = length(self.problem, self._keys)
        fitting = [b for b in _KEY_BLOCKS if replace(plan, key_block=b).scratch_bytes <= limit]
        block = choices.pick("key_block", up_to(fitting or _KEY_BLOCKS[:1], 2 * keys - 1), 128)
        block = even_block(keys, block) if self._keys.extent.constant else block
        return replace(plan, key_block=round_up(block, 2) if dot else block)
