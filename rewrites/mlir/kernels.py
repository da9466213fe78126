"""Writes expressions as the ``linalg`` ops of one dispatch function."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg, tensor

from dispatch_ir.elements import ceil_div
from dispatch_ir.loop_nest.expression import Expr, Literal, Op, Var, walk
from dispatch_ir.loop_nest.index import Index, index
from dispatch_ir.loop_nest.nest import Attend, Reduction
from dispatch_ir.mlir.structured import EDGES
from rewrites.ir.nodes import Element, Node, Packed
from rewrites.ir.sizes import Dimension, Shape, Size, extent_of, origin, sized, static, volume
from rewrites.mlir.extents import Extents
from rewrites.mlir.scalars import number, scalar_writer

_Access = tuple[ir.Value, Sequence[Index]]


def squeezed(shape: Shape) -> Shape:
    """Drops the axes of size 1, which no tensor of a dispatch has."""
    return tuple(size for size in shape if size != 1)


def stored_shape(node: Node) -> Shape:
    """Gives the shape of a node's buffer."""
    if not isinstance(node, Packed):
        return squeezed(node.shape)
    tiles = dict(node.tiles)
    return (
        *(ceil_div(size, tiles.get(axis, 1)) for axis, size in enumerate(static(node.shape))),
        *tiles.values(),
    )


class KernelWriter:
    """Adds ops at the insertion point. ``load`` gives the whole buffer of a node."""

    def __init__(self, load: Callable[[Node], ir.Value], extents: Extents) -> None:
        self._load, self._extents = load, extents
        self._tensor, self._staged = cache(self._unpacked), cache(self._stage)

    def tensors(self, exprs: Sequence[Expr], loops: Sequence[Var]) -> list[ir.Value]:
        """Gives each expression as a tensor with an axis for each loop."""
        first, point = exprs[0], list(map(index, loops))
        if (
            len(exprs) == 1
            and isinstance(first, Reduction | Attend)
            and self._staged(first)[1] == point
        ):
            return [self._staged(first)[0]]
        return self._generic(exprs, loops, [self._empty(loops, expr.element) for expr in exprs])

    def _unpacked(self, node: Node) -> ir.Value:
        if not isinstance(node, Packed):
            return self._load(node)
        whole = tensor.empty(list(node.shape), ir.Type.parse(node.element))
        axes, sizes = zip(*node.tiles, strict=True)
        return linalg.unpack(self._load(node), whole, list(axes), list(sizes))

    def _stage(self, expr: Reduction | Attend) -> _Access:
        """Computes a reduction for every point that it depends on."""
        loops = sorted(expr.free, key=lambda var: var.name)
        if isinstance(expr, Attend):
            return self._attention(expr, loops), list(map(index, loops))
        init = expr.inits[0]
        start = self._empty(loops, expr.element)
        if isinstance(init, Literal):
            start = linalg.fill(number(init), outs=[start])
        else:
            [start] = self._generic([init], loops, [start])
        [result] = self._generic(expr.updates, loops, [start], expr)
        return result, list(map(index, loops))

    def _access(self, expr: Expr, is_summed: bool) -> _Access:
        """In a sum, offsets go into a slice: IREE crashes on naming one that reads ``i + 1``."""
        if isinstance(expr, Reduction | Attend):
            return self._staged(expr)
        assert isinstance(expr, Element)
        offsets, sizes, point = list[Size](), list[Size](), list[Index]()
        for at, size in zip(_proper(expr), squeezed(expr.node.shape), strict=True):
            is_dynamic = not isinstance(origin(at), int)
            offsets.append(origin(at) if is_dynamic or (is_summed and _rises(at)) else 0)
            point.append(at := at - offsets[-1])
            # A loop that is an axis alone has to cover it.
            is_exact = _is_loop(at) or (is_dynamic and not at.free)
            sizes.append(volume(at.free) if is_exact else sized(size - offsets[-1]))
        return self._slice(expr.node, offsets, sizes, sizes), point

    def _empty(self, loops: Sequence[Var], element: str) -> ir.Value:
        shape = list(map(extent_of, loops))
        kind, sizes = self._extents.type(shape, element), self._extents.dynamic(shape)
        return ir.Operation.create("tensor.empty", [kind], sizes).result

    def _slice(
        self, node: Node, offsets: Sequence[Size], sizes: Sequence[Size], shape: Sequence[Size]
    ) -> ir.Value:
        value, extents = self._tensor(node), self._extents
        if tuple(sizes) == squeezed(node.shape):
            return value
        dynamic: Any = extents.dynamic(offsets), extents.dynamic(sizes), []
        window = *dynamic, extents.static(offsets), extents.static(sizes), [1] * len(sizes)
        return tensor.ExtractSliceOp(extents.type(shape, node.element), value, *window).result

    def _generic(
        self,
        exprs: Sequence[Expr],
        parallel: Sequence[Var],
        outputs: list[ir.Value],
        reduction: Reduction | None = None,
    ) -> list[ir.Value]:
        reduced = [loop.var for loop in reduction.loops] if reduction else []
        loops, everything = (
            [*parallel, *reduced],
            list(walk(exprs, lambda expr: not _is_operand(expr))),
        )
        operands = list(filter(_is_operand, everything))
        accesses = [self._access(each, bool(reduction)) for each in operands]
        bounded = {var for _, point in accesses for at in point if _is_loop(at) for var in at.free}
        if unbounded := [var for var in reduced if var not in bounded]:
            accesses.append((self._empty(unbounded, "f32"), list(map(index, unbounded))))
        order = -1 if _crashes_as_convolution(accesses, parallel) else 1
        accesses = accesses[::order]
        for expr in everything:  # What a body gathers from is made before the op.
            if isinstance(expr, Element):
                self._tensor(expr.node)
        points = [*(point for _, point in accesses), *[list(map(index, parallel))] * len(outputs)]
        kinds = ["parallel"] * len(parallel) + ["reduction"] * len(reduced)
        op = linalg.GenericOp(
            [output.type for output in outputs],
            [value for value, _ in accesses],
            outputs,
            [_affine_map(point, loops) for point in points],
            ir.ArrayAttr.get(
                [ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds]
            ),
        )
        block = op.regions[0].blocks.append(*(value.type.element_type for value in op.operands))
        known = dict(zip(operands, list(block.arguments)[: len(accesses)][::order], strict=False))
        if reduction:
            known[reduction.carried[0]] = block.arguments[len(accesses)]

        def leaf(expr: Expr) -> ir.Value | None:
            match expr:
                case _ if expr in known:
                    return known[expr]
                case Dimension() | Index() if _is_size(expr):
                    return self._extents.value(index(expr))
                case Var():
                    return linalg.IndexOp(loops.index(expr)).result
                case Element():
                    return tensor.extract(self._tensor(expr.node), list(map(write, _proper(expr))))
            return None

        write = scalar_writer(leaf)
        with ir.InsertionPoint(block):
            linalg.yield_(list(map(write, exprs)))
        return list(op.results)

    def _attention(self, attend: Attend, parallel: Sequence[Var]) -> ir.Value:
        loops = [*parallel, *(loop.var for loop in attend.loops)]
        query, scale = (
            attend.query.parts
            if attend.query.parts[1:] and isinstance(attend.query, Op)
            else (attend.query, Literal("f32", 1.0))
        )
        assert isinstance(scale, Literal)
        accesses = [*map(self._by_loop, (query, attend.key, attend.value)), (number(scale), ())]
        accesses += [self._by_loop(attend.bias)] if isinstance(attend.bias, Element) else []
        accesses.append((self._empty(parallel, "f32"), list(map(index, parallel))))
        maps = ir.ArrayAttr.get(
            [ir.AffineMapAttr.get(_affine_map(at, loops)) for _, at in accesses]
        )
        values = [value for value, _ in accesses]
        op = ir.Operation.create(
            "iree_linalg_ext.attention",
            [values[-1].type],
            values,
            {
                "indexing_maps": maps,
                EDGES: ir.DictAttr.get(dict.fromkeys(map(str, attend.edges), ir.UnitAttr.get())),
            },
            regions=1,
        )
        with ir.InsertionPoint(block := op.regions[0].blocks.append(ir.F32Type.get())):
            ir.Operation.create("iree_linalg_ext.yield", [], list(block.arguments))
        return op.result

    def _by_loop(self, element: Expr) -> _Access:
        """Reshapes an operand so that each of its axes is one loop."""
        element = element.operands[0] if isinstance(element, Op) else element  # It is widened.
        assert isinstance(element, Element)
        point = _proper(element)
        groups = [sorted(at.free, key=element.stride, reverse=True) for at in point]
        sizes = list(map(volume, groups))
        value = self._slice(element.node, list(map(origin, point)), sizes, squeezed(tuple(sizes)))
        loops, numbers = list(itertools.chain(*groups)), itertools.count()
        if len(loops) > value.type.rank:
            shape = list(map(extent_of, loops))
            parts = [[next(numbers) for _ in group] for group in groups if group]
            extents = self._extents.dynamic(shape), self._extents.static(shape)
            kind = self._extents.type(shape, element.element)
            value = tensor.ExpandShapeOp(kind, value, parts, *extents).result
        return value, list(map(index, loops))


