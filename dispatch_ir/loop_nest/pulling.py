"""Pulls one element of a tensor through the graph that computes it, as a scalar expression."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from dispatch_ir import graph
from dispatch_ir.elements import is_float
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, arith, cast, compare, zero
from dispatch_ir.loop_nest.index import Index, index, quotient
from dispatch_ir.loop_nest.memory import InBounds, Mask, mask_of, where
from dispatch_ir.loop_nest.nest import Attend, Loop, Reduction, accumulator, symbol
from dispatch_ir.problem import RefusedError

Point = tuple[Index, ...]
_Result = TypeVar("_Result")
_DIVISIONS = ("arith.divsi", "arith.floordivsi", "arith.remsi", "arith.divui", "arith.remui")


class SplitNeededError(Exception):
    """A loop is divided by a tile size. Cut into two loops, it gives linear addresses."""

    def __init__(self, name: str, tile: int | Index) -> None:
        self.name, self.tile = name, tile


def size_of(size: graph.Size) -> Index:
    """Gives a size as a polynomial."""
    return index(symbol(size.position) if isinstance(size, graph.Symbol) else size)


def flatten(point: Point, shape: graph.Shape) -> Index:
    address = index(0)
    for position, size in zip(point, shape, strict=True):
        address = address * size_of(size) + position
    return address


def through(window: graph.Window, point: Point) -> Point:
    kept = iter(point)
    return tuple(
        size_of(offset) + (0 if axis in window.dropped else next(kept) * stride)
        for axis, (offset, stride) in enumerate(zip(window.offsets, window.strides, strict=True))
    )


def inside_of(point: Point, shape: graph.Shape) -> list[InBounds]:
    return [InBounds("i1", at, size_of(size)) for at, size in zip(point, shape, strict=True)]


def _subscripted(subscripts: Sequence[graph.Subscript], loops: Sequence[Index]) -> Point:
    """Applies an indexing map."""
    return tuple(
        sum((at * w for at, w in zip(loops, each.weights, strict=True) if w), index(each.offset))
        for each in subscripts
    )


def _loops_at(subscripts: Sequence[graph.Subscript], point: Point) -> dict[int, Index]:
    """Inverts the indexing map of an output: gives the index of each loop that it names."""
    found = {}
    for subscript, position in zip(subscripts, point, strict=True):
        named = [loop for loop, weight in enumerate(subscript.weights) if weight]
        if subscript.offset or sum(map(abs, subscript.weights)) > 1 or -1 in subscript.weights:
            raise RefusedError("an output's indexing map is no permutation")
        found.update(dict.fromkeys(named, position))
    return found


def with_splits(attempt: Callable[[dict[str, Any]], _Result]) -> _Result:
    """Repeats an attempt until its puller has cut all the loops that it needs to."""
    splits: dict[str, Any] = {}
    while True:
        try:
            return attempt(splits)
        except SplitNeededError as need:
            splits[need.name] = need.tile


class Puller(ABC):
    """One attempt at pulling, with some loops cut in two. A subclass knows the graph's leaves."""

    may_overrun = False
    """Whether a parallel loop may be cut into tiles that do not divide it."""

    def __init__(self, splits: dict[str, Any]) -> None:
        self._splits: Mapping[str, int] = splits
        self._loops: dict[Expr, Loop] = {}
        self._element = cache(self._pull)

    @abstractmethod
    def _leaf(self, tensor: graph.Tensor, point: Point, risk: Mask) -> Expr:
        """Gives an element of a tensor that no op computes."""

    @abstractmethod
    def _name_of(self, op: graph.Structured) -> str:
        """Gives the stem of the names of an op's reduced loops."""

    def _iterate(self, name: str, size: graph.Size | Index, loops: list[Loop]) -> Index:
        """Adds the loops that cover a size, and gives the position that they reach."""
        extent = size if isinstance(size, Index) else size_of(size)
        if extent.constant == 1:
            return index(0)
        if tile := self._splits.get(name):
            outer = self._iterate(f"{name}o", quotient(extent + (tile - 1), tile), loops)
            return outer * tile + self._iterate(f"{name}i", tile, loops)
        loop = Loop.over(name, extent)
        loops.append(loop)
        self._loops[loop.var] = loop
        return index(loop.var)

    def _pull(self, tensor: graph.Tensor, point: Point, risk: Mask) -> Expr:
        """Gives one element. Where ``risk`` fails, the point may lie outside the tensor."""
        match tensor:
            case graph.Empty():
                return zero(tensor.element)
            case graph.Splat():
                return self._scalar(tensor.value)
            case graph.Slice():
                return self._element(tensor.source, through(tensor.window, point), risk)
            case graph.Reshape():
                return self._element(tensor.source, self._reshaped(tensor, point), risk)
            case graph.Pad():
                at = tuple(p - size_of(low) for p, low in zip(point, tensor.low, strict=True))
                grown = [a != b for a, b in zip(tensor.shape, tensor.source.shape, strict=True)]
                return self._padded(tensor.source, at, grown, tensor.value, risk)
            case graph.Pack():
                return self._packed(tensor, point, risk)
            case graph.Unpack():
                return self._element(tensor.source, self._tiled(tensor.tiling, point), risk)
            case graph.Result(op=graph.Structured() as op):
                return self._computed(op, tensor, point, risk)
            case graph.Result(op=graph.Attention() as op):
                return cast("truncf", self._attended(op, point, risk), tensor.element)
        return self._leaf(tensor, point, risk)

    def _padded(
        self,
        source: graph.Tensor,
        point: Point,
        grown: Sequence[bool],
        value: graph.Scalar | None,
        risk: Mask,
    ) -> Expr:
        inside = inside_of(point, source.shape)
        mask = mask_of(each for each, wanted in zip(inside, grown, strict=True) if wanted)
        padding = zero(source.element) if value is None else self._scalar(value)
        return where(mask, self._element(source, point, risk + mask), padding)

    def _packed(self, pack: graph.Pack, point: Point, risk: Mask) -> Expr:
        tiling, rank = pack.tiling, len(pack.source.shape)
        at = [point[tiling.outer_order.index(axis)] for axis in range(rank)]
        for axis, tile, inner in zip(tiling.axes, tiling.tiles, point[rank:], strict=True):
            at[axis] = at[axis] * tile + inner
        grown = [axis in tiling.axes and pack.padding is not None for axis in range(rank)]
        return self._padded(pack.source, tuple(at), grown, pack.padding, risk)

    def _tiled(self, tiling: graph.Tiling, point: Point) -> Point:
        outer, inner = list(point), []
        for axis, tile in zip(tiling.axes, tiling.tiles, strict=True):
            outer[axis], rest = self._divide(point[axis], index(tile))
            inner.append(rest)
        return (*(outer[axis] for axis in tiling.outer_order), *inner)

    def _reshaped(self, reshape: graph.Reshape, point: Point) -> Point:
        flat, found = flatten(point, reshape.shape), []
        for size in reshape.source.shape[:0:-1]:
            flat, rest = self._divide(flat, size_of(size))
            found.append(rest)
        return (flat, *found[::-1])[: len(reshape.source.shape)]

    def _divide(self, total: Index, part: Index) -> tuple[Index, Index]:
        """Gives the quotient and the remainder, as linear as they can be made."""
        if tile := part.constant:
            rest = Index.sum(term for term in total.terms if term[1] % tile)
            if InBounds("i1", rest, part).certain:
                return quotient(total - rest, tile), rest
            product, weight = max(rest.terms, key=lambda term: term[1])
            loop = self._loops.get(product[0]) if len(product) == 1 else None
            if loop and 0 < weight < tile and tile % weight == 0:
                # Only a parallel loop may run past its end, since its writes can be masked.
                exact = (loop.extent.constant or 1) % (tile // weight) == 0
                overruns = self.may_overrun and loop.name.startswith("d")
                if loop.extent.span[1] > tile // weight and (exact or overruns):
                    raise SplitNeededError(loop.name, tile // weight)
        elif len(part.terms) == 1 and len(size := part.terms[0][0]) == part.terms[0][1] == 1:
            rest = Index.sum(term for term in total.terms if size[0] not in term[0])
            loops = (loop for loop in self._loops.values() if loop.extent is part)
            whole = total.stride(size[0]) if isinstance(size[0], Var) else None
            if whole and (rest.constant == 0 or any(rest is index(loop.var) for loop in loops)):
                return whole, rest
        return index(arith("divui", total, part)), index(arith("remui", total, part))

    def _computed(self, op: graph.Structured, result: graph.Result, at: Point, risk: Mask) -> Expr:
        known = _loops_at(op.outputs[result.position].subscripts, at)
        name = self._name_of(op)
        loops: list[Loop] = []
        point = [
            known[axis] if axis in known else self._iterate(f"{name}_{axis}", extent, loops)
            for axis, extent in enumerate(op.extents)
        ]
        carried = [accumulator(o.tensor.element, f"{name}_{n}") for n, o in enumerate(op.outputs)]

        def operand(access: graph.Access) -> Expr:
            return self._element(access.tensor, _subscripted(access.subscripts, point), risk)

        def argument(position: int) -> Expr:
            if position < len(op.inputs):
                return operand(op.inputs[position])
            position -= len(op.inputs)
            return carried[position] if loops else operand(op.outputs[position])

        if not loops:
            return self._scalar(op.yields[result.position], argument, point, risk)
        updates = [self._scalar(each, argument, point, risk) for each in op.yields]
        needed = [result.position]
        for position in needed:
            used = updates[position].free
            needed += [n for n, var in enumerate(carried) if var in used and n not in needed]
        return Reduction(
            result.element,
            tuple(loops),
            tuple(carried[n] for n in needed),
            tuple(operand(op.outputs[n]) for n in needed),
            tuple(updates[n] for n in needed),
        )

    def _attended(self, op: graph.Attention, at: Point, risk: Mask) -> Attend:
        known = _loops_at(op.output, at)
        loops: list[Loop] = []
        point = [
            known[axis] if axis in known else self._iterate(f"a{axis}", extent, loops)
            for axis, extent in enumerate(op.extents)
        ]

        def operand(access: graph.Access) -> Expr:
            element = self._element(access.tensor, _subscripted(access.subscripts, point), risk)
            if element.element == "f64":
                raise RefusedError("attention kernels compute in f32")
            if is_float(element.element):
                return cast("extf", element, "f32")
            kept = compare("ne", element, zero(element.element))
            return arith("select", kept, zero("f32"), Literal("f32", -math.inf))

        query = arith("mulf", operand(op.query), cast("extf", self._scalar(op.scale), "f32"))
        bias = operand(op.mask) if op.mask else zero("f32")
        return Attend(
            "f32", tuple(loops), query, operand(op.key), operand(op.value), bias, op.edges
        )

    def _scalar(
        self,
        root: graph.Scalar,
        argument: Callable[[int], Expr] | None = None,
        point: Sequence[Index] = (),
        risk: Mask = (),
    ) -> Expr:
        """Translates a scalar: in a body, given that op's arguments and loop indices."""

        @cache
        def translate(node: graph.Scalar) -> Expr:
            match node:
                case graph.Number():
                    return Literal(node.element, node.value)
                case graph.Symbol():
                    return symbol(node.position, node.element)
                case graph.Argument() if argument:
                    return argument(node.position)
                case graph.LoopIndex() if point:
                    return point[node.loop]
                case graph.Extract():
                    at = tuple(index(translate(each)) for each in node.indices)
                    return self._element(node.source, at, risk)
                case graph.Apply() if "extended" not in node.name:
                    operands = tuple(map(translate, node.operands))
                    if node.name in ("arith.extf", "arith.truncf"):
                        return cast(node.name.removeprefix("arith."), operands[0], node.element)
                    if node.element == "index" and node.name in _DIVISIONS:
                        total, part = map(index, operands)
                        if (
                            total.span[0] >= 0
                            and (part.constant or 0) > 0
                            and total.constant is None
                        ):
                            return self._divide(total, part)["rem" in node.name]
                    return Op(node.element, node.name, operands, node.predicate)
            raise RefusedError(f"no kernel can compute {node}")

        return translate(root)


class _NoTensors(Puller):
    def _leaf(self, tensor: graph.Tensor, point: Point, risk: Mask) -> Expr:
        raise RefusedError("a scalar depends on a tensor")

    def _name_of(self, op: graph.Structured) -> str:
        raise RefusedError("a scalar depends on a tensor")


def scalar_expression(scalar: graph.Scalar, arguments: Sequence[Expr] = ()) -> Expr:
    """Translates a scalar that depends on numbers, symbols and a region's arguments alone."""
    return _NoTensors({})._scalar(scalar, arguments.__getitem__)
