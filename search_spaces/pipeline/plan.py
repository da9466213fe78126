"""From knobs to the tile sizes of every loop at every level."""

from collections.abc import Mapping
from dataclasses import dataclass

from dispatch_ir.graph import Dispatch, Result, Structured, Symbol
from dispatch_ir.problem import RefusedError
from search_spaces.pipeline.domain import Domain, Pipeline, domain_of, root_loops
from search_spaces.space import Knobs

Levels = Mapping[str, tuple[int, ...]]
"""The tile size of each loop, by IREE's name for the level. A size of 0 does not cut the loop."""

_OPTIONS = {"peel": "enable_loop_peeling", "decompose": "enable_decomposition"}


@dataclass(frozen=True)
class Plan:
    """A lowering config for the root, and one for each structured op that is fused with it."""

    pipeline: Pipeline
    options: tuple[str, ...]
    root: Levels
    fused: Mapping[Result, Levels]


@dataclass(frozen=True)
class LoopTiles:
    """The tile sizes of one loop. Each that is not 0 is a multiple of those after it."""

    workgroup: int
    cache: int
    vector: int


def plan_of(dispatch: Dispatch, knobs: Knobs) -> Plan:
    """Spells out a settled config, or raises ``RefusedError`` if it is not for this dispatch."""
    domain = domain_of(dispatch)
    if domain is None or knobs.get("pipeline") not in domain.pipelines:
        raise RefusedError(f"the pipeline {knobs.get('pipeline')} cannot lower this dispatch")
    tiles = [loop_tiles(domain, loop, knobs) for loop in range(len(domain.extents))]
    return Plan(
        Pipeline(str(knobs["pipeline"])),
        tuple(option for knob, option in _OPTIONS.items() if knobs.get(knob)),
        _root_levels(domain, tiles),
        _fused_levels(dispatch, domain, tiles, knobs),
    )


def format_levels(levels: Levels) -> str:
    """Gives the text of the attribute that holds tile sizes."""
    entries = ", ".join(f"{name} = {list(sizes)}" for name, sizes in levels.items())
    return f"#iree_cpu.lowering_config<{entries}>"


def loop_tiles(domain: Domain, loop: int, knobs: Knobs) -> LoopTiles:
    """Reads the knobs of one of the root's loops."""
    extent = domain.extents[loop]
    if loop in domain.whole:
        is_attention = Pipeline.LINALG_EXT in domain.pipelines
        return LoopTiles(0, 0, 0 if is_attention or isinstance(extent, Symbol) else extent)
    role = next((role for role, taken in domain.roles.items() if taken == loop), "outer")
    vector = int(knobs.get(f"vector_{role}", domain.multiples.get(loop, 1)))
    cache = vector * int(knobs.get(f"cache_{role}", 0))
    workgroup = (cache or vector) * int(knobs.get(f"workgroup_{role}", 0))
    return LoopTiles(0 if loop in domain.reductions else workgroup, cache, vector)


def fused_ops(dispatch: Dispatch) -> dict[Structured, Result]:
    """Gives the structured ops other than the root, each with one of its results."""
    return {
        tensor.op: tensor
        for tensor in dispatch.tensors()
        if isinstance(tensor, Result)
        and isinstance(tensor.op, Structured)
        and tensor.op is not dispatch.root
        and tensor.op.extents
    }


def has_inner_loops(dispatch: Dispatch, domain: Domain) -> bool:
    """Tells whether a fused op has a loop that the root's parallel tiles do not cut."""
    shared = _shared_loops(dispatch, domain)
    return any(len(shared[op]) < len(op.extents) for op in shared)


def _root_levels(domain: Domain, tiles: list[LoopTiles]) -> Levels:
    def level(sizes: list[int], *, reduction: bool) -> tuple[int, ...]:
        kept = ((loop in domain.reductions) == reduction for loop in range(len(sizes)))
        return tuple(size if keep else 0 for size, keep in zip(sizes, kept, strict=True))

    caches, vectors = [each.cache for each in tiles], [each.vector for each in tiles]
    inner = {
        "cache_parallel": level(caches, reduction=False),
        "cache_reduction": level(caches, reduction=True),
        "vector_common_parallel": level(vectors, reduction=False),
        "vector_reduction": level(vectors, reduction=True),
    }
    return {"distribution": tuple(each.workgroup for each in tiles), **_in_use(inner)}


def _shared_loops(dispatch: Dispatch, domain: Domain) -> dict[Structured, dict[int, int]]:
    """Maps the parallel loops of each fused op to the root's parallel loops that cut them."""
    tied = root_loops(dispatch, len(domain.extents))
    return {
        op: {
            loop: tied[op, loop]
            for loop in range(len(op.extents))
            if (op, loop) in tied
            and loop not in op.reductions
            and tied[op, loop] not in domain.reductions
        }
        for op in fused_ops(dispatch)
    }


def _fused_levels(
    dispatch: Dispatch, domain: Domain, tiles: list[LoopTiles], knobs: Knobs
) -> dict[Result, Levels]:
    """A fused op follows the root where it can. Of its other loops, the last is vectorized."""
    shared = _shared_loops(dispatch, domain)
    fused: dict[Result, Levels] = {}
    for op, result in fused_ops(dispatch).items():
        loops = range(len(op.extents))
        own = {loop: 1 for loop in loops if loop not in shared[op]}
        if own:
            last = max(own)
            own[last] = int(
                knobs.get("vector_depth" if last in op.reductions else "vector_inner", 1)
            )
        common = {loop: tiles[tied].vector for loop, tied in shared[op].items()}
        levels = {
            "vector_common_parallel": common,
            "vector_reduction": {loop: own[loop] for loop in op.reductions},
            "vector_inner_parallel": {loop: own[loop] for loop in own if loop not in op.reductions},
        }
        fused[result] = _in_use(
            {name: tuple(sizes.get(loop, 0) for loop in loops) for name, sizes in levels.items()}
        )
    return fused


def _in_use(levels: Levels) -> Levels:
    return {name: sizes for name, sizes in levels.items() if any(sizes)}
