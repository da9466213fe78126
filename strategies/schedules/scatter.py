"""The schedule of a scatter. Workgroups share the slices, so repeated indices keep their order."""

from dataclasses import replace

from dispatch_ir.loop_nest.expression import cast, compare, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.memory import InBounds, Write
from dispatch_ir.loop_nest.nest import Loop
from dispatch_ir.loop_nest.pulling import size_of
from search_spaces.kernel import LoopTiling
from search_spaces.linalg_ext import RowPlan
from strategies.emit.emitter import Emitter
from strategies.schedules.loops import LoopContext
from strategies.schedules.tiling import distribute


def schedule_scatter(e: Emitter, plan: RowPlan) -> None:
    """Emits the kernel. One that does not work in place copies the original first."""
    operands, original = plan.operands, plan.operands.op.outputs[0]
    whole = [Loop.over(f"o{axis}", size_of(size)) for axis, size in enumerate(original.shape)]
    point = tuple(index(loop.var) for loop in whole)
    copy = operands.write(0, point, operands.read(original, point))
    is_in_place = copy.value is copy.read_back()
    along = plan.along if is_in_place else replace(plan.along, block=0)
    with distribute(e, [along]) as ranges:
        place = LoopContext(e, ranges)
        if not is_in_place:
            place.vectorize([copy], [*map(LoopTiling, whole[:-1]), replace(along, loop=whole[-1])])
        place.vectorize([_update(plan)], [*plan.rows, along])


def _update(plan: RowPlan) -> Write:
    operands, op = plan.operands, plan.operands.op
    (updates, indices, *mask), axes = op.inputs, op.attributes["dimension_map"]
    point = operands.at(plan.along.loop.var)
    batch = point[: len(point) - len(op.outputs[0].shape) + len(axes)]
    columns = [(index(axes.index(axis)),) for axis in sorted(axes)]
    places = (operands.read(indices, (*batch, *at)[: len(indices.shape)]) for at in columns)
    target = (*(index(cast("index_cast", at, "index")) for at in places), *point[len(batch) :])
    write = operands.write(0, target)
    for flag in (operands.read(each, batch) for each in mask):
        is_off = cast("index_castui", compare("eq", flag, zero(flag.element)), "index")
        write = write.masked(InBounds("i1", index(is_off), index(1)))
    return write.storing(operands.region(operands.read(updates, point), write.read_back()))
