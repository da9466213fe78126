"""The schedule of a scan along memory: prefixes inside each vector, and one carry between them."""

from dataclasses import replace

from dispatch_ir.elements import bits
from dispatch_ir.loop_nest.algebra import Combiner
from dispatch_ir.loop_nest.expression import Expr, Lane, Literal, cast, compare, lane
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Loop, accumulator
from search_spaces.linalg_ext import RowPlan
from strategies.emit import shuffles
from strategies.emit.builder import SsaValue
from strategies.emit.emitter import Emitter
from strategies.schedules.loops import LoopContext
from strategies.schedules.tiling import distribute, tile


def schedule_scan(e: Emitter, plan: RowPlan) -> None:
    """Emits the kernel. An exclusive scan stores its start, and then runs one element behind."""
    operands, op, join = plan.operands, plan.operands.op, plan.operands.combiner()
    assert join is not None
    element, skip = op.data.element, int(not op.attributes["inclusive"])
    join = _widened(join) if join.rounds and bits(element) < 32 else join
    steps = Loop.over(plan.along.loop.name, operands.length - skip)
    term = cast("extf", operands.read(op.data, operands.at(steps.var)), join.carried.element)
    output = operands.write(0, operands.at(index(steps.var) + skip))
    with (
        distribute(e, plan.rows) as ranges,
        e.builder.when(e.code(compare("sgt", operands.length, index(0)))),
    ):
        for row in LoopContext(e, ranges).tile(plan.rows):
            start: Expr = join.identity
            if skip:
                first = operands.read(op.outputs[1], operands.row)
                row.vectorize([operands.write(0, operands.at(0), first)])
                start = row.bound(cast("extf", first, term.element))
            axes = [lane(plan.along.lanes)] if plan.along.lanes > 1 else []
            carry = [e.code(start, axes)]
            for slices in tile(e, replace(plan.along, loop=steps), {}, carry):
                for part in slices:
                    own = axes if part.lanes > 1 else []
                    prefixes = _prefixes(e, join, e.code(part.bind(row.bound(term)), own), own)
                    so_far = e.name(carry[0] if own == axes else _last(e, carry[0]), own)
                    running = cast("truncf", join(so_far, e.name(prefixes, own)), element)
                    e.write(part.bind.each([row.bound(output.storing(running))]), at_once=False)
                    carry[0] = e.code(
                        join(e.name(carry[0], axes), e.name(_last(e, prefixes))), axes
                    )
            if operands.is_stored(1):
                total = cast("truncf", e.name(_last(e, carry[0])), element)
                row.vectorize([operands.write(1, operands.row, total)])


def _widened(join: Combiner) -> Combiner:
    so_far, term = (accumulator("f32", name) for name in ("scan", "term"))
    update = replace(join.update, element="f32", operands=(so_far, term))
    return Combiner(update, so_far, term, Literal("f32", join.identity.value))


def _last(e: Emitter, vector: SsaValue) -> SsaValue:
    return shuffles.extract(e.builder, vector, vector.width - 1) if vector.width else vector


def _prefixes(e: Emitter, join: Combiner, vector: SsaValue, axes: list[Lane]) -> SsaValue:
    """Sklansky's network: the upper half of ever longer runs takes in the end of the lower."""
    width, nothing = vector.width, e.code(join.identity, axes)
    for half in (1 << power for power in range(max(width - 1, 0).bit_length())):
        picks = [at - at % half - 1 if at & half else width + at for at in range(width)]
        earlier = shuffles.shuffle(e.builder, vector, nothing, picks)
        vector = e.code(join(e.name(earlier, axes), e.name(vector, axes)))
    return vector
