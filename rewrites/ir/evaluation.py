"""Computes chosen elements of a node with NumPy: to fold constants, and to check rewrites."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from dispatch_ir.graph import HIDING, Edge
from dispatch_ir.loop_nest.algebra import combiner
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.nest import Attend, Loop, Reduction
from dispatch_ir.sample import Array
from rewrites.ir.nodes import (
    Compute,
    Element,
    Node,
    Placed,
    Reshaped,
    Weights,
    elements_in,
    variables,
)
from rewrites.ir.sizes import Dimension, extent_of, static, typical
from rewrites.ir.whole_ops import Scattered, Sorted, Spectrum, update_and_old

DTYPES: Mapping[str, Any] = {
    **{f"f{width}": np.dtype(f"float{width}") for width in (16, 32, 64)},
    **{f"i{width}": np.dtype(f"int{width}") for width in (8, 16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "i1": np.dtype(bool),
    "index": np.dtype(np.int64),
}

Leaf = Callable[[Node, Array], Array | None]
"""Gives a node's elements at some flat positions, or ``None`` to have them computed."""


def _unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _signed(x: Array) -> Array:
    return -x.astype(np.int8) if x.dtype == bool else x


def _on_unsigned(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands: function(*map(_unsigned, operands))


def _truncating_quotient(x: Array, y: Array) -> Array:
    return np.asarray((x - np.fmod(x, y)) // y)


_ARITH: Mapping[str, Callable[..., Any]] = {
    **dict.fromkeys(("addf", "addi"), np.add),
    **dict.fromkeys(("subf", "subi"), np.subtract),
    **dict.fromkeys(("mulf", "muli"), np.multiply),
    **dict.fromkeys(("maximumf", "maxsi"), np.maximum),
    **dict.fromkeys(("minimumf", "minsi"), np.minimum),
    **dict.fromkeys(("extf", "truncf"), np.asarray),
    **dict.fromkeys(("extsi", "sitofp", "index_cast"), _signed),
    **dict.fromkeys(("extui", "uitofp", "index_castui"), _unsigned),
    **dict.fromkeys(("fptosi", "fptoui"), lambda x: x.astype(np.int64)),
    **dict.fromkeys(("remf", "remsi"), np.fmod),
    **dict.fromkeys(("trunci", "bitcast"), np.asarray),
    "divf": np.divide,
    "negf": np.negative,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "maxui": _on_unsigned(np.maximum),
    "minui": _on_unsigned(np.minimum),
    "divsi": _truncating_quotient,
    "floordivsi": np.floor_divide,
    "ceildivsi": lambda x, y: -(-x // y),
    "divui": _on_unsigned(np.floor_divide),
    "remui": _on_unsigned(np.remainder),
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "shrui": _on_unsigned(np.right_shift),
    "select": np.where,
}
_MATH: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "sqrt")},
    **{name: getattr(np, name) for name in ("tanh", "sin", "cos", "floor", "ceil", "copysign")},
    **{name: getattr(np, name) for name in ("tan", "sinh", "cosh", "exp2", "log10", "trunc")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    "fma": lambda x, y, z: x.astype(np.longdouble) * y + z,
    **dict.fromkeys(("absf", "absi"), np.abs),
    **dict.fromkeys(("powf", "fpowi"), np.power),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "roundeven": np.rint,
    "erf": np.vectorize(math.erf, [np.float64]),
}
_FUNCTIONS = {f"arith.{n}": f for n, f in _ARITH.items()} | {
    f"math.{n}": f for n, f in _MATH.items()
}
_ORDERS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
_ORDERS |= {"gt": np.greater, "ge": np.greater_equal}


def is_known(expr: Expr) -> bool:
    """Tells whether an expression can be computed once its parts are."""
    match expr:
        case Op(predicate=None) | Op(name="arith.mulf"):
            is_signed_bit = expr.element == "i1" and expr.name[6:] not in (
                "andi",
                "ori",
                "xori",
                "select",
            )
            return expr.name in _FUNCTIONS and expr.element in DTYPES and not is_signed_bit
        case Op(predicate=str(predicate)):
            return predicate[-2:] in _ORDERS or predicate in ("ord", "uno")
        case Reduction():
            found = combiner(expr)
            return found is not None and isinstance(_FUNCTIONS.get(found.update.name), np.ufunc)
    return expr.element in DTYPES


def _compare(op: Op, left: Array, right: Array) -> Any:
    predicate = op.predicate or ""
    if op.name == "arith.cmpi":
        convert = _unsigned if predicate[0] == "u" else _signed
        return _ORDERS[predicate[-2:]](convert(left), convert(right))
    unordered = np.isnan(left) | np.isnan(right)
    holds = (
        _ORDERS[predicate[-2:]](left, right) if predicate[-2:] in _ORDERS else predicate == "ord"
    )
    return holds | unordered if predicate[0] == "u" else holds & ~unordered


def _flat(read: Element, value: Callable[[Expr], Array]) -> Array:
    """Gives a read's positions. Random data may be no valid index, so they are kept in range."""
    flat = np.zeros((), np.int64)
    for at, size in zip(read.point, read.node.typical_shape, strict=True):
        flat = flat * size + np.minimum(np.maximum(value(at), 0), size - 1)
    return np.asarray(flat)


def tabulated(expr: Expr, loops: Sequence[Var]) -> Array:
    """Gives a constant expression at every point of some loops."""
    shape = static(map(extent_of, loops))
    grid = dict(zip(loops, np.indices(shape, sparse=True), strict=True))
    reads = (read for read in elements_in([expr]) if read.is_affine and read.free <= set(loops))
    views = {read: _view(read.node, read, loops) for read in reads if _is_inside_weights(read)}
    return np.broadcast_to(Evaluator().value(expr, {**grid, **views}, len(shape)), shape).copy()


def _is_inside_weights(read: Element) -> bool:
    places = zip(read.point, read.node.typical_shape, strict=True)
    return isinstance(read.node, Weights) and all(
        0 <= a.span[0] <= a.span[1] < n for a, n in places
    )


def _view(weights: Node, read: Element, loops: Sequence[Var]) -> Array:
    """Gives a read at every point of some loops, and copies nothing."""
    assert isinstance(weights, Weights)
    corner: Any = (*(slice(at.offset, None) for at in read.point), ...)
    first = weights.array[corner]
    steps = [[(at.stride(var) or index(0)).offset for at in read.point] for var in loops]
    strides = [sum(map(operator.mul, step, first.strides)) for step in steps]
    shape = static(extent_of(var) if var in read.free else 1 for var in loops)
    return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)


