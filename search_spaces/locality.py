"""What the strides of a nest's accesses say about the order of its loops."""

import math
from functools import cache

from dispatch_ir.elements import byte_size
from dispatch_ir.loop_nest.memory import Memory
from dispatch_ir.loop_nest.nest import Loop, Nest
from dispatch_ir.problem import Problem
from search_spaces.kernel import (
    NEAR,
    length,
    stride_of,
)


class Locality:
    """The strides of a nest's accesses, for vectors of ``lanes`` elements."""

    def __init__(self, problem: Problem, nest: Nest, lanes: int) -> None:
        self._problem, self._nest, self._lanes = problem, nest, lanes
        self._stride = cache(lambda access, loop: stride_of(problem, access, loop.var))
        self.transposed_loop = cache(self._transposed_loop)
        self.sharing_loops = cache(self._sharing_loops)
        self._reduced = list(dict.fromkeys(x for each in nest.reductions for x in each.loops))
        self._accesses: list[Memory] = [*nest.reads, *nest.writes]
        self._main = max(
            nest.reads or self._accesses,
            key=lambda each: (self._footprint(each), self._is_reduced(each)),
        )

    @property
    def element(self) -> str:
        """That of the largest operand."""
        return self._main.element

    def _footprint(self, access: Memory) -> int:
        loops = [x for x in (*self._nest.loops, *self._reduced) if x.var in access.free]
        return math.prod(length(self._problem, loop) for loop in loops)

    def _is_reduced(self, access: Memory) -> bool:
        return any(loop.var in access.free for loop in self._reduced)

    def _lane_cost(self, loop: Loop) -> float:
        """Estimates the time for each element when a loop runs in the lanes."""
        cost = 1.0
        for access in self._accesses:
            stride = self._stride(access, loop)
            weight = 8 if self._is_reduced(access) else 1.1 if access in self._nest.writes else 1
            cost += weight * (0 if stride <= 1 else 1 if stride <= NEAR else 4)
        return cost / min(length(self._problem, loop), self._lanes)

    def vector_loops(self) -> list[Loop]:
        """Lists the loops that are worth putting in the lanes, the best first."""
        ranked = sorted(
            self._nest.loops, key=lambda x: (self._lane_cost(x), -self._nest.loops.index(x))
        )
        return list(dict.fromkeys([*ranked[:3], *self._nest.loops[-1:]]))

    @property
    def reduces_along_memory(self) -> bool:
        """Whether the largest operand is contiguous along a long reduced loop."""
        return any(
            self._stride(self._main, loop) == 1 and length(self._problem, loop) >= self._lanes
            for loop in (each.loops[-1] for each in self._nest.reductions)
        )

    def panel_loop(self) -> Loop | None:
        """Finds the columns of a panel, if weights in panels are read once, as for one row."""
        if len(self._nest.loops) != 2 or not all(
            x.var in self._main.free for x in self._nest.loops
        ):
            return None
        columns, steps = self._nest.loops[-1], [self._stride(self._main, x) for x in self._reduced]
        width = length(self._problem, columns)
        step = self._stride(self._main, columns)
        is_panel = step <= max(4 // byte_size(self.element), 1) and step * width in steps
        return columns if is_panel and self._lanes <= width <= 8 * self._lanes else None

    def filter_bytes(self, row: Loop) -> int:
        """Sums the sizes of the operands that a reduction reads again at each step of a loop."""
        reads = [x for x in self._nest.reads if self._is_reduced(x) and row.var not in x.free]
        return sum(self._footprint(each) * byte_size(each.element) for each in reads)

    def step_bytes(self, loop: Loop) -> int:
        """Gives how far a step of a loop moves in the largest operand."""
        return self._stride(self._main, loop) * byte_size(self.element)

    def is_strided(self, loop: Loop) -> bool:
        """Tells whether lanes along a loop lie far apart in the largest operand."""
        return self._stride(self._main, loop) > NEAR

    def _transposed_loop(self, vector: Loop) -> Loop | None:
        """Finds the loop along which an access is contiguous that the lanes would cross."""
        strided = [each for each in self._accesses if self._stride(each, vector) > NEAR]
        long = [loop for loop in self._nest.loops if length(self._problem, loop) >= NEAR]
        return next((x for each in strided for x in long if self._stride(each, x) == 1), None)

    def interleaved_loop(self) -> Loop | None:
        """Finds a short loop, such as that of RGB, whose elements lie between the lanes'."""
        [vector, *_], loops = self.vector_loops(), self._nest.loops
        for access in self._accesses:
            if 1 < (step := self._stride(access, vector)) <= NEAR:
                for loop in loops:
                    if loop.extent.constant == step and self._stride(access, loop) == 1:
                        return loop
        return None

    def _sharing_loops(self) -> list[Loop]:
        """Lists the loops along which some operand of a reduction stays the same, the best last."""
        reads = [each for each in self._nest.reads if self._is_reduced(each)]

        def saving(loop: Loop) -> int:
            shared = [each for each in reads if loop.var not in each.free]
            far = [any(self._stride(r, x) > NEAR for x in self._reduced[-1:]) for r in shared]
            return (len(shared) + 4 * sum(far)) * min(length(self._problem, loop), 4)

        reductions = self._nest.reductions
        loops = [x for x in self._nest.loops if any(x.var in each.free for each in reductions)]
        return sorted(filter(saving, loops), key=saving)

    def in_read_order(self, loops: list[Loop]) -> list[Loop]:
        """Sorts loops so that the largest operand is read from front to back."""
        return sorted(loops, key=lambda loop: -self._stride(self._main, loop))
