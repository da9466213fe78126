"""Has a contraction fetch its next panel from memory while it multiplies the present one."""

from search_spaces.contraction_plan import ContractionPlan
from search_spaces.nests.expression import Expr, Var, arith
from search_spaces.nests.index import Index, index, quotient
from search_spaces.nests.memory import Hint, Hinted, Read
from search_spaces.nests.nest import Binder


def fetching_next_panel(plan: ContractionPlan, factor: Expr, source: Read) -> Expr:
    """Adds one prefetch to each step of the reduction.

    Each tile of rows takes another vector of the panel, so that the requests are spread out.
    """
    levels = plan.vectors.levels
    moving = next((each for each in levels if each.unroll > 1), None) or next(
        each for each in reversed(levels) if each.loop.extent.span[1] > each.tile
    )
    turn = sum((quotient(index(each.slot), each.tile) for each in plan.rows.levels), index(0))
    ahead = _remainder(turn, moving.unroll) * moving.lanes + moving.tile
    step = source.address.stride(moving.loop.var)
    if step is not index(1):  # Each lane has its own cache lines.
        ahead += _remainder(index(plan.product.loops[-1].var), moving.lanes)
    places: dict[Var, Expr] = {
        each.loop.var: index(each.loop.var) - each.offset + (ahead if each is moving else 0)
        for each in levels
    }
    if plan.instruction:
        places[plan.instruction.lane] = index(0)
    hint = Hint(source.element, source.buffer, index(Binder(places)(source.address)))
    return Hinted(factor.element, factor, hint)


def _remainder(total: Index, part: int) -> Index:
    return index(arith("remui", total, index(part))) if part > 1 else index(0)