class Evaluator:
    """Pulls elements through a graph, down to its weights and to the nodes that ``leaf`` knows.

    Dynamic sizes have their typical values.
    """

    def __init__(self, leaf: Leaf = lambda node, positions: None) -> None:
        self._leaf = leaf

    def elements(self, node: Node, positions: Array) -> Array:
        """Gives the elements at some flat positions."""
        if isinstance(node, Weights):
            return np.asarray(node.array.reshape(-1)[positions])
        if (given := self._leaf(node, positions)) is not None:
            return given
        if isinstance(node, Reshaped):
            return self.elements(node.source, positions)
        distinct, inverse = np.unique(positions, return_inverse=True)
        point = np.unravel_index(distinct, node.typical_shape) if node.shape else ()
        if isinstance(node, Placed):
            found = self._placed(node, point, distinct.size)
        elif isinstance(node, Sorted | Spectrum):
            found = self._along_rows(node, point)
        elif isinstance(node, Scattered):
            found = self._scattered(node, point, self.elements(node.inputs[2], distinct))
        else:
            assert isinstance(node, Compute)
            found = self._body(node, dict(zip(variables(node.shape), point, strict=True)))
        return np.asarray(np.broadcast_to(found, distinct.shape)[inverse]).reshape(positions.shape)

    def value(self, expr: Expr, loops: Mapping[Any, Array], rank: int) -> Array:
        """Computes an expression. The values of ``loops`` broadcast to so many axes."""
        with np.errstate(all="ignore"):
            return self._value(expr, dict(loops), rank)

    def _body(self, node: Compute, known: dict[Expr, Array]) -> Array:
        """Pulls all that an elementwise node reads of one operand at once."""
        for operand in () if node.reductions else node.operands:
            reads = [read for read in node.elements if read.node is operand and read.is_affine]
            if len(reads) > 1:
                places = (_flat(read, lambda at: self._value(at, known, 1)) for read in reads)
                found = self.elements(operand, np.stack(np.broadcast_arrays(*places)))
                known.update(zip(reads, found, strict=True))
        return self.value(node.body, known, 1)

    def _value(self, expr: Expr, known: dict[Expr, Array], rank: int) -> Array:
        if expr not in known:
            found = np.asarray(self._compute(expr, known, rank))
            known[expr] = found.astype(DTYPES[expr.element], copy=False)
        return known[expr]

    def _compute(self, expr: Expr, known: dict[Expr, Array], rank: int) -> Any:
        def value(part: Expr) -> Array:
            return self._value(part, known, rank)

        match expr:
            case Literal():
                return expr.value
            case Dimension():
                return expr.typical
            case Index():
                return sum(math.prod(map(value, p), start=np.asarray(w)) for p, w in expr.terms)
            case Element():
                return self.elements(expr.node, _flat(expr, value))
            case Op(name="arith.bitcast", operands=(source,)):
                return value(source).view(DTYPES[expr.element])
            case Op(predicate=None) | Op(name="arith.mulf"):
                return _FUNCTIONS[expr.name](*map(value, expr.operands))
            case Op():
                return _compare(expr, *map(value, expr.operands))
            case Reduction():
                join = combiner(expr)
                assert join
                function: Any = _FUNCTIONS[join.update.name]
                [terms] = self._spread([join.term], expr.loops, known, rank)
                wide = DTYPES["f32" if expr.element in ("f16", "bf16") else expr.element]
                reduced = tuple(range(len(expr.loops)))
                if join.update.name == "arith.maxui":
                    return function(value(expr.inits[0]), _unsigned(terms).max(reduced))
                total = function.reduce(terms, reduced, wide)
                return function(value(expr.inits[0]), total)
        assert isinstance(expr, Attend)
        query, key, values, bias = self._spread(expr.parts, expr.loops, known, rank)
        scores = (query * key).sum(0) + bias[0]
        if Edge.MASK_SELECTS in expr.edges:
            scores = np.where(bias[0] <= HIDING, bias[0], scores)
        shares = np.exp(scores - scores.max(0))
        shares /= shares.sum(0)
        return (
            (np.nan_to_num(shares) if Edge.NAN_IS_ZERO in expr.edges else shares) * values[0]
        ).sum(0)

    def _spread(
        self, exprs: Sequence[Expr], loops: Sequence[Loop], known: dict[Expr, Array], rank: int
    ) -> list[Array]:
        """Computes expressions with a leading axis for each of some further loops."""
        extents = tuple(max(typical(loop.extent), 1) for loop in loops)
        grid = np.indices(extents + (1,) * rank, sparse=True)
        inner = known | {loop.var: at for loop, at in zip(loops, grid, strict=False)}
        found = (self._value(expr, inner, rank + len(loops)) for expr in exprs)
        return [
            np.broadcast_to(x, np.broadcast_shapes(x.shape, extents + (1,) * rank)) for x in found
        ]

    def _placed(self, node: Placed, point: Sequence[Array], count: int) -> Array:
        found = np.zeros(count, DTYPES[node.element])
        if node.background:
            found[:] = self.value(node.background, {}, 1)
        present = [(at.min(), at.max()) for at in point]
        for part in node.parts:
            box = list(
                zip(map(typical, part.offsets), part.strides, part.node.typical_shape, strict=True)
            )
            ends = zip(box, present, strict=True)
            if any(
                high < first or low > first + step * (n - 1)
                for (first, step, n), (low, high) in ends
            ):
                continue
            flat, is_inside = np.zeros(count, np.int64), np.ones(count, bool)
            for at, (offset, stride, size) in zip(point, box, strict=True):
                own, rest = np.divmod(at - offset, stride)
                flat, is_inside = (
                    flat * size + own,
                    is_inside & (rest == 0) & (own >= 0) & (own < size),
                )
            if is_inside.any():
                found[is_inside] = self.elements(part.node, flat[is_inside])
        return found

    def _along_rows(self, node: Sorted | Spectrum, point: Sequence[Array]) -> Array:
        [source], axis = node.inputs, node.axis if isinstance(node, Sorted) else len(point) - 1
        shape, step = source.typical_shape, math.prod(source.typical_shape[axis + 1 :])
        places = np.ravel_multi_index(tuple(point), shape) - point[axis] * step
        starts, row = np.unique(places, return_inverse=True)
        rows = self.elements(source, starts[:, None] + step * np.arange(shape[axis]))
        if isinstance(node, Spectrum):
            terms = np.fft.fft(rows)[row, point[axis]]
            return np.asarray(terms.imag if node.is_imaginary else terms.real, rows.dtype)
        ranks = np.unique(rows, return_inverse=True)[1].reshape(rows.shape)
        order = np.argsort(-ranks if node.descends else ranks, kind="stable")[row, point[axis]]
        return np.asarray(order if node.is_place else rows[row, order], DTYPES[node.element])

    def _scattered(self, node: Scattered, point: Sequence[Array], found: Array) -> Array:
        """Applies the first update of each place, then the second, and so on."""
        updates, table, _ = node.inputs
        shape, depth = node.typical_shape, table.typical_shape[-1]
        width = updates.size // (table.size // depth)
        coordinates = self.elements(table, np.arange(table.size)).reshape(-1, depth)
        goals: Any = np.ravel_multi_index(tuple(coordinates.T), shape[:depth], mode="wrap")
        wanted, inside = np.divmod(np.asarray(np.ravel_multi_index(tuple(point), shape)), width)
        order, found = np.argsort(goals, kind="stable"), found.copy()
        first, last = (np.searchsorted(goals[order], wanted, side) for side in ("left", "right"))
        while (due := first < last).any():
            sides = self.elements(updates, order[first[due]] * width + inside[due]), found[due]
            known = dict(zip(update_and_old(node.element), sides, strict=True))
            found[due], first = self.value(node.combined, known, 1), first + 1
        return found
