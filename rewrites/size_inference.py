"""Finds each size in a function as a polynomial of the sizes of its arguments.

Importers compute sizes with clamps, divisions and floats, so polynomials are fitted to probes and
not derived. The function then asserts each one that the rewritten code relies on.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, cf

from dispatch_ir.loop_nest.expression import Var
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.mlir.use_def import CONSTANT, is_scalar, producer
from dispatch_ir.sample import Array
from rewrites.probing import Axis, Probes, queried_axis
from rewrites.sizes import STATIC, Sizes, relations

_SMALL = 24
_LARGE = (97, 600, 5003)
"""These show a size that is clamped."""
_MOST_TERMS = 40
_SIZING = ("arith.", "affine.", "cf.assert", "hal.buffer_view.dim")
_MESSAGE = "the tuned module takes only sizes that are related as in the calls it was tuned for"


@dataclass(frozen=True)
class SizedFunction:
    """What is known of a function's sizes.

    Attributes:
        shapes: Those of its dynamic tensors, in the numbers of ``sizes``.
        scalars: The integers that follow from its arguments' sizes.
        symbols: The value of each symbol, at the start of the function.
    """

    sizes: Sizes = STATIC
    shapes: Mapping[ir.Value, tuple[int, ...]] = field(default_factory=dict)
    scalars: dict[ir.Value, Index] = field(default_factory=dict)
    symbols: Mapping[object, ir.Value] = field(default_factory=dict)

    def value(self, size: Index) -> ir.Value:
        """Computes a polynomial at the insertion point."""
        terms = (
            reduce(arith.muli, map(self.symbols.__getitem__, factors), _constant(weight))
            for factors, weight in size.terms
        )
        return reduce(arith.addi, terms, _constant(0))


def infer_sizes(block: ir.Block, calls: Sequence[Sequence[tuple[int, ...]]]) -> SizedFunction:
    """Also adds the assertions. ``calls`` has the shapes of the arguments, for each call."""
    queries = {axis: op.operation for op in block if (axis := queried_axis(op.operation))}
    given = {(at, axis): tuple(shapes[at][axis] for shapes in calls) for at, axis in queries}
    if not calls or not given:
        return SizedFunction()
    sums = _needed(block, relations(given))
    free = {axis: Var("index", f"size{axis}") for axis, parts in sums.items() if parts == (axis,)}
    fitting = _Fitting(block, sums, {axis: (free[axis], given[axis]) for axis in free})
    probes = fitting.probes
    fitted = {value: list(map(fitting.fit, shape)) for value, shape in probes.shapes.items()}
    shapes = {
        value: known
        for value, shape in fitted.items()
        if len(known := [size for size in shape if size and size.constant != 0]) == len(shape)
    }
    used = {*itertools.chain(*shapes.values()), *filter(None, map(fitting.fit, probes.offsets))}
    dynamic = sorted((size for size in used if size.constant is None), key=lambda s: repr(s.terms))
    sizes = Sizes.choose(free.values(), dynamic, {*_static(block), *(s.offset for s in used)})
    if not dynamic or not sizes:
        return SizedFunction()
    with ir.InsertionPoint.at_block_begin(block):
        symbols = {symbol: queries[axis].clone().result for axis, symbol in free.items()}
    integers = (value for value in probes.scalars if str(value.type) in ("index", "i64", "i32"))
    number = cache(sizes.number)
    function = SizedFunction(
        sizes,
        {value: tuple(map(number, shape)) for value, shape in shapes.items()},
        {
            value: size
            for value in integers
            if producer(value).name != CONSTANT and (size := fitting.fit(probes.scalars[value]))
        },
        dict(symbols.items()),
    )
    _enforce(function, block)
    _hoist_assertions(block)
    return function


def _needed(block: ir.Block, sums: Mapping[Axis, tuple[Axis, ...]]) -> dict[Axis, tuple[Axis, ...]]:
    """Frees each axis that the function lets change alone."""
    nudges = np.eye(len(sums), dtype=np.int64)
    sizes = {
        axis: 8 * len(parts) + 8 * row
        for (axis, parts), row in zip(sums.items(), nudges, strict=True)
    }
    alone = dict(zip(sums, Probes(block, sizes).valid, strict=True))
    leaders: dict[Axis, Axis] = {}
    for axis, parts in sums.items():
        if len(parts) == 1 and not alone[axis]:
            leaders.setdefault(parts[0], axis)
    return {
        axis: (axis,) if alone[axis] else tuple(leaders.get(part, part) for part in parts)
        for axis, parts in sums.items()
    }


class _Fitting:
    """Probes a function. A size is probed at zero only if a call has it so."""

    def __init__(
        self,
        block: ir.Block,
        sums: Mapping[Axis, tuple[Axis, ...]],
        free: Mapping[Axis, tuple[Var, tuple[int, ...]]],
    ) -> None:
        degree = max(n for n in (1, 2, 3) if n == 1 or math.comb(len(free) + n, n) <= _MOST_TERMS)
        powers = (itertools.combinations_with_replacement(free, n) for n in range(degree + 1))
        terms, random = list(itertools.chain(*powers)), np.random.default_rng(0)
        self._small = 8 * len(terms)
        values = {}
        for axis, (_, given) in free.items():
            edges = random.choice([*given, 1, 2, *_LARGE], self._small)
            values[axis] = np.concatenate([random.integers(1, _SMALL, self._small), edges])
        self.probes = Probes(block, {a: sum(values[part] for part in sums[a]) for a in sums})  # type: ignore[misc]
        self._terms = [reduce(Index.__mul__, (free[a][0] for a in t), index(1)) for t in terms]
        ones = np.ones(2 * self._small, np.int64)
        table = np.stack([math.prod((values[axis] for axis in t), start=ones) for t in terms], 1)
        self._table, self._fit = table[self.probes.valid], cache(self._solve)
        self._small = int(self.probes.valid[: self._small].sum())

    def fit(self, values: Array) -> Index | None:
        """Gives the polynomial that has these values at all valid probes, if there is one."""
        return self._fit(values[self.probes.valid].astype(np.int64).tobytes())

    def _solve(self, data: bytes) -> Index | None:
        values, rows = np.frombuffer(data, np.int64), self._table[: self._small]
        if len(rows) <= len(self._terms):
            return None
        weights = np.rint(np.linalg.lstsq(rows, values[: self._small])[0]).astype(np.int64)
        found = sum((t * int(w) for t, w in zip(self._terms, weights, strict=True)), index(0))
        return found if np.array_equal(self._table @ weights, values) else None


def _static(block: ir.Block) -> set[int]:
    """Gives the numbers that may turn up as sizes or in subscripts."""
    numbers = set()
    for op in block:
        for value in (each for each in op.results if isinstance(each.type, ir.RankedTensorType)):
            numbers.update(value.type.shape)
        for name in {"static_offsets", "static_low"}.intersection(op.attributes):
            numbers.update(op.attributes[name])
    return {number for number in numbers if number > 0}


def _enforce(function: SizedFunction, block: ir.Block) -> None:
    """Asserts the scalars that tensors are made with, and so knows every tensor's size."""
    for op, follower in itertools.pairwise([op.operation for op in block]):
        if len(op.results) != 1 or (size := function.scalars.get(value := op.result)) is None:
            continue
        users = (use.owner.operation for use in value.uses)
        if op.name == "tensor.dim":
            with ir.InsertionPoint(op):
                function.scalars[known := function.value(size)] = size
            value.replace_all_uses_with(known)
        elif any(user.block != block or not all(map(is_scalar, user.results)) for user in users):
            with ir.InsertionPoint(follower):
                wanted = function.value(size)
                wanted = (
                    wanted if wanted.type == value.type else arith.index_cast(value.type, wanted)
                )
                cf.AssertOp(arith.cmpi(arith.CmpIPredicate.eq, value, wanted), _MESSAGE)


def _hoist_assertions(block: ir.Block) -> None:
    """IREE would wait for the device at each one that stands between dispatches."""
    known, first = set(block.arguments), None
    for op in [each.operation for each in block]:
        is_sizing = op.name.startswith(_SIZING) and all(map(is_scalar, op.results))
        if is_sizing and known.issuperset(op.operands):
            known.update(op.results)
            if first:
                op.move_before(first)
        else:
            first = first or op


def _constant(number: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), number)
