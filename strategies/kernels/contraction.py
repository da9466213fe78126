"""The schedule of matmuls and convolutions: block, pack, and keep a tile in registers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from search_spaces.contraction_plan import ContractionPlan, Side
from search_spaces.nests.algebra import combiner
from search_spaces.nests.dots import dot_sum, excess
from search_spaces.nests.expression import NATURAL, Expr, arith, compare
from search_spaces.nests.index import Index, index
from search_spaces.nests.memory import Write
from search_spaces.nests.nest import Binder, fold, swap
from strategies.kernels.emitter import Emitter
from strategies.kernels.fetching import fetching_next_panel
from strategies.kernels.nesting import Place
from strategies.kernels.packing import Copy, pack_panels, pack_rows, per_element
from strategies.kernels.tiling import distribute


def schedule_contraction(e: Emitter, plan: ContractionPlan) -> None:
    """Emits the kernel. One side's block stays in cache while the other passes tile by tile."""
    e.lookahead = plan.prefetch
    tiled = (*plan.outer.levels, *plan.inner.levels)
    with distribute(e, (*plan.batch, *plan.inner.levels, *plan.outer.levels)) as ranges:
        for batch in Place(e, ranges).tile(plan.batch):
            if not plan.blocks_depth:
                step = _step(batch, plan, index(0), plan.reduction.inits[0])
                _multiply(batch, plan, step, swap(plan.nest.writes, {plan.reduction: step.total}))
                continue
            partial = _partial_sums(plan)
            for start in _depth_blocks(e, plan):
                first = compare("eq", start, index(0))
                so_far = arith("select", first, plan.reduction.inits[0], partial.read_back())
                step = _step(batch, plan, start, so_far)
                _multiply(batch, plan, step, [partial.storing(step.total)])
            epilogue = swap(plan.nest.writes, {plan.reduction: partial.read_back()})
            if epilogue != [partial.storing(partial.read_back())]:
                batch.vectorize(epilogue, tiled)


@dataclass(frozen=True)
class _Step:
    """The sum over one block of the reduction, and the copies that it reads, for each side."""

    total: Expr
    copies: dict[Side, list[Copy]]


def _multiply(place: Place, plan: ContractionPlan, step: _Step, writes: list[Write]) -> None:
    for copy in step.copies[plan.inner]:
        copy.run(place, plan.inner.levels)
    for outer in place.tile(plan.outer.levels):
        for copy in step.copies[plan.outer]:
            copy.run(outer, ())
        for inner in outer.tile(plan.inner.levels):
            inner.vectorize(writes, (), plan.folding)


def _depth_blocks(e: Emitter, plan: ContractionPlan) -> Iterator[Index]:
    """Runs at least once, so that an empty sum still gets its first value."""
    stop = index(arith("maxsi", plan.product.loops[0].extent, index(1)))
    with e.loop(index(0), stop, plan.depth[0], NATURAL, []) as start:
        yield start


def _partial_sums(plan: ContractionPlan) -> Write:
    if plan.sums_in_output:
        return plan.nest.writes[0]
    return per_element("sums", plan.reduction, [plan.rows, plan.vectors], whole_block=True)


def _step(place: Place, plan: ContractionPlan, start: Index, init: Expr) -> _Step:
    product, (first, *rest) = plan.product, plan.product.loops
    moved = Binder({first.var: start + first.var})
    if plan.blocks_depth:
        first = first.block(start, plan.depth[0])
    loops, factors = (first, *rest), []
    copies: dict[Side, list[Copy]] = {plan.rows: [], plan.vectors: []}
    for side, pack, factor in (
        (plan.rows, pack_rows, moved(product.left)),
        (plan.vectors, pack_panels, moved(product.right)),
    ):
        if side.packed is not None:
            copy = pack(place, plan, moved(side.packed), loops)
            [factor] = swap([factor], {copy.write.value: copy.write.read_back()})
            copies[side].append(copy)
        factors.append(factor)
    if plan.fetched is not None:
        factors[0] = fetching_next_panel(plan, factors[0], moved.each([plan.fetched])[0])
    product = replace(product, loops=loops, left=factors[0], right=factors[1])
    if plan.instruction is None:
        join = combiner(plan.reduction)
        assert join is not None
        term = arith("muli" if init.element.startswith("i") else "mulf", *factors)
        return _Step(fold(loops, join.carried, init, join(join.carried, term)), copies)
    if product.shift:
        added = excess(product, plan.instruction)
        kept = per_element("excess", added, [plan.vectors], whole_block=plan.is_inner(plan.vectors))
        copies[plan.vectors].append(Copy(kept))
        init = arith("subi", init, kept.read_back())
    return _Step(dot_sum("sum", init, product, plan.instruction), copies)
