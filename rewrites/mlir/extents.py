"""Writes shapes as MLIR has them: a list of static sizes, and a value for each dynamic one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from iree.compiler import ir

from dispatch_ir.loop_nest.index import Index
from rewrites.ir.sizes import Size


@dataclass(frozen=True)
class Extents:
    """``value`` gives a dynamic size where it is needed: in a function, or in a dispatch."""

    value: Callable[[Index], ir.Value]

    def static(self, shape: Iterable[Size]) -> list[int]:
        return [n if isinstance(n, int) else ir.ShapedType.get_dynamic_size() for n in shape]

    def dynamic(self, shape: Iterable[Size]) -> list[ir.Value]:
        return [self.value(size) for size in shape if isinstance(size, Index)]

    def type(self, shape: Iterable[Size], element: object) -> ir.Type:
        return ir.RankedTensorType.get(self.static(shape), ir.Type.parse(str(element)))
