"""The schedule of a sort: a stable merge sort without branches, in scratch space."""

from collections.abc import Sequence

from dispatch_ir.loop_nest.expression import NATURAL, Expr, arith, cast, compare
from dispatch_ir.loop_nest.index import Index, index, smaller
from dispatch_ir.loop_nest.linalg_ext import Operands
from dispatch_ir.loop_nest.memory import Buffer, Write
from dispatch_ir.loop_nest.ordering import Ordering
from search_spaces.linalg_ext import RowPlan
from strategies.emit.emitter import Emitter
from strategies.schedules.loops import LoopContext
from strategies.schedules.tiling import distribute


def schedule_sort(e: Emitter, plan: RowPlan) -> None:
    """Emits the kernel. Each pass merges from one half of the scratch space into the other."""
    operands, op, at = plan.operands, plan.operands.op, index(plan.along.loop.var)
    size = operands.length.offset
    passes = (size - 1).bit_length()
    data = [operands.read(each, operands.at(at)) for each in op.inputs or op.outputs]
    ordering = Ordering(operands, data)
    moved = list(dict.fromkeys([*data, *ordering.keys(data)]))
    with distribute(e, plan.rows) as ranges:
        for row in LoopContext(e, ranges).tile(plan.rows):
            row.vectorize(_slots(operands, at, moved), [plan.along])
            for number in e.steps(index(0), index(passes)):
                width = index(arith("shli", index(1), number))
                source = index(arith("andi", number, index(1))) * size
                _merge_runs(e, operands, ordering, data, moved, width, source, index(size) - source)
            done = _slots(operands, at + passes % 2 * size, data)
            kept = filter(operands.is_stored, range(len(done)))
            writes = [operands.write(n, operands.at(at), done[n].read_back()) for n in kept]
            row.vectorize(writes, [plan.along])


def _slots(operands: Operands, at: Index, values: Sequence[Expr]) -> list[Write]:
    size = 2 * operands.length.offset
    return [
        Write(value.element, Buffer(f"runs{n}", value.element, size), at, (), value)
        for n, value in enumerate(values)
    ]


def _merge_runs(
    e: Emitter,
    operands: Operands,
    ordering: Ordering,
    data: Sequence[Expr],
    moved: Sequence[Expr],
    width: Index,
    source: Index,
    goal: Index,
) -> None:
    size, keys = operands.length, [moved.index(key) for key in ordering.keys(data)]

    def read(at: Index) -> list[Expr]:
        return [slot.read_back() for slot in _slots(operands, source + at, moved)]

    for pair in e.steps(index(0), index(arith("ceildivui", size, width * 2))):
        start = pair * width * 2
        middle, stop = smaller(start + width, size), smaller(start + width * 2, size)
        heads = [e.code(start), e.code(middle)]
        with e.loop(start, stop, 1, NATURAL, heads) as at:
            left, right = (index(e.name(head)) for head in heads)
            first, second = (
                [read(head)[n] for n in keys] for head in (left, smaller(right, size - 1))
            )
            is_better = arith("ori", compare("uge", left, middle), ordering.precedes(second, first))
            is_right = arith("andi", compare("ult", right, stop), is_better)
            step = index(e.name(e.code(cast("index_castui", is_right, "index"))))
            e.write(_slots(operands, goal + at, read(left + (right - left) * step)), at_once=True)
            heads[:] = e.code(left + 1 - step), e.code(right + step)
