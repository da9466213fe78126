"""The plainest dispatch of a family at some sizes: what stands in for an op known only by shape."""

import math
from collections.abc import Callable, Mapping, Sequence

from dispatch_ir import graph
from dispatch_ir.elements import bits, ceil_div, is_float
from dispatch_ir.families.summary import LINALG_EXT, Family, Summary

OPERANDS = {
    **dict.fromkeys((Family.ELEMENTWISE, Family.COPY), ("M N", "M N")),
    **dict.fromkeys((Family.REDUCTION, Family.SOFTMAX, Family.NORMALIZATION), ("M K", "M")),
    Family.MATMUL: ("M K", "K N", "M N"),
    Family.BATCH_MATMUL: ("B M K", "B K N", "B M N"),
    Family.CONV: ("N H+KH W+KW C", "KH KW C F", "N H W F"),
    Family.DEPTHWISE: ("N H+KH W+KW C", "KH KW C", "N H W C"),
    Family.POOLING: ("N H+KH W+KW C", "N H W C"),
    Family.TRANSPOSE: ("N M", "M N"),
    Family.GATHER: ("M", "M N"),
    Family.ATTENTION: ("B M K1", "B K2 K1", "B K2 N", "B M N"),
}
"""The axes of each input and then of the result, by the loops that index them."""

_TABLE_ROWS = 1024
_TILE = 16

_Body = Callable[..., graph.Scalar]


def canonical_op(summary: Summary) -> graph.Dispatch | None:
    """Builds a static, row-major dispatch with a summary's family, sizes and types.

    Like IREE, it drops axes of size 1. There is none if the sizes say too little, or are 0.
    """
    if summary.family in (Family.OTHER, *LINALG_EXT) or 0 in summary.sizes:
        return None
    builder = _Builder(summary)
    result = builder.result()
    output = graph.Binding(result.shape, result.element, "writeonly")
    store = graph.TensorStore(result, len(builder.bindings), _whole(result.shape))
    return graph.Dispatch("", (*builder.bindings, output), (), (store,), builder.root)


def operand_shape(axes: str, sizes: Mapping[str, int]) -> tuple[int, ...]:
    """Gives the shape of one of the ``OPERANDS``."""
    return tuple(1 + sum(sizes[loop] - 1 for loop in axis.split("+")) for axis in axes.split())


def operand_types(summary: Summary) -> tuple[str, ...]:
    """Gives a type for each of the ``OPERANDS``. If only one is given, small integers widen."""
    count, given = len(OPERANDS.get(summary.family, "io")), summary.elements
    if len(given) == count:
        return given
    widens = count == 3 and not is_float(given[-1]) and bits(given[-1]) < 32
    return (*[summary.element] * (count - 1), "i32" if widens else given[-1])


