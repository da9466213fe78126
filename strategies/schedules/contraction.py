"""The schedule of matmuls and convolutions: block, pack, and keep a tile in registers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dispatch_ir.elements import ceil_div
from dispatch_ir.loop_nest.algebra import combiner
from dispatch_ir.loop_nest.dots import compensation, dot_sum, group_lane
from dispatch_ir.loop_nest.expression import NATURAL, Expr, arith, compare
from dispatch_ir.loop_nest.index import Index, index, quotient
from dispatch_ir.loop_nest.memory import Prefetch, Prefetched, Read, Write
from dispatch_ir.loop_nest.nest import Substitution, fold, substitute
from search_spaces.contraction_plan import ContractionPlan, Operand
from search_spaces.kernel import FAR, LoopTiling
from strategies.emit.emitter import Emitter
from strategies.schedules.loops import LoopContext
from strategies.schedules.packing import Copy, pack_panels, pack_rows, per_element
from strategies.schedules.pairs import Pairs
from strategies.schedules.tiling import branch_on_size, distribute


def schedule_contraction(e: Emitter, plan: ContractionPlan) -> None:
    """Emits the kernel. One side's block stays in cache while the other passes tile by tile."""
    with distribute(e, (*plan.batch, *plan.inner.levels, *plan.outer.levels)) as ranges:
        place, rows = LoopContext(e, ranges), [level.loop for level in plan.rows.levels]
        for is_few in branch_on_size(e, rows, plan.few.most if plan.few else 0):
            if plan.few and is_few:
                e.lookahead = plan.few.prefetch
                levels = (*plan.batch, *plan.few.columns, *map(LoopTiling, rows))
                place.vectorize(plan.few.nest.writes, levels, plan.few.reducing)
            else:
                e.lookahead = plan.prefetch
                _blocked(place, plan)


def _blocked(place: LoopContext, plan: ContractionPlan) -> None:
    for batch in place.tile(plan.batch):
        if not plan.blocks_depth:
            step = _step(batch, plan, index(0), plan.reduction.inits[0])
            _multiply(batch, plan, step, substitute(plan.nest.writes, {plan.reduction: step.total}))
            continue
        partial = _partial_sums(plan)
        for start in _depth_blocks(place.e, plan):
            first = compare("eq", start, index(0))
            so_far = arith("select", first, plan.reduction.inits[0], partial.read_back())
            step = _step(batch, plan, start, so_far)
            _multiply(batch, plan, step, [partial.storing(step.total)])
        epilogue = substitute(plan.nest.writes, {plan.reduction: partial.read_back()})
        if epilogue != [partial.storing(partial.read_back())]:
            batch.vectorize(epilogue, (*plan.outer.levels, *plan.inner.levels))


@dataclass(frozen=True)
class _Step:
    """The sum over one block of the reduction, and the copies that it reads, for each side."""

    total: Expr
    copies: Mapping[Operand, Sequence[Copy | Pairs]]
    pairs: Pairs | None = None


def _multiply(place: LoopContext, plan: ContractionPlan, step: _Step, writes: list[Write]) -> None:
    for copy in step.copies[plan.inner]:
        copy.run(place, plan.inner.levels)
    for outer in place.tile(plan.outer.levels):
        for copy in step.copies[plan.outer]:
            copy.run(outer, ())
        for inner in outer.tile(plan.inner.levels):
            due = step.pairs.decided(inner, writes) if step.pairs else writes
            # A row's products come together, so that one broadcast is live at a time.
            own, count = inner.tiles[len(place.tiles) :], len(plan.outer.levels)
            own = own[count:] + own[:count] if plan.rows_outer else own
            replace(inner, tiles=place.tiles + own).vectorize(due, (), plan.reducing)


def _depth_blocks(e: Emitter, plan: ContractionPlan) -> Iterator[Index]:
    """Runs at least once, so that an empty sum still gets its first value."""
    stop = index(arith("maxsi", plan.product.loops[0].extent, index(1)))
    with e.loop(index(0), stop, plan.depth[0], NATURAL, []) as start:
        yield start


