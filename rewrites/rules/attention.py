"""Recognizes ``softmax(scale * query . key + mask) . value`` in its pieces.

As one op it never stores the scores. A row whose keys are all masked by minus infinity gives zeros.
"""

from dispatch_ir.loop_nest.algebra import combiner
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, arith, zero
from dispatch_ir.loop_nest.nest import Attend, Reduction, Substitution
from rewrites.graph import Compute, Element, Graph, Replacements, over, variables
from rewrites.options import Options
from rewrites.products import Product, product_of

_ZERO = zero("f32")
_HIDING = -1e30
"""A score that is added to a mask as low as this changes none of its digits."""
_FEWEST_QUERIES = 4


def attention(graph: Graph, options: Options) -> Replacements:
    for product in filter(None, map(product_of, () if options.strict_fp else graph.nodes)):
        is_plain = len(product.reduced) == 1 and product.reduction.inits == (_ZERO,)
        for shares, value in (product.left, product.right), (product.right, product.left):
            if is_plain and (found := _attend(product, shares, value)):
                yield product.node, product.node.changed({product.reduction: found})
                break


def _opened(expr: Expr) -> Expr:
    """Gives what defines an element."""
    while isinstance(expr, Element) and isinstance(expr.node, Compute):
        expr = expr.node.inlined(expr.point)
    return expr


def _attend(product: Product, shares: Expr, value: Expr) -> Attend | None:
    [keys] = product.reduction.loops
    scores = _softmax_of(shares, keys.var)
    found = scores and _scores(scores)
    if not found or not isinstance(value, Element) or not value.is_affine:
        return None
    dot, scale, bias = found
    join, [head] = combiner(dot), dot.loops
    match join and join.term:
        case Op(name="arith.mulf", operands=operands):
            query, key = sorted(operands, key=lambda factor: keys.var in factor.free)
        case _:
            return None
    (query, first), (key, second) = _unscaled(query), _unscaled(key)
    rows, columns = query.free - key.free, value.free - query.free - key.free
    is_regular = (
        all(isinstance(each, Element) and _is_plain(each) for each in (query, key, value))
        and keys.var in (key.free & value.free) - query.free
        and head.var in query.free & key.free
        and len(columns) == 1
        and not columns & bias.free
        and not rows & value.free
        and any(var.span[1] + 1 >= _FEWEST_QUERIES for var in rows)
    )
    if not is_regular:
        return None
    if not isinstance(bias, Literal) or bias.value:
        order = (*variables(product.node.shape), keys.var)
        bias = over([var for var in order if var in bias.free], bias)
    scaled = arith("mulf", query, Literal("f32", scale * first * second))
    return Attend("f32", (head, keys), scaled, key, value, bias)


def _is_plain(element: Element) -> bool:
    """Tells whether each axis of its node is cut evenly among loops, as by a reshape."""
    if not element.is_affine or sum(len(at.free) for at in element.point) != len(element.free):
        return False
    for at in element.point:
        step = 1
        for (var,), weight in sorted((term for term in at.terms if term[0]), key=lambda t: t[1]):
            assert isinstance(var, Var)
            if weight != step:
                return False
            step *= int(var.span[1]) + 1
    return True


def _unscaled(factor: Expr) -> tuple[Expr, float]:
    match _opened(factor):
        case Op(name="arith.mulf", operands=(Element() as inner, Literal(value=scale))):
            return inner, scale
    return factor, 1.0


def _softmax_of(shares: Expr, key: Var) -> Expr | None:
    """Gives ``x`` of ``exp(x - max(x)) / sum(exp(x - max(x)))``, also if NaN is made zero after."""
    match _opened(shares):
        case Op(name="arith.select", operands=(test, Literal(value=0), inner)):
            is_nan = _opened(test)
            is_guard = isinstance(is_nan, Op) and is_nan.predicate in ("une", "uno")
            return _softmax_of(inner, key) if is_guard and set(is_nan.parts) == {inner} else None
        case Op(name="arith.divf", operands=(weight, total)) if _folds(
            total, ("arith.addf",), weight, key
        ):
            match _opened(weight):
                case Op(name="math.exp", operands=(shifted,)):
                    match _opened(shifted):
                        case Op(name="arith.subf", operands=(scores, peak)):
                            maxima = ("arith.maximumf", "arith.maxnumf")
                            return scores if _folds(peak, maxima, scores, key) else None
    return None


def _folds(expr: Expr, names: tuple[str, ...], term: Expr, var: Var) -> bool:
    """Tells whether an expression reduces a term over all of a loop, and nothing else."""
    reduction = _opened(expr)
    if not isinstance(reduction, Reduction) or not (join := combiner(reduction)):
        return False
    (loop, *others), init = reduction.loops, reduction.inits[0]
    is_neutral = isinstance(init, Literal) and (
        init.value == 0 if join.rounds else not init.value > _HIDING
    )
    is_same = (
        not others
        and loop.var.span == var.span
        and Substitution({loop.var: var})(join.term) is term
    )
    return join.update.name in names and is_neutral and is_same


def _scores(scores: Expr) -> tuple[Reduction, float, Expr] | None:
    """Takes ``scale * dot + bias`` apart."""
    match _opened(scores):
        case Reduction(loops=(_,), inits=(Literal(value=0),)) as dot if dot.element == "f32":
            return dot, 1.0, _ZERO
        case Op(name="arith.mulf" | "arith.divf" as name, operands=(inner, Literal(value=number))):
            if number and (found := _scores(inner)) and found[2] is _ZERO:
                return found[0], found[1] * (number if name == "arith.mulf" else 1 / number), _ZERO
        case Op(name="arith.addf", operands=operands):
            for inner, mask in (operands, operands[::-1]):
                if found := _scores(inner):
                    return *found[:2], mask if found[2] is _ZERO else arith("addf", found[2], mask)
        case Op(name="arith.select", operands=(test, *arms)):
            for inner, low in (arms, arms[::-1]):
                if isinstance(low, Literal) and low.value <= _HIDING and (found := _scores(inner)):
                    return *found[:2], arith(
                        "select", test, *(low if a is low else found[2] for a in arms)
                    )
    return None
