"""Schedules a Func at the root: tiles, blocks of them, the order of its loops, and threads."""

import math
from collections.abc import Sequence

from halide_kernels.knobs import BLOCKS, FEW, LANES, SWITCH, UNROLLS, WHOLE
from halide_kernels.needs import Need
from halide_kernels.tiling import GUARDS, LAST_SPLITS, MOST_UNROLLED, WIDEST, FuncTiling
from halide_kernels.uses import BLOCK_OF_REDUCTION, StageLoop, StageNest

_LARGE = 16
_TASKS_A_THREAD = 4
_FEW_FOR_THREADS = 1 << 14
_WHOLE_TILES = ("ShiftInwards", "RoundUp", "ShiftInwardsAndBlend", "RoundUpAndBlend")


class RootTiling(FuncTiling):
    """From the inside, its loops are the tile, those of a block, and those over the blocks."""

    def schedule(self, blocks: str = "") -> StageNest:
        """Tiles the main stage, and gives the others plain vectors and threads.

        Args:
            blocks: The reduction variable that counts blocks, which goes around the tiles.
        """
        function, main = self.function, self.function.main
        nest, scatters = self._tile(), function.stages[main].scatters
        middle, outer, counts = self._order(nest)
        self._arrange(nest, middle, outer, counts, blocks)
        for at in range(len(function.stages)):
            if at != main:
                self._plainly(
                    at, self.natural_lanes if scatters else min(nest.lanes, self.natural_lanes)
                )
        return nest

    def _tile(self) -> StageNest:
        function, style, natural = self.function, self.style, self.natural_lanes
        dims, extents = function.stages[function.main].dims, function.extents
        usual = self._partial_dim() or [d for d in dims if extents[d] >= natural // 2] or [0]
        vector = self._vector(dims, extents, usual[0])
        if vector is None:
            return StageNest(function, None, 1, {})
        options = [each for each in LANES if each <= min(WIDEST * natural, extents[vector])]
        scatters = function.stages[function.main].scatters
        is_dense = vector == 0 or not function.is_output or function.extents[0] <= FEW
        default = max(1, int(natural * min(1, style.vectors))) if is_dense and not scatters else 1
        lanes = self.pick("lanes", options, extents[vector] if self._partial_dim() else default)
        self._lay_out(vector, lanes, is_constant=False)
        others = [dim for dim in dims if dim != vector and extents[dim] > 1]
        few = [dim for dim in others if style.channels and extents[dim] <= FEW]
        rows = [dim for dim in others if dim not in few][:1]
        tile, copies = {}, 1
        for dim in dict.fromkeys((vector, *few, *others)):
            step = lanes if dim == vector else 1
            fits = [n for n in UNROLLS if n * step <= extents[dim] and n * copies <= MOST_UNROLLED]
            wanted = int(style.vectors) if dim == vector else style.rows if dim in rows else 1
            wanted = extents[dim] if dim in few else wanted
            count = self.pick(f"unroll.{function.variables[dim]}", fits, max(1, wanted))
            tile[dim], copies = count * step, copies * count
        return StageNest(function, vector, lanes, tile)

    def _order(self, nest: StageNest) -> tuple[list[int], list[int], dict[int, int]]:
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
        self,
        nest: StageNest,
        middle: list[int],
        outer: list[int],
        counts: dict[int, int],
        blocks: str,
    ) -> None:
        function, script, main = self.function, self.script, self.function.main
        names, stage = function.variables, function.stages[main]
        split = {dim: script.variable(f"{names[dim]}o") for dim in outer if counts[dim] > 1}
        nest.loops = [StageLoop(names[dim], frozenset([dim])) for dim in middle]
        steps = [each for each in stage.reductions if each.name != blocks]
        inside = 0
        if steps:
            inside = self.pick("reduce_at", range(len(middle) + 1), int(stage.is_scan))
        if blocks:
            nest.loops.append(StageLoop(blocks, frozenset([BLOCK_OF_REDUCTION])))
        first_free = len(nest.loops) if blocks and outer else inside
        nest.loops += [
            StageLoop(split.get(d, names[d]), frozenset([d]), is_block=True) for d in outer
        ]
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
        nest.loops += [
            StageLoop(name, frozenset([names.index(name)]), True, runs_once=True) for name in once
        ]
        if inner and not self.pick("partition", SWITCH, True):
            script.call(function, "never_partition_all", stage=main)

    def _threads(self, nest: StageNest, counts: dict[int, int], first_free: int) -> list[StageLoop]:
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
        is_tiny = (
            math.prod(self.function.extents) * self.function.stages[-1].depth < _FEW_FOR_THREADS
        )
        default = 0 if is_tiny and not self.function.is_output else min(enough, 1 + (len(free) > 2))
        count = self.pick("parallel", range(min(3, len(free)) + 1), default)
        return free[len(free) - count :]

    def _fuse(self, nest: StageNest, fused: Sequence[StageLoop]) -> None:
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
        nest.loops[nest.parallel : nest.parallel + len(fused)] = [
            StageLoop(name, dims, is_block=True)
        ]

    def _split_tiles(
        self, nest: StageNest, parallel: set[int], blocked: set[int]
    ) -> dict[int, str]:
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
                    tails = [each for each in tails if each not in LAST_SPLITS]
                tail = self._tail(f"tail.{name}", tails)
                inner[dim] = self.script.variable(f"{name}i")
                self.script.call(
                    function, "split", name, name, inner[dim], size, f"Tail.{tail}", stage=main
                )
                if function.is_output and tail not in GUARDS:
                    self.script.needs.append(
                        Need(function.name, function.output, dim, size, "Shift" not in tail)
                    )
            if tail in _WHOLE_TILES:
                nest.whole.add(dim)
        return inner

    def _plainly(self, at: int, lanes: int) -> None:
        function, stage = self.function, self.function.stages[at]
        names, large = function.variables, [d for d in stage.dims if function.extents[d] >= _LARGE]
        if 0 in stage.dims and not stage.scatters and function.extents[0] >= lanes > 1:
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
            and math.prod(function.extents) >= _FEW_FOR_THREADS
        ):
            self.script.call(
                function, "parallel", names[large[-1]], 8, "Tail.GuardWithIf", stage=at
            )
