"""Splits a reduction with ``rfactor``, into a new Func of partial results and their merging."""

from dataclasses import dataclass, replace

from halide_kernels.knobs import DEPTHS, PARTIALS, WHOLE
from halide_kernels.pipeline import Coordinate, FuncCall, HalideFunc, ReductionVar, Stage
from halide_kernels.tiling import FuncTiling


@dataclass(frozen=True)
class Factored:
    """A Func whose update now merges, and the one that it calls for that.

    Attributes:
        blocks: The reduction variable that counts blocks of steps, if there is one.
    """

    merging: HalideFunc
    partial: HalideFunc
    blocks: str = ""


def partial_name(function: HalideFunc) -> str:
    """Names the knobs of the new Func."""
    return f"{function.name}_part"


def can_factor(function: HalideFunc) -> bool:
    return len(function.stages) == 2 and function.stages[1].is_associative


def factored(tiling: FuncTiling, position: int, is_root: bool) -> Factored | None:
    """Settles the knobs that decide it, and writes the calls. The new Func gets ``position``.

    ``tile`` gives a Func at the root an accumulator that can stay in registers. ``lanes`` gives
    each lane of a vector its own part of the innermost reduction loop.
    """
    function, script, style = tiling.function, tiling.script, tiling.style
    stage = function.stages[1]
    first, last = stage.reductions[0], stage.reductions[-1]
    widths = [each for each in PARTIALS if 2 * each <= first.extent]
    moving = [a.indices[0].variables for a in stage.accesses if a.indices]
    is_along = any(first.name in each for each in moving)
    is_along &= all(each.isdisjoint(function.variables) for each in moving)
    usual = "lanes" if is_along and widths else "tile"
    options = [
        "none",
        *["tile"] * (is_root and bool(function.variables)),
        *["lanes"] * bool(widths),
    ]
    kind = tiling.pick("factor", options, usual if style.factors else "none")
    if kind == "none":
        return None
    steps, kept = list(stage.reductions), None
    if kind == "lanes":
        width = tiling.pick("partials", widths, int(max(1, style.vectors) * tiling.natural_lanes))
        steps[0], kept = _split(tiling, first, width)
    else:
        depths = [each for each in DEPTHS if each < last.extent or each == WHOLE]
        if (depth := tiling.pick("depth", depths, style.depth or WHOLE)) != WHOLE:
            kept, steps[-1] = _split(tiling, last, depth)
    name, added = script.func(partial_name(function)), [script.variable("u")] if kept else []
    pairs = f"[({kept.name}, {added[0]})]" if kept else "[]"
    script.call(function, "rfactor", pairs, stage=1, result=name)
    variables = (*function.variables, *added)
    dims = tuple(range(len(variables)))
    accesses = stage.accesses
    if kept:
        split, parts = (first, steps[0]) if kind == "lanes" else (last, steps[-1])
        accesses = tuple(_renamed(each, split.name, (parts.name, *added)) for each in accesses)
    partial = HalideFunc(
        position,
        name,
        name,
        variables,
        function.bits,
        function.is_float,
        (Stage(dims, (), 0), Stage(dims, accesses, stage.operations, tuple(steps), True)),
        (*function.extents, *([kept.extent] if kept else [])),
        holds_partials=kind == "lanes",
    )
    coordinates = (*function.variables, *([kept.name] if kept else []))
    call = FuncCall(position, tuple(Coordinate(frozenset([each]), 0) for each in coordinates))
    merge = replace(stage, accesses=(call,), operations=1, reductions=(kept,) if kept else ())
    merging = replace(function, stages=(function.stages[0], merge))
    return Factored(merging, partial, kept.name if kept and kind == "tile" else "")


def _split(
    tiling: FuncTiling, reduction: ReductionVar, size: int
) -> tuple[ReductionVar, ReductionVar]:
    outer, inner = (tiling.script.variable(reduction.name + end, is_reduction=True) for end in "oi")
    tiling.script.call(tiling.function, "split", reduction.name, outer, inner, size, stage=1)
    count = -(-reduction.extent // size)
    return ReductionVar(outer, count, reduction.is_constant), ReductionVar(inner, size, True)


def _renamed(access: FuncCall, old: str, new: tuple[str, ...]) -> FuncCall:
    indices = (
        replace(index, variables=index.variables - {old} | {*new}, offset=None)
        if old in index.variables
        else index
        for index in access.indices
    )
    return replace(access, indices=tuple(indices))
