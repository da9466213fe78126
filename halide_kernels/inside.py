"""Schedules a Func that is computed in a loop of its consumer."""

import math

from halide_kernels.knobs import LANES, SWITCH
from halide_kernels.tiling import GUARDS, MOST_UNROLLED, WIDEST, FuncTiling
from halide_kernels.uses import Need


class InsideTiling(FuncTiling):
    """Its region is the consumer's to decide, so it gets no tiles of its own."""

    def schedule(self, use: Need, level: int, stored: int) -> None:
        """Vectorizes it, and unrolls what is constant. It is stored at the level ``stored``."""
        function, host = self.function, use.nest
        assert host
        sizes = [use.size_at(level, dim) for dim in range(len(function.variables))]
        extents = [size or extent for size, extent in zip(sizes, function.extents, strict=True)]
        following = [d for d, reach in enumerate(use.reaches) if host.vector in reach.dims]
        usual = self._partial_dim() or (following if host.lanes > 1 else []) or [0]
        if usual[0] in function.scanned and function.stages[function.main].is_scan:
            usual = [*function.stages[function.main].dims, 0]
        vector = self._vector(range(len(extents)), extents, usual[0])
        lanes = 1
        if vector is not None:
            follows = vector in following and host.lanes > 1
            widest = max(WIDEST * self.natural_lanes, host.lanes)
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
        can_unroll = bool(unrolled) and math.prod(copies.values()) <= MOST_UNROLLED
        if not can_unroll or not self.pick("unroll", SWITCH, True):
            unrolled = []
        tail = ""
        if vector is not None and lanes > 1:
            least, reach = use.least(vector), use.reaches[vector]
            if reach.dims & sliding or (sliding and not reach.window):
                tail = self._tail("tail", self._sliding_tails(vector, bool(reach.window)))
            elif sizes[vector] == least and least % lanes == 0:
                tail = "RoundUp"
            else:
                tail = self._tail("tail", self._tails(vector, lanes, function.has_updates, least))
        for at, stage in enumerate(function.stages):
            own = [dim for dim in unrolled if dim != vector or not stage.scatters]
            self._stage_inside(
                at, vector, 1 if stage.scatters else lanes, tail, own, math.prod(copies.values())
            )

    def _sliding_tails(self, dim: int, moves_up: bool) -> list[str]:
        """Halide gives a Func the inputs of its new elements only, and keeps the old ones.

        A tail that goes over old ones overwrites them with garbage. ``ShiftInwards`` does so if
        the window moves up, and ``RoundUp`` if it moves down.
        """
        return [*["RoundUp"] * (moves_up and dim in self.unbounded), *GUARDS]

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
        if stage.reductions and (at == function.main or stage.is_scan):
            usual = int(stage.is_scan and vector not in unrolled)
            inside += self.pick("reduce_at", range(len(dims) - constant + 1), usual)
        order[inside:inside] = [each.name for each in stage.reductions]
        is_as_it_was = not stage.reductions and dims == sorted(dims) and not (inner and vector)
        if len(inner) + len(order) > 1 and not is_as_it_was:
            script.call(function, "reorder", *inner, *order, stage=at)
        for dim in dims[:constant]:
            script.call(function, "unroll", names[dim], stage=at)
        if stage.reductions and at == function.main and inside == constant:
            self._unroll_steps(at, stage.reductions, copies if unrolled else 1)
