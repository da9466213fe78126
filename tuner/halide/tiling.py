"""Schedules the loops of one Func: tiles and blocks at the root, or vectors inside a consumer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from dispatch_ir.target import HEXAGON, Target
from search_spaces.space import Choices, Knob
from tuner.halide.knobs import BLOCKS, LANES, SWITCH, UNROLLS, WHOLE
from tuner.halide.needs import Need
from tuner.halide.pipeline import Function, Reduction
from tuner.halide.script import Script
from tuner.halide.styles import Style
from tuner.halide.uses import BLOCK_OF_REDUCTION, Loop, Nest, Use

K = TypeVar("K", bound=Knob)

_MOST_UNROLLED = 32
_MOST_STEPS_UNROLLED = 27
_USUAL_STEPS_UNROLLED = 9
_WIDEST = 4
"""In the target's vectors of the Func's own type."""
_LARGE = 16
_TASKS_A_THREAD = 4
_GUARDS = ("GuardWithIf", "Predicate")
_LAST_SPLITS = ("PredicateLoads", "PredicateStores")
"""Halide cannot split their loops again."""
_WHOLE_TILES = ("ShiftInwards", "RoundUp", "ShiftInwardsAndBlend", "RoundUpAndBlend")


@dataclass(frozen=True)
class Tiling:
    """Settles the knobs of one Func, and writes its calls.

    Attributes:
        unbounded: The dimensions in which it may be computed too far.
    """

    function: Function
    unbounded: set[int]
    target: Target
    style: Style
    choices: Choices
    script: Script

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

    def at_root(self, blocks: str = "") -> Nest:
        """Tiles the main stage, and gives the others plain vectors and threads.

        Args:
            blocks: The reduction variable that counts blocks, which goes around the tiles.
        """
        function, main = self.function, self.function.main
        nest = self._tile()
        middle, outer, counts = self._order(nest)
        self._arrange(nest, middle, outer, counts, blocks)
        for at in range(len(function.stages)):
            if at != main:
                self._plainly(at, min(nest.lanes, self.natural_lanes))
        return nest

    def inside(self, use: Use, level: int, stored: int) -> None:
        """Vectorizes a Func that is computed in a consumer's loop, and unrolls what is constant."""
        function, host = self.function, use.nest
        assert host
        sizes = [use.size_at(level, dim) for dim in range(len(function.variables))]
        extents = [size or extent for size, extent in zip(sizes, function.extents, strict=True)]
        following = [d for d, reach in enumerate(use.reaches) if host.vector in reach.dims]
        usual = self._partial_dim() or (following if host.lanes > 1 else []) or [0]
        vector = self._vector(range(len(extents)), extents, usual[0])
        lanes = 1
        if vector is not None:
            follows = vector in following and host.lanes > 1
            widest = max(_WIDEST * self.natural_lanes, host.lanes)
            options = [each for each in LANES if each <= min(widest, extents[vector])]
            default = extents[vector] if self._partial_dim() else self.natural_lanes
            lanes = self.pick("lanes", options, host.lanes if follows else default)
            self._lay_out(vector, lanes, is_constant=bool(sizes[vector]))
        sliding = {dim for loop in host.loops[level:stored] for dim in loop.dims}
        copies = {
            dim: math.ceil(size / (lanes if dim == vector else 1))
            for dim, size in enumerate(sizes)
            if size and not use.reaches[dim].dims & sliding
        }
        unrolled = [dim for dim, count in copies.items() if count > 1]
        can_unroll = bool(unrolled) and math.prod(copies.values()) <= _MOST_UNROLLED
        if not can_unroll or not self.pick("unroll", SWITCH, True):
            unrolled = []
        tail = ""
        if vector is not None and lanes > 1:
            least = use.least(vector)
            if use.reaches[vector].dims & sliding:  # Halide can slide wrongly over wider tails.
                tail = self._tail("tail", _GUARDS)
            elif sizes[vector] == least and least % lanes == 0:
                tail = "RoundUp"
            else:
                tail = self._tail("tail", self._tails(vector, lanes, function.has_updates, least))
        for at in range(len(function.stages)):
            self._stage_inside(at, vector, lanes, tail, unrolled, math.prod(copies.values()))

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
            **dict.fromkeys(_GUARDS, True),
            **dict.fromkeys(_LAST_SPLITS, may_overrun and not function.has_updates),
        }
        return [name for name, holds in is_legal.items() if holds]

    def _tail(self, knob: str, tails: Sequence[str]) -> str:
        wanted = self.style.tail if self.function.is_output else "RoundUp"
        return self.pick(knob, tails, wanted)

    def _tile(self) -> Nest:
        function, style, natural = self.function, self.style, self.natural_lanes
        dims, extents = function.stages[function.main].dims, function.extents
        usual = self._partial_dim() or [d for d in dims if extents[d] >= natural // 2] or [0]
        vector = self._vector(dims, extents, usual[0])
        if vector is None:
            return Nest(function, None, 1, {})
        options = [each for each in LANES if each <= min(_WIDEST * natural, extents[vector])]
        is_dense = vector == 0 or not function.is_output or function.extents[0] <= 4
        default = max(1, int(natural * min(1, style.vectors))) if is_dense else 1
        lanes = self.pick("lanes", options, extents[vector] if self._partial_dim() else default)
        self._lay_out(vector, lanes, is_constant=False)
        others = [dim for dim in dims if dim != vector and extents[dim] > 1]
        tile, copies = {}, 1
        for dim in (vector, *others):
            step = lanes if dim == vector else 1
            fits = [n for n in UNROLLS if n * step <= extents[dim] and n * copies <= _MOST_UNROLLED]
            wanted = int(style.vectors) if dim == vector else style.rows if dim == others[0] else 1
            count = self.pick(f"unroll.{function.variables[dim]}", fits, max(1, wanted))
            tile[dim], copies = count * step, copies * count
        return Nest(function, vector, lanes, tile)

    def _order(self, nest: Nest) -> tuple[list[int], list[int], dict[int, int]]:
        """Gives the dimensions of the loops in a block and around it, and the tiles in a block."""
        style, names, extents = self.style, self.function.variables, self.function.extents
        tiles = {dim: math.ceil(extents[dim] / size) for dim, size in sorted(nest.tile.items())}
        rows = [dim for dim in tiles if dim != nest.vector and extents[dim] >= _LARGE][-1:]
        counts = {}
        for dim, count in tiles.items():
            wanted = style.block_columns * (dim == nest.vector) + style.block_rows * (dim in rows)
            options = [each for each in BLOCKS if each < count or each == WHOLE]
            default = max(1, wanted // nest.tile[dim]) if 0 < wanted < extents[dim] else WHOLE
            counts[dim] = self.pick(f"block.{names[dim]}", options, default)
        middle = [dim for dim in tiles if counts[dim] > 1 and tiles[dim] > 1]
        down = [dim for dim in middle if dim != nest.vector and style.packs]
        for position, knob in enumerate(("inner", "second")):
            if middle[position + 1 :]:
                usual = (down if position == 0 else []) or middle[position:]
                name = self.pick(knob, [names[dim] for dim in middle[position:]], names[usual[0]])
                middle.remove(names.index(name))
                middle.insert(position, names.index(name))
        outer = [dim for dim in tiles if counts[dim] != WHOLE]
        if outer[1:]:
            last = names.index(self.pick("outer", [names[d] for d in outer], names[outer[-1]]))
            outer = [*(dim for dim in outer if dim != last), last]
        return middle, outer, counts

    def _arrange(
        self, nest: Nest, middle: list[int], outer: list[int], counts: dict[int, int], blocks: str
    ) -> None:
        function, script, main = self.function, self.script, self.function.main
        names, stage = function.variables, function.stages[main]
        split = {dim: script.variable(f"{names[dim]}o") for dim in outer if counts[dim] > 1}
        nest.loops = [Loop(names[dim], frozenset([dim])) for dim in middle]
        steps = [each for each in stage.reductions if each.name != blocks]
        inside = 0
        if steps:
            inside = self.pick("reduce_at", range(len(middle) + 1), int(not stage.is_associative))
        if blocks:
            nest.loops.append(Loop(blocks, frozenset([BLOCK_OF_REDUCTION])))
        first_free = len(nest.loops) if blocks and outer else inside
        nest.loops += [Loop(split.get(d, names[d]), frozenset([d]), is_block=True) for d in outer]
        once = [names[dim] for dim in stage.dims if dim not in (*middle, *outer)]
        order = [loop.name for loop in nest.loops] + once
        order[inside:inside] = [each.name for each in steps]
        fused = self._threads(nest, counts, first_free)
        inner = self._split_tiles(nest, {dim for loop in fused for dim in loop.dims}, set(split))
        for dim, name in split.items():
            script.call(
                function,
                "split",
                names[dim],
                name,
                names[dim],
                counts[dim],
                "Tail.GuardWithIf",
                stage=main,
            )
        if len(inner) + len(order) > 1:
            script.call(function, "reorder", *inner.values(), *order, stage=main)
        for dim, name in inner.items():
            is_vector = dim == nest.vector and nest.lanes > 1
            if is_vector:
                lanes = [nest.lanes] * (nest.lanes < nest.tile[dim])
                script.call(function, "vectorize", name, *lanes, stage=main)
            if nest.tile[dim] > (nest.lanes if is_vector else 1):
                script.call(function, "unroll", name, stage=main)
        if steps and not inside:
            self._unroll_steps(main, steps, math.prod(nest.tile.values()) // nest.lanes)
        self._fuse(nest, fused)
        nest.loops += [Loop(name, frozenset([names.index(name)]), is_block=True) for name in once]
        if inner and not self.pick("partition", SWITCH, True):
            script.call(function, "never_partition_all", stage=main)

    def _threads(self, nest: Nest, counts: dict[int, int], first_free: int) -> list[Loop]:
        """Chooses the outermost loops that become one parallel loop."""
        free = [loop for loop in nest.loops[first_free:] if BLOCK_OF_REDUCTION not in loop.dims]
        if self.target.threads == 1 or not free:
            return []
        tasks, enough = 1, 0
        for loop in reversed(free[-3:]):
            if tasks < _TASKS_A_THREAD * self.target.threads:
                (dim,) = loop.dims
                tiles = math.ceil(self.function.extents[dim] / nest.tile[dim])
                tasks *= (
                    math.ceil(tiles / counts[dim]) if loop.is_block else min(tiles, counts[dim])
                )
                enough += 1
        is_tiny = math.prod(self.function.extents) * self.function.stages[-1].depth < 1 << 14
        default = 0 if is_tiny and not self.function.is_output else min(enough, 1 + (len(free) > 2))
        count = self.pick("parallel", range(min(3, len(free)) + 1), default)
        return free[len(free) - count :]

    def _fuse(self, nest: Nest, fused: Sequence[Loop]) -> None:
        if not fused:
            return
        function, main, name = self.function, self.function.main, fused[0].name
        for loop in fused[1:]:
            self.script.call(
                function, "fuse", name, loop.name, name := self.script.variable("task"), stage=main
            )
        self.script.call(function, "parallel", name, stage=main)
        nest.parallel = nest.loops.index(fused[0])
        dims = frozenset(dim for loop in fused for dim in loop.dims)
        nest.loops[nest.parallel : nest.parallel + len(fused)] = [Loop(name, dims, is_block=True)]

    def _split_tiles(self, nest: Nest, parallel: set[int], blocked: set[int]) -> dict[int, str]:
        """Gives the variable inside the tile for each dimension that has one."""
        function, main, inner = self.function, self.function.main, {}
        for dim, size in nest.tile.items():
            name, tail = function.variables[dim], "RoundUp"
            if size > 1:
                tails = self._tails(dim, size, is_update=main > 0)
                tails = [each for each in tails if "Blend" not in each or dim not in parallel]
                if (
                    dim in blocked
                    or dim in parallel
                    or size > (nest.lanes if dim == nest.vector else size)
                ):
                    tails = [each for each in tails if each not in _LAST_SPLITS]
                tail = self._tail(f"tail.{name}", tails)
                inner[dim] = self.script.variable(f"{name}i")
                self.script.call(
                    function, "split", name, name, inner[dim], size, f"Tail.{tail}", stage=main
                )
                if function.is_output and tail not in _GUARDS:
                    self.script.needs.append(
                        Need(function.name, function.output, dim, size, "Shift" not in tail)
                    )
            if tail in _WHOLE_TILES:
                nest.whole.add(dim)
        return inner

    def _plainly(self, at: int, lanes: int) -> None:
        function, stage = self.function, self.function.stages[at]
        names, large = function.variables, [d for d in stage.dims if function.extents[d] >= _LARGE]
        if 0 in stage.dims and function.extents[0] >= lanes > 1:
            if stage.reductions:
                steps = (each.name for each in stage.reductions)
                self.script.call(function, "reorder", names[0], *steps, stage=at)
            self.script.call(function, "vectorize", names[0], lanes, "Tail.GuardWithIf", stage=at)
        elif at:
            self.script.call(function, "unscheduled", stage=at)
            return
        if (
            self.target.threads > 1
            and large
            and large[-1]
            and math.prod(function.extents) >= 1 << 14
        ):
            self.script.call(
                function, "parallel", names[large[-1]], 8, "Tail.GuardWithIf", stage=at
            )

    def _stage_inside(
        self, at: int, vector: int | None, lanes: int, tail: str, unrolled: list[int], copies: int
    ) -> None:
        """In an update, the vectors and the unrolled loops go inside the reduction."""
        function, script = self.function, self.script
        names, stage = function.variables, function.stages[at]
        inner, dims = [], sorted(stage.dims, key=lambda dim: (dim not in unrolled, dim != vector))
        if vector is not None and vector in dims and lanes > 1:
            inner = [script.variable(f"{names[vector]}i")]
            script.call(
                function,
                "split",
                names[vector],
                names[vector],
                *inner,
                lanes,
                f"Tail.{tail}",
                stage=at,
            )
            script.call(function, "vectorize", *inner, stage=at)
        order = [names[dim] for dim in dims]
        inside = constant = sum(dim in unrolled for dim in dims)
        if stage.reductions and at == function.main:
            inside += self.pick("reduce_at", range(len(dims) - constant + 1), 0)
        order[inside:inside] = [each.name for each in stage.reductions]
        is_as_it_was = not stage.reductions and dims == sorted(dims) and not (inner and vector)
        if len(inner) + len(order) > 1 and not is_as_it_was:
            script.call(function, "reorder", *inner, *order, stage=at)
        for dim in dims[:constant]:
            script.call(function, "unroll", names[dim], stage=at)
        if stage.reductions and at == function.main and inside == constant:
            self._unroll_steps(at, stage.reductions, copies if unrolled else 1)

    def _unroll_steps(self, at: int, steps: Sequence[Reduction], copies: int) -> None:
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
            n for n in counts if n <= _USUAL_STEPS_UNROLLED and n * copies <= 2 * _MOST_UNROLLED
        ]
        count = self.pick("reduce_unroll", sorted(set(counts)), max(usual, default=1))
        for each in steps[: counts.index(count)]:
            self.script.call(self.function, "unroll", each.name, stage=at)
