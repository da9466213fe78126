"""What scheduling a Func takes wherever it is computed: vectors, tails, and unrolled steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from dispatch_ir.target import HEXAGON, Target
from halide_kernels.knobs import SWITCH
from halide_kernels.pipeline import HalideFunc, ReductionVar
from halide_kernels.script import Schedule
from halide_kernels.styles import Style
from search_spaces.space import Choices, Knob

K = TypeVar("K", bound=Knob)

MOST_UNROLLED = 32
_MOST_STEPS_UNROLLED = 27
_USUAL_STEPS_UNROLLED = 9
WIDEST = 4
"""In the target's vectors of the Func's own type."""
GUARDS = ("GuardWithIf", "Predicate")
LAST_SPLITS = ("PredicateLoads", "PredicateStores")
"""Halide cannot split their loops again."""


@dataclass(frozen=True)
class FuncTiling:
    """Settles the knobs of one Func, and writes its calls.

    Attributes:
        unbounded: The dimensions in which it may be computed too far.
    """

    function: HalideFunc
    unbounded: set[int]
    target: Target
    style: Style
    choices: Choices
    script: Schedule

    def pick(self, knob: str, options: Sequence[K], default: K | None = None) -> K:
        """A knob that has one option is left out of the config."""
        if len(options) == 1:
            return options[0]
        if isinstance(default, str) and default in options:
            options = [default, *(each for each in options if each != default)]
        return self.choices.pick(f"{self.function.name}.{knob}", options, default)

    @property
    def natural_lanes(self) -> int:
        if self.function.is_float and self.target.architecture == HEXAGON:
            return 1
        return max(1, 8 * self.target.vector_bytes // self.function.bits)

    def _partial_dim(self) -> list[int]:
        return [len(self.function.variables) - 1] * self.function.holds_partials

    def _vector(self, dims: Sequence[int], extents: Sequence[int], default: int) -> int | None:
        names = [self.function.variables[dim] for dim in dims if extents[dim] > 1]
        if not names:
            return None
        wanted = self.function.variables[default]
        return self.function.variables.index(self.pick("vector", names, wanted))

    def _lay_out(self, vector: int, lanes: int, is_constant: bool) -> None:
        """Stores the vectorized dimension innermost, and maybe starts each row on a vector."""
        function, names = self.function, self.function.variables
        if function.is_output or lanes == 1:
            return
        if vector:
            others = (name for dim, name in enumerate(names) if dim != vector)
            self.script.call(function, "reorder_storage", names[vector], *others)
        if names[1:] and not is_constant and self.pick("align", SWITCH, True):
            self.script.call(function, "align_storage", names[vector], self.natural_lanes)

    def _tails(self, dim: int, size: int, is_update: bool, least: int = 1) -> list[str]:
        """Lists the strategies that neither read nor write beyond a buffer of the tuned size."""
        function = self.function
        may_overrun = dim in self.unbounded
        if function.is_output:
            may_overrun = function.extents[dim] % size == 0
            least = function.extents[dim]
        is_legal = {
            "ShiftInwards": not is_update and (may_overrun or least >= size),
            "RoundUp": may_overrun,
            "ShiftInwardsAndBlend": is_update and function.is_output and least >= size,
            "RoundUpAndBlend": is_update and function.is_output and may_overrun,
            **dict.fromkeys(GUARDS, True),
            **dict.fromkeys(LAST_SPLITS, may_overrun and not function.has_updates),
        }
        return [name for name, holds in is_legal.items() if holds]

    def _tail(self, knob: str, tails: Sequence[str]) -> str:
        wanted = self.style.tail if self.function.is_output else "RoundUp"
        return self.pick(knob, tails, wanted)

    def _unroll_steps(self, at: int, steps: Sequence[ReductionVar], copies: int) -> None:
        """Unrolls a reduction's innermost loops whole if they are short, and else by a factor."""
        counts = [1]
        for each in steps:
            if not each.is_constant or counts[-1] * each.extent > _MOST_STEPS_UNROLLED:
                break
            counts.append(counts[-1] * each.extent)
        if counts == [1]:
            if (factor := self.pick("reduce_unroll", (1, 2, 4), 1)) > 1:
                self.script.call(self.function, "unroll", steps[0].name, factor, stage=at)
            return
        usual = [
            n for n in counts if n <= _USUAL_STEPS_UNROLLED and n * copies <= 2 * MOST_UNROLLED
        ]
        count = self.pick("reduce_unroll", sorted(set(counts)), max(usual, default=1))
        for each in steps[: counts.index(count)]:
            self.script.call(self.function, "unroll", each.name, stage=at)
