"""Rewrites of a nest that make it cheaper, and its result no less exact."""

from dataclasses import replace

from search_spaces.elements import bits, is_float
from search_spaces.nests.algebra import Combiner, combiner
from search_spaces.nests.expression import Expr, Literal, Op, arith, cast, compare, walk, zero
from search_spaces.nests.index import index
from search_spaces.nests.nest import Binder, Loop, Nest, Reduction, accumulator, fold, swap

_INFINITIES = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F80_0000, "f64": 0x7FF0 << 48}


def coalesced(nest: Nest) -> Nest:
    """Joins the last two loops of a reduction where they walk memory as one loop would."""
    for reduction in nest.reductions:
        *outer, last = reduction.loops
        if not outer or not (last.extent.constant and outer[-1].extent.constant):
            continue
        both = Loop.over(f"{last.name}j", outer[-1].extent * last.extent)
        updates = tuple(
            map(Binder({outer[-1].var: index(0), last.var: both.var}), reduction.updates)
        )
        apart = Binder({both.var: last.extent * outer[-1].var + last.var})
        if tuple(map(apart, updates)) == reduction.updates:
            joined = replace(reduction, loops=(*outer[:-1], both), updates=updates)
            return coalesced(nest.swapped({reduction: joined}))
    return nest


def widened(nest: Nest) -> Nest:
    """Lets sums of narrow floats accumulate in ``f32``, and round once at the end."""
    for reduction in nest.reductions:
        found = combiner(reduction)
        if found and found.rounds and is_float(reduction.element) and bits(reduction.element) < 32:
            carried = accumulator("f32", found.carried.name)
            update = replace(found.update, element="f32", operands=(carried, _wide(found.term)))
            init = _wide(reduction.inits[0])
            wide = Reduction("f32", reduction.loops, (carried,), (init,), (update,))
            return widened(nest.swapped({reduction: cast("truncf", wide, reduction.element)}))
    return nest


def _wide(expr: Expr) -> Expr:
    match expr:
        case Literal():
            return Literal("f32", expr.value)
        case Op(name="arith.mulf", operands=operands):
            return arith("mulf", *(cast("extf", each, "f32") for each in operands))
    return cast("extf", expr, "f32")


def _ordered_as_integers(reduction: Reduction, found: Combiner) -> Expr:
    """Finds a maximum or minimum of floats from three of their bit patterns.

    The result is the same, NaN and signed zeros included, and costs three quick instructions for
    each element where the float op takes six slow ones.
    """
    word, infinity = f"i{bits(reduction.element)}", _INFINITIES[reduction.element]
    term, init = (cast("bitcast", each, word) for each in (found.term, reduction.inits[0]))
    tops = []
    for name in ("maxsi", "minsi", "maxui"):
        so_far = accumulator(word, f"{found.carried.name}.{name}")
        tops.append(fold(reduction.loops, so_far, init, arith(name, so_far, term)))
    signed, least, unsigned = tops
    if found.update.name == "arith.maximumf":
        plain = arith("select", compare("sge", signed, zero(word)), signed, least)
        is_nan = compare("ugt", unsigned, Literal(word, infinity - (1 << (bits(word) - 1))))
        return cast("bitcast", arith("select", is_nan, unsigned, plain), reduction.element)
    plain = arith("select", compare("slt", unsigned, zero(word)), unsigned, least)
    is_nan = compare("sgt", signed, Literal(word, infinity))
    return cast("bitcast", arith("select", is_nan, signed, plain), reduction.element)


def integer_extrema(nest: Nest) -> Nest:
    """Rewrites the float maxima and minima that propagate NaN to work on bit patterns."""
    for reduction in nest.reductions:
        found = combiner(reduction)
        extremum = found and found.update.name in ("arith.maximumf", "arith.minimumf")
        if found and extremum and reduction.element in _INFINITIES:
            return integer_extrema(
                nest.swapped({reduction: _ordered_as_integers(reduction, found)})
            )
    return nest


def keeping(nest: Nest, loop: Loop) -> Nest:
    """Has a reduction over a row leave its ``math`` results in the output, for that row's writes.

    This spares a softmax from taking each exponential twice.
    """
    write = nest.writes[0]
    if nest.in_place or len(nest.writes) > 1 or write.mask:
        return nest
    outside = set(walk([write], lambda expr: not isinstance(expr, Reduction)))
    others = {each.var for each in nest.loops if each is not loop}
    for reduction in outside.intersection(nest.reductions):
        assert isinstance(reduction, Reduction)
        [row, *more] = reduction.loops
        if more or row.extent is not loop.extent or nest.varying(reduction) != others:
            continue
        for costly in walk(reduction.updates, lambda expr: not isinstance(expr, Reduction)):
            twin = Binder({row.var: loop.var})(costly)
            if _is_math(costly) and costly.element == write.element and twin in outside - {costly}:
                [kept] = Binder({loop.var: row.var}).each([write.storing(costly)])
                [changed] = swap([reduction], {costly: kept})
                return nest.swapped({twin: write.read_back(), reduction: changed})
    return nest


def _is_math(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.name.startswith("math.")
