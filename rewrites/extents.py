"""Writes shapes as MLIR has them: a list of static sizes, and a value for each dynamic one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from iree.compiler import ir

from dispatch_ir.loop_nest.index import Index
from rewrites.sizes import Sizes

Extent = int | Index


@dataclass(frozen=True)
class Extents:
    """``value`` gives a dynamic size where it is needed: in a function, or in a dispatch."""

    sizes: Sizes
    value: Callable[[Index], ir.Value]

    def of(self, size: Extent) -> Index:
        return size if isinstance(size, Index) else self.sizes.polynomial(size)

    def static(self, shape: Iterable[Extent]) -> list[int]:
        numbers = (self.of(size).constant for size in shape)
        return [ir.ShapedType.get_dynamic_size() if n is None else n for n in numbers]

    def dynamic(self, shape: Iterable[Extent]) -> list[ir.Value]:
        return [self.value(size) for size in map(self.of, shape) if size.constant is None]

    def type(self, shape: Iterable[Extent], element: object) -> ir.Type:
        return ir.RankedTensorType.get(self.static(shape), ir.Type.parse(str(element)))