class _Builder:
    """Collects the buffers that a canonical op reads, and its root."""

    def __init__(self, summary: Summary) -> None:
        self._family, self._sizes = summary.family, summary.named_sizes
        *self._inputs, self._element = operand_types(summary)
        self.bindings: list[graph.Binding] = []
        self.root: graph.Structured | graph.Attention | graph.Pack | graph.Unpack | None = None

    def result(self) -> graph.Tensor:
        if self._family in (Family.PACK, Family.UNPACK):
            return self._packing()
        operands = OPERANDS[self._family]
        if self._family is Family.GATHER:
            return self._gather(operands)
        loads = [
            self._load(self._shape(axes), element)
            for axes, element in zip(operands, self._inputs, strict=False)
        ]
        if self._family is Family.ATTENTION:
            return self._attention(operands, loads)
        result = self._structured(operands, loads, self._body)
        if self._family is Family.SOFTMAX:
            result = self._structured((*operands, operands[1]), [*loads, result], self._weigh)
        if self._family in (Family.SOFTMAX, Family.NORMALIZATION):
            return self._structured((*operands, operands[0]), [*loads, result], self._subtract)
        return result

    def _body(self, *arguments: graph.Scalar) -> graph.Scalar:
        *values, total = arguments
        if self._family in (Family.COPY, Family.TRANSPOSE):
            return self._cast(values[0])
        if self._family is Family.ELEMENTWISE:
            return self._arith("mul", values[0], values[0])
        return self._arith("add", total, self._arith("mul", *values) if values[1:] else values[0])

    def _weigh(self, value: graph.Scalar, peak: graph.Scalar, total: graph.Scalar) -> graph.Scalar:
        weight = graph.Apply(self._element, "math.exp", (self._arith("sub", value, peak),))
        return self._arith("add", total, weight)

    def _subtract(self, value: graph.Scalar, total: graph.Scalar, _: graph.Scalar) -> graph.Scalar:
        return self._arith("sub", value, total)

    def _arith(self, name: str, *operands: graph.Scalar) -> graph.Scalar:
        kind = "f" if is_float(self._element) else "i"
        return graph.Apply(self._element, f"arith.{name}{kind}", tuple(map(self._cast, operands)))

    def _cast(self, value: graph.Scalar) -> graph.Scalar:
        source, goal = value.element, self._element
        if source == goal:
            return value
        if is_float(source) != is_float(goal):
            name = "sitofp" if is_float(goal) else "fptosi"
        elif bits(source) < bits(goal):
            name = "extf" if is_float(goal) else "extsi"
        else:
            name = "truncf" if is_float(goal) else "trunci"
        return graph.Apply(goal, f"arith.{name}", (value,))

    def _structured(
        self, operands: Sequence[str], inputs: Sequence[graph.Tensor], body: _Body
    ) -> graph.Tensor:
        loops, shape = self._loops(operands), self._shape(operands[-1])
        reductions = tuple(n for n, loop in enumerate(loops) if loop not in operands[-1].split())
        zeros = graph.Splat(shape, self._element, graph.Number(self._element, 0))
        tensors = [*inputs, zeros]
        *reads, write = (
            graph.Access(tensor, self._subscripts(axes, loops))
            for tensor, axes in zip(tensors, operands, strict=True)
        )
        value = body(*(graph.Argument(each.element, n) for n, each in enumerate(tensors)))
        extents = tuple(self._sizes[loop] for loop in loops)
        op = graph.Structured(
            "linalg.generic", extents, reductions, tuple(reads), (write,), (value,)
        )
        self.root = self.root or op
        return graph.Result(shape, self._element, op)

    def _gather(self, operands: Sequence[str]) -> graph.Tensor:
        table = self._load((_TABLE_ROWS, *self._shape("N")), self._inputs[0])
        column = [graph.LoopIndex(len(self._shape("M")))] if self._shape("N") else []

        def body(row: graph.Scalar, _: graph.Scalar) -> graph.Scalar:
            position = graph.Apply("index", "arith.index_cast", (row,))
            return self._cast(graph.Extract(table.element, table, (position, *column)))

        return self._structured(operands, [self._load(self._shape("M"), "i32")], body)

    def _attention(self, operands: Sequence[str], loads: Sequence[graph.Tensor]) -> graph.Tensor:
        loops = self._loops(operands)
        *maps, output = (self._subscripts(axes, loops) for axes in operands)
        query, key, value = map(graph.Access, loads, maps)
        extents, scale = tuple(self._sizes[x] for x in loops), graph.Number(self._element, 1)
        self.root = graph.Attention(extents, query, key, value, None, scale, output)
        return graph.Result(self._shape(operands[-1]), self._element, self.root)

    def _packing(self) -> graph.Tensor:
        plain, tiling = tuple(self._sizes.values()), graph.Tiling((0, 1), (_TILE, _TILE), (0, 1))
        tiled = (*(ceil_div(size, _TILE) for size in plain), *tiling.tiles)
        element = self._element
        if self._family is Family.UNPACK:
            self.root = graph.Unpack(plain, element, self._load(tiled, element), tiling)
        else:
            padding = graph.Number(element, 0) if math.prod(tiled) > math.prod(plain) else None
            self.root = graph.Pack(tiled, element, self._load(plain, element), tiling, padding)
        return self.root

    def _load(self, shape: graph.Shape, element: str) -> graph.Tensor:
        self.bindings.append(graph.Binding(shape, element, "readonly"))
        return graph.Load(shape, element, len(self.bindings) - 1, _whole(shape))

    def _loops(self, operands: Sequence[str]) -> list[str]:
        """Orders the loops as ``linalg`` does: the result's, and then those that are reduced."""
        named = " ".join([operands[-1], *operands[:-1]]).replace("+", " ").split()
        return [loop for loop in dict.fromkeys(named) if self._sizes[loop] > 1]

    def _shape(self, axes: str) -> graph.Shape:
        return tuple(size for size in operand_shape(axes, self._sizes) if size > 1)

    @staticmethod
    def _subscripts(axes: str, loops: Sequence[str]) -> tuple[graph.Subscript, ...]:
        weights = (tuple(map(axis.split("+").count, loops)) for axis in axes.split())
        return tuple(graph.Subscript(each) for each in weights if any(each))


def _whole(shape: graph.Shape) -> graph.Window:
    return graph.Window((0,) * len(shape), shape, (1,) * len(shape))
