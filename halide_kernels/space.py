"""The schedules of one pipeline. Consumers are settled first, and then where producers go."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dispatch_ir.target import Target
from halide_kernels.at_root import RootTiling
from halide_kernels.factoring import can_factor, factored, partial_name
from halide_kernels.inside import InsideTiling
from halide_kernels.knobs import knobs_of
from halide_kernels.pipeline import FuncGraph, HalideFunc
from halide_kernels.script import Schedule
from halide_kernels.styles import Style, styles_for, usual_place
from halide_kernels.tiling import FuncTiling
from halide_kernels.uses import Need, Reach, calls_of, joined, unbounded_dims
from search_spaces.space import Choices, Config, Knob, Knobs, distinct

_MOST_INLINED_REPEATS = 64
"""Inlining a chain of stencils multiplies its code, and so its compile time."""


class ScheduleSpace:
    """See ``SearchSpace``. Each knob's name starts with that of its Func."""

    strategy = "halide"

    def __init__(self, pipeline: FuncGraph, target: Target, strict_fp: bool) -> None:
        self.pipeline, self.target, self.strict_fp = pipeline, target, strict_fp
        self.unbounded = unbounded_dims(pipeline.functions)
        self._styles = styles_for(pipeline, target)
        partials = [
            replace(each, name=partial_name(each), variables=(*each.variables, "u"))
            for each in filter(can_factor, pipeline.functions)
        ]
        most_loops = 2 * max(len(each.variables) for each in pipeline.functions) + 2
        self.knobs: Mapping[str, Sequence[Knob]] = {
            f"{function.name}.{name}": values
            for function in (*pipeline.functions, *partials)
            for name, values in knobs_of(function, most_loops).items()
        }

    def settle(self, wish: Knobs) -> Config:
        return Config(self.strategy, _Plan(self, wish, self._styles[0]).choices.made)

    def seeds(self) -> list[Config]:
        plans = (_Plan(self, {}, style) for style in self._styles)
        return distinct(Config(self.strategy, plan.choices.made) for plan in plans)

    def script(self, config: Config) -> Schedule:
        """Gives the calls that apply a config."""
        return _Plan(self, config.knobs, self._styles[0]).script


class _Plan:
    """One walk over the Funcs, which settles a wish and writes its script."""

    def __init__(self, space: ScheduleSpace, wish: Knobs, style: Style) -> None:
        self.choices, self.script = Choices(wish), Schedule(space.pipeline)
        self._space, self._style = space, style
        self._uses: dict[int, list[Need]] = defaultdict(list)
        self._count = len(space.pipeline.functions)
        for function in reversed(space.pipeline.functions):
            if function.stages and (function.is_output or self._uses[function.position]):
                self._schedule(function, space.unbounded[function.position])

    def _schedule(self, function: HalideFunc, unbounded: set[int]) -> None:
        space, script = self._space, self.script
        context = unbounded, space.target, self._style, self.choices, script
        tiling = FuncTiling(function, *context)
        use = None if function.is_output else joined(self._uses[function.position])
        place, level, stored = self._place(tiling, use) if use else ("root", 0, 0)
        if use and place == "inline":
            if function.is_placed:
                script.call(function, "compute_inline")
            self._add_calls(function, use)
            return
        is_own = function.position < len(space.pipeline.functions)
        may_factor = is_own and can_factor(function) and not (space.strict_fp and function.is_float)
        parts = factored(tiling, self._count, place == "root") if may_factor else None
        function = parts.merging if parts else function
        if use and place == "inside":
            InsideTiling(function, *context).schedule(use, level, stored)
            self._add_calls(function, Need(use.nest, level, use.reaches, is_direct=False))
        else:
            blocks = parts.blocks if parts else ""
            reaches = tuple(map(Reach.along, range(len(function.variables))))
            nest = RootTiling(function, *context).schedule(blocks)
            self._add_calls(function, Need(nest, 0, reaches), blocks, is_root=True)
        if parts:
            self._count += 1
            self._schedule(parts.partial, unbounded)

    def _add_calls(
        self, function: HalideFunc, own: Need, blocks: str = "", is_root: bool = False
    ) -> None:
        """At the root, only the main stage has loops that producers can be computed in."""
        for at, stage in enumerate(function.stages):
            here = replace(own, nest=None) if is_root and at != function.main else own
            for callee, use in calls_of(function, stage, here, blocks):
                self._uses[callee].append(use)

    def _place(self, tiling: FuncTiling, use: Need) -> tuple[str, int, int]:
        """Settles where a Func is computed, and the levels at which it is computed and stored."""
        function, nest = tiling.function, use.nest
        levels = range(use.level, len(nest.loops)) if nest else range(0)
        may_inline = function.is_cheap or use.repeats <= _MOST_INLINED_REPEATS * (1 + use.is_lookup)
        may_inline &= not function.scanned
        may_inline &= function.position < len(self._space.pipeline.functions)
        usual, level, further = usual_place(function, use, self._style)
        if usual == "inline" and not may_inline:
            usual, level, further = usual_place(function, use, Style())
        options = ["root", *["inside"] * bool(levels), *["inline"] * may_inline]
        place = tiling.pick("compute", options, usual)
        if place == "root":
            self.script.call(function, "compute_root")
        elif place == "inside" and nest:
            level, host = tiling.pick("level", levels, level), nest.function.name
            self.script.call(function, "compute_at", host, nest.loops[level].name)
            stored = level + tiling.pick("store", range(use.sliding_loops(level) + 1), further)
            if stored == len(nest.loops):
                self.script.call(function, "store_root")
            elif stored > level:
                self.script.call(function, "store_at", host, nest.loops[stored].name)
            return place, level, stored
        return place, 0, 0
