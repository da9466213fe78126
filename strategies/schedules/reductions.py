"""Runs all the reductions of a register tile in one loop nest."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dispatch_ir.loop_nest.algebra import Combiner, combiner, guards_of
from dispatch_ir.loop_nest.dots import Dot, MatrixDot
from dispatch_ir.loop_nest.expression import (
    NATURAL,
    Expr,
    Value,
    Var,
    arith,
    lane,
    plus,
    walk,
    zero,
)
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.memory import Mask, where
from dispatch_ir.loop_nest.nest import E, Loop, Reduction, Substitution, fold, is_bound, substitute
from search_spaces.kernel import LoopTiling, ReductionTiling
from strategies.emit import shuffles
from strategies.emit.builder import SsaValue
from strategies.emit.emitter import Emitter
from strategies.schedules.tiling import tile
from strategies.schedules.transposing import transpose_reads


def reduce(e: Emitter, exprs: Sequence[E], reducing: ReductionTiling) -> list[E]:
    """Computes the reductions that need no further loop index, and names their results."""
    exprs = list(exprs)
    while ready := _ready(exprs):
        groups: dict[tuple[tuple[Loop, ...], bool], list[Reduction]] = defaultdict(list)
        for each in ready:
            found = combiner(each)
            free = found is not None and not (found.rounds and e.problem.strict_fp)
            groups[each.loops, free].append(each)
        results: dict[Expr, Expr] = {}
        for (_, free), group in groups.items():
            plan = reducing if free else replace(reducing, lanes=1, ways=1)
            run = _along if plan.lanes > 1 else _across
            run = _in_pairs if all(map(_matrix_dot, group)) else run
            results.update(zip(group, run(e, _if_needed(e, group, exprs), plan), strict=True))
        exprs = substitute(exprs, results)
    return exprs


def _if_needed(e: Emitter, group: list[Reduction], exprs: Sequence[Expr]) -> list[Reduction]:
    """Has reductions take no step if no lane selects their results."""
    guards = guards_of(set(group), exprs)
    if not guards or any(not is_bound(x) or isinstance(x, Reduction) for x in walk(guards)):
        return group
    tests: list[Expr] = [e.name(shuffles.any_lane(e.builder, e.code(guard))) for guard in guards]
    needed = functools.reduce(lambda left, right: arith("ori", left, right), tests)
    first, *rest = group[0].loops
    steps = e.name(e.code(arith("select", needed, first.extent, index(0))), span=NATURAL)
    return [replace(each, loops=(Loop(first.var, index(steps)), *rest)) for each in group]


def _ready(exprs: Sequence[Expr]) -> list[Reduction]:
    bound = [each for each in walk(exprs) if isinstance(each, Reduction) and is_bound(each)]
    if len({each.loops for each in bound}) <= 1:
        return bound
    return [each for each in bound if not _ready(each.parts)]


def _across(e: Emitter, group: list[Reduction], plan: ReductionTiling) -> list[Expr]:
    """Keeps each lane's own running value."""
    totals = _Accumulators(e, group, plan).run()
    return [e.name(code, each.lanes) for each, code in zip(group, totals, strict=True)]


def _matrix_dot(reduction: Reduction) -> Dot | None:
    term = reduction.updates[0].parts[-1:]
    return term[0] if term and isinstance(term[0], Dot) and term[0].instruction.is_matrix else None