def _partial_sums(plan: ContractionPlan) -> Write:
    if plan.sums_in_output:
        return plan.nest.writes[0]
    return per_element("sums", plan.reduction, [plan.rows, plan.vectors], whole_block=True)


def _step(place: LoopContext, plan: ContractionPlan, start: Index, init: Expr) -> _Step:
    product, (first, *rest) = plan.product, plan.product.loops
    moved = Substitution({first.var: start + first.var})
    if plan.blocks_depth:
        first = first.block(start, plan.depth[0])
    loops, factors = (first, *rest), []
    copies: dict[Operand, list[Copy]] = {plan.rows: [], plan.vectors: []}
    for operand, pack, factor in (
        (plan.rows, pack_rows, moved(product.left)),
        (plan.vectors, pack_panels, moved(product.right)),
    ):
        if operand.packed is not None:
            copy = pack(place, plan, moved(operand.packed), loops)
            [factor] = substitute([factor], {copy.write.value: copy.write.read_back()})
            copies[operand].append(copy)
        factors.append(factor)
    product = replace(product, loops=loops, left=factors[0], right=factors[1])
    if plan.fetched is not None:
        factors[0] = fetching_next_panel(plan, factors[0], moved.each([plan.fetched])[0])
    if plan.pairs:
        pairs = Pairs(plan, product, *copies[plan.rows])
        copies[plan.vectors].append(pairs.columns)
        return _Step(pairs.total(init, factors[0]), {**copies, plan.rows: [pairs]}, pairs)
    product = replace(product, left=factors[0])
    if plan.instruction is None:
        join = combiner(plan.reduction)
        assert join is not None
        term = arith("muli" if init.element.startswith("i") else "mulf", *factors)
        return _Step(fold(loops, join.carried, init, join(join.carried, term)), copies)
    if product.shift:
        added = compensation(product, plan.instruction)
        kept = per_element("excess", added, [plan.vectors], whole_block=plan.is_inner(plan.vectors))
        copies[plan.vectors].append(Copy(kept))
        init = arith("subi", init, kept.read_back())
    return _Step(dot_sum("sum", init, product, plan.instruction), copies)


def fetching_next_panel(plan: ContractionPlan, factor: Expr, source: Read) -> Expr:
    """Adds one prefetch to each step of the reduction.

    Each tile of rows takes another part of the panel, so that the requests are spread out.
    """
    levels, moving = plan.vectors.levels, plan.panel_level
    assert moving
    turn, turns = index(0), 1
    for each in plan.rows.levels:
        count = ceil_div(min(each.whole_block or FAR, each.loop.extent.constant or FAR), each.tile)
        turn, turns = turn * count + quotient(index(each.slot), each.tile), turns * count
    places = {each.loop.var: index(each.loop.var) - each.offset for each in levels}
    places[moving.loop.var] = places.get(moving.loop.var, index(moving.loop.var)) + moving.tile
    if plan.instruction:
        places[group_lane(plan.instruction)] = index(0)
    ahead = index(Substitution(places)(source.address))
    step, steps = index(0), 1
    for loop in plan.product.loops:
        step, steps = step * loop.extent + loop.var, steps * (loop.extent.constant or FAR)
    width = plan.vectors.tile * plan.group
    if not (start := ahead - step * width).free & step.free and turns < FAR:  # It is one run.
        ahead = start + (turn * steps + step) * ceil_div(width, turns)
    else:
        wide = next((each for each in levels if each.unroll > 1), levels[-1])
        part, stride = _remainder(turn, wide.unroll) * wide.lanes, ahead.stride(wide.loop.var)
        if stride is not index(plan.group):  # Each lane has its own cache lines.
            part += _remainder(index(plan.product.loops[-1].var), wide.lanes)
        ahead += part * (stride or 0)
    return Prefetched(factor.element, factor, Prefetch(source.element, source.buffer, ahead))


def _remainder(total: Index, part: int) -> Index:
    return index(arith("remui", total, index(part))) if part > 1 else index(0)
