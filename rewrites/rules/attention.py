"""Recognizes ``softmax(scale * query . key + mask) . value`` in its pieces.

As one op it never stores the scores. Its ``edges`` keep what the pieces make of NaN and infinity.
"""

from collections.abc import Sequence

from dispatch_ir.graph import HIDING, Edge
from dispatch_ir.loop_nest.algebra import combiner, factors
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, arith, zero
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Attend, Reduction, Substitution
from dispatch_ir.problem import RefusedError
from dispatch_ir.rules import Rule, each, require
from rewrites.ir.nodes import Element, Node, new_loop, opened, over, reshaped, tensor_of, variables
from rewrites.ir.products import Product, product_of
from rewrites.ir.sizes import Size, extent_of, volume
from rewrites.options import Options

_ZERO = zero("f32")
_FEWEST_QUERIES = 4
_Match = tuple[Product, Expr, Expr, Edge]


def _weighted_mean(node: Node) -> _Match | None:
    """Finds a product of a softmax and values, and gives it with the scores and the values."""
    product = product_of(node)
    if product and product.reduction.inits == (_ZERO,):
        for shares, value in product.orders:
            if scores := _softmax_of(shares, product.reduced):
                is_guarded = getattr(opened(shares), "name", "") == "arith.select"
                return product, scores, value, Edge.NAN_IS_ZERO if is_guarded else Edge.EMPTY_IS_NAN
    return None


def _attended(found: _Match, options: Options) -> Node:
    product, scores, value, edge = found
    if not (parts := _scores(scores)) or not (pair := factors(parts[0])):
        raise RefusedError("the scores are no scaled and masked product in f32")
    dot, scale, bias = parts
    [head], (keys, *more) = dot.loops, product.reduction.loops
    (query, first), (key, second) = map(_unscaled, sorted(pair, key=lambda x: keys.var in x.free))
    if more:
        keys = new_loop(volume(product.reduced))
        key, value, bias = (_flattened(x, product.reduced, keys.var) for x in (key, value, bias))
    rows, columns = query.free - key.free, value.free - query.free - key.free
    require(
        all(isinstance(x, Element) and _is_plain(x) for x in (query, key, value))
        and keys.var in (key.free & value.free) - query.free
        and head.var in query.free & key.free
        and len(columns) == 1
        and not columns & bias.free
        and not rows & value.free,
        "its queries, keys and values are not read along plain axes",
    )
    require(any(var.span[1] + 1 >= _FEWEST_QUERIES for var in rows), "it has too few queries")
    edges = frozenset([edge, *[Edge.MASK_SELECTS] * _is_selected(scores)])
    loops = [var for var in variables(product.node.shape) if var in product.reduction.free]
    own, short = loops, [var for var in loops if var in rows]
    if short[1:] and all(var.span[1] + 1 < options.lanes for var in short):  # As a window's pixels.
        joined = new_loop(volume(short)).var
        query, bias = (_flattened(x, short, joined) for x in (query, bias))
        own = [*(var for var in loops if var not in rows | columns), joined, *columns]
    if not isinstance(bias, Literal) or bias.value:
        bias = over([var for var in (*own, keys.var) if var in bias.free], bias)
    scaled = arith("mulf", query, Literal("f32", scale * first * second))
    attend: Expr = Attend("f32", (head, keys), scaled, key, value, bias, edges)
    if own is not loops:
        apart = [*own[:-2], *short, *columns]
        whole = reshaped(tensor_of(own, attend), tuple(map(extent_of, apart)))
        attend = whole.at(list(map(index, apart)))
    return product.node.changed({product.reduction: attend})


def _flattened(operand: Expr, loops: Sequence[Var], joined: Var) -> Expr:
    """Reads an operand along one loop in the place of several, as those of an image's pixels."""
    if operand.free.isdisjoint(loops):
        return operand
    step = operand.stride if isinstance(operand, Element) else lambda var: int(var not in loops)
    others = sorted(operand.free - set(loops), key=lambda var: (-step(var), var.name))
    outer = [var for var in others if step(var) > step(loops[0])]
    apart, together = ([*outer, *keys, *others[len(outer) :]] for keys in (loops, [joined]))
    node = reshaped(tensor_of(apart, operand), tuple(map(extent_of, together)))
    return node.at(list(map(index, together)))


def _is_plain(element: Element) -> bool:
    """Tells whether each axis of its node is cut evenly among loops, as by a reshape."""
    if not element.is_affine or sum(len(at.free) for at in element.point) != len(element.free):
        return False
    for at in element.point:
        step: Size = 1
        for var in sorted(at.free, key=element.stride):
            if at.stride(var) is not index(step):
                return False
            step *= extent_of(var)
    return True


def _unscaled(factor: Expr) -> tuple[Expr, float]:
    match opened(factor):
        case Op(name="arith.mulf", operands=(Element() as inner, Literal(value=scale))):
            return inner, scale
    return factor, 1.0


def _softmax_of(shares: Expr, keys: Sequence[Var]) -> Expr | None:
    """Gives ``x`` of ``exp(x - max(x)) / sum(exp(x - max(x)))``, also if NaN is made zero after."""
    match opened(shares):
        case Op(name="arith.select", operands=(test, Literal(value=0), inner)):
            is_nan = opened(test)
            is_guard = isinstance(is_nan, Op) and is_nan.predicate in ("une", "uno")
            return _softmax_of(inner, keys) if is_guard and set(is_nan.parts) == {inner} else None
        case Op(name="arith.divf", operands=(weight, total)) if _folds(
            total, ("arith.addf",), weight, keys
        ):
            match opened(weight):
                case Op(name="math.exp", operands=(shifted,)):
                    match opened(shifted):
                        case Op(name="arith.subf", operands=(scores, peak)):
                            maxima = ("arith.maximumf", "arith.maxnumf")
                            return scores if _folds(peak, maxima, scores, keys) else None
    return None


def _folds(expr: Expr, names: tuple[str, ...], term: Expr, loops: Sequence[Var]) -> bool:
    """Tells whether an expression reduces a term over all of some loops, and nothing else."""
    reduction = opened(expr)
    if not isinstance(reduction, Reduction) or not (join := combiner(reduction)):
        return False
    own, init = [loop.var for loop in reduction.loops], reduction.inits[0]
    is_neutral = isinstance(init, Literal) and (
        init.value == 0 if join.rounds else not init.value > HIDING
    )
    is_alike = list(map(extent_of, own)) == list(map(extent_of, loops))
    is_same = is_alike and Substitution(dict(zip(own, loops, strict=True)))(join.term) is term
    return join.update.name in names and is_neutral and is_same


def _is_selected(scores: Expr) -> bool:
    """Tells whether a mask hides scores by taking their place."""
    match opened(scores):
        case Op(name=name, operands=operands):
            inner = [each for each in operands if _scores(each)]
            return bool(inner) and (name == "arith.select" or _is_selected(inner[0]))
    return False


def _scores(scores: Expr) -> tuple[Reduction, float, Expr] | None:
    """Takes ``scale * dot + bias`` apart."""
    match opened(scores):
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
                if isinstance(low, Literal) and low.value <= HIDING and (found := _scores(inner)):
                    return *found[:2], arith(
                        "select", test, *(low if a is low else found[2] for a in arms)
                    )
    return None


RULE = Rule(
    "attention",
    each(_weighted_mean),
    _attended,
    rounds=True,
    pays=True,
    can_lose=True,
)