def _in_pairs(e: Emitter, group: list[Reduction], plan: ReductionTiling) -> list[Expr]:
    """Sums two rows at once, in the 2 x 2 tiles of a matrix instruction, and sorts the lanes."""
    b, dots = e.builder, [dot for dot in map(_matrix_dot, group) if dot]
    rows = list(dict.fromkeys(dot.left for dot in dots))
    tiles: dict[Dot, list[Reduction]] = {}
    for each, dot in zip(group, dots, strict=True):
        pair, so_far = rows[rows.index(dot.left) & ~1 :][:2], each.carried[0]
        products = (
            MatrixDot(dot.element, dot.instruction, pair[0], pair[-1], dot.right, column)
            for column in range(0, shuffles.width_of(dot.lanes) or 1, 2)
        )
        tiles[dot] = [
            fold(each.loops, so_far, zero(dot.element), plus(so_far, p)) for p in products
        ]
    sums = list(dict.fromkeys(part for own in tiles.values() for part in own))
    totals = dict(zip(sums, _Accumulators(e, sums, plan).run(), strict=True))
    results: list[Expr] = []
    for each, dot in zip(group, dots, strict=True):
        whole = shuffles.concatenate(b, [totals[part] for part in tiles[dot]])
        first, width = rows.index(dot.left) % 2 * 2, shuffles.width_of(dot.lanes)
        picks = [first + at // 2 * 4 + at % 2 for at in range(width)]
        own = (
            shuffles.shuffle(b, whole, whole, picks) if width else shuffles.extract(b, whole, first)
        )
        results.append(plus(each.inits[0], e.name(own, dot.lanes)))
    return results


def _along(e: Emitter, group: list[Reduction], plan: ReductionTiling) -> list[Expr]:
    """Runs vectors along the reduced loop, and folds their lanes at the end."""
    b, results = e.builder, []
    singles = [single for each in group for single in _lane_by_lane(e, each)]
    totals = _Accumulators(e, singles, plan).run()
    kinds = [_combiner(each).carried for each in singles]
    folded: dict[int, tuple[SsaValue, int]] = {}
    for kind in dict.fromkeys(kinds):
        members = [n for n, each in enumerate(kinds) if each is kind]
        join = _Join(e, _combiner(singles[members[0]]))
        vectors = shuffles.fold_each(b, [totals[n] for n in members], join)
        folded.update(
            {n: (vectors[k // plan.lanes], k % plan.lanes) for k, n in enumerate(members)}
        )
    places = iter(sorted(folded.items()))
    for each in group:
        parts = [shuffles.extract(b, *next(places)[1]) for _ in shuffles.positions(each.lanes)]
        total = e.name(shuffles.concatenate(b, parts) if each.lanes else parts[0], each.lanes)
        results.append(_combiner(each)(each.inits[0], total))
    return results


def _lane_by_lane(e: Emitter, reduction: Reduction) -> list[Reduction]:
    """Makes a reduction of each lane, which frees the lanes for the reduced loop."""
    if not reduction.lanes:
        return [reduction]
    [axis], singles = reduction.lanes, []
    vectors = [each for each in walk([reduction]) if isinstance(each, Value) and each.axes]
    for at in range(axis.width):
        values: dict[Var, Expr] = {
            each: e.name(shuffles.extract(e.builder, e.code(each), at)) for each in vectors
        }
        singles += Substitution({**values, axis: index(at)}).each([reduction])
    return singles


def _combiner(reduction: Reduction) -> Combiner:
    found = combiner(reduction)
    assert found is not None
    return found


class _Join:
    """Applies a combiner to two values."""

    def __init__(self, e: Emitter, join: Combiner) -> None:
        self._e, self._join = e, join

    def __call__(self, first: SsaValue, second: SsaValue) -> SsaValue:
        axes = [lane(first.width)] if first.width else []
        return self._e.code(self._join(self._e.name(first, axes), self._e.name(second, axes)))


class _Accumulators:
    """The running values of some reductions over the same loops, ``plan.ways`` sets for each."""

    def __init__(self, e: Emitter, group: list[Reduction], plan: ReductionTiling) -> None:
        self._e, self._group, self._plan = e, group, plan
        self._axes = [(lane(plan.lanes),) if plan.lanes > 1 else each.lanes for each in group]
        self._codes: list[SsaValue] = []
        self._first: list[int] = []
        for each, axes in zip(group, self._axes, strict=True):
            self._first.append(len(self._codes))
            for way in range(plan.ways):
                fresh = way or plan.lanes > 1
                inits = [_combiner(each).identity] if fresh else each.inits
                self._codes += [e.code(init, axes) for init in inits]

    def run(self) -> list[SsaValue]:
        """Emits the loops, and gives each reduction's first value with its ways joined."""
        self._step(self._levels(), [update for each in self._group for update in each.updates])
        totals = []
        for each, first in zip(self._group, self._first, strict=True):
            total = self._codes[first]
            for other in self._codes[first + 1 : first + self._plan.ways]:
                total = _Join(self._e, _combiner(each))(total, other)
            totals.append(total)
        return totals

    def _levels(self) -> list[LoopTiling]:
        plan, (*outer, last) = self._plan, self._group[0].loops
        steps = last.extent.constant or plan.window + 1
        unroll = steps if steps <= plan.window and plan.lanes == 1 else plan.unroll
        # Lanes can be masked, but a step that is repeated would count twice.
        tail = plan.tail if plan.lanes > 1 and plan.tail != "pad" else "peel"
        levels = [LoopTiling(last, plan.lanes, unroll, tail)]
        for loop in reversed(outer):
            steps *= loop.extent.constant or plan.window + 1
            levels.insert(
                0,
                LoopTiling(loop, 1, loop.extent.constant or 1)
                if steps <= plan.window
                else LoopTiling(loop),
            )
        return levels

    def _step(self, levels: list[LoopTiling], updates: list[Expr]) -> None:
        for slices in tile(self._e, levels[0], {}, self._codes):
            steps = [part.bind(update) for part in slices for update in updates]
            if not levels[1:]:
                steps = transpose_reads(self._e, reduce(self._e, steps, self._plan))
            for n, part in enumerate(slices):
                step = steps[n * len(updates) : (n + 1) * len(updates)]
                if levels[1:]:
                    self._step(levels[1:], step)
                else:
                    self._update(step, n % self._plan.ways, part.lanes, part.valid)

    def _update(self, updates: list[Expr], way: int, lanes: int, valid: Mask) -> None:
        e, pending = self._e, iter(updates)
        for each, axes, first in zip(self._group, self._axes, self._first, strict=True):
            own = [next(pending) for _ in each.carried]
            if valid or lanes < self._plan.lanes:
                own = [self._partial(replace(each, updates=tuple(own)), lanes, valid)]
            place = slice(first + way * len(own), first + (way + 1) * len(own))
            so_far = [e.name(code, axes) for code in self._codes[place]]
            bind = Substitution(dict(zip(each.carried, so_far, strict=True)))
            self._codes[place] = [e.code(bind(update), axes) for update in own]

    def _partial(self, step: Reduction, lanes: int, valid: Mask) -> Expr:
        """Gives an update in which the lanes past the loop's end change nothing."""
        e, join, full = self._e, _combiner(step), lane(self._plan.lanes)
        term = where(valid, join.term, join.identity)
        if lanes < full.width:
            part = (
                shuffles.broadcast(e.builder, e.code(term), 1)
                if lanes == 1
                else e.code(term, [lane(lanes)])
            )
            rest = e.builder.constant(step.element, [join.identity.value] * part.width)
            picks = [min(at, lanes) for at in range(full.width)]
            term = e.name(shuffles.shuffle(e.builder, part, rest, picks), [full])
        return join(join.carried, term)