def _crashes_as_convolution(accesses: Sequence[_Access], parallel: Sequence[Var]) -> bool:
    """IREE takes two operands for an image and a filter, and expects at most two terms."""
    if len(accesses) != 2:
        return False
    (_, image), (_, other) = accesses
    sliding = set(parallel).difference(*(at.free for at in other))
    return any(at.free & sliding and (len(at.free) > 2 or at.offset) for at in image)


def _is_operand(expr: Expr) -> bool:
    if isinstance(expr, Element):
        return expr.is_affine
    return isinstance(expr, Reduction | Attend)


def _is_size(expr: Expr) -> bool:
    factors = index(expr).parts
    return bool(factors) and all(isinstance(factor, Dimension) for factor in factors)


def _is_loop(at: Index) -> bool:
    return any(at is index(var) for var in at.free)


def _rises(at: Index) -> bool:
    return bool(at.free) and all(weight > 0 for _, weight in at.terms)


def _proper(element: Element) -> list[Index]:
    return [at for at, size in zip(element.point, element.node.shape, strict=True) if size != 1]


def _affine_map(point: Sequence[Index], loops: Sequence[Expr]) -> ir.AffineMap:
    def subscript(at: Index) -> ir.AffineExpr:
        terms = sorted((loops.index(factors[0]), weight) for factors, weight in at.terms if factors)
        start = ir.AffineConstantExpr.get(0)
        return (
            sum((ir.AffineDimExpr.get(loop) * weight for loop, weight in terms), start) + at.offset
        )

    return ir.AffineMap.get(len(loops), 0, list(map(subscript, point)))
