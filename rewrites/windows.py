"""Finds the axes along which a convolution slides its window."""

from dataclasses import dataclass

from dispatch_ir.loop_nest.expression import Var
from rewrites.graph import Element, extent_of
from rewrites.products import Product


@dataclass(frozen=True)
class Window:
    """An axis of the image that is read at ``offset + stride * output + dilation * tap``."""

    axis: int
    output: Var
    tap: Var
    stride: int
    dilation: int
    offset: int

    @property
    def taps(self) -> int:
        return extent_of(self.tap)

    @property
    def is_dense(self) -> bool:
        return self.stride == self.dilation == 1


def windows_of(product: Product, image: Element) -> list[Window]:
    found = []
    for axis, at in enumerate(image.point if image.is_affine else ()):
        loops = sorted(at.free, key=lambda var: var in product.reduced)
        if [var in product.reduced for var in loops] == [False, True]:
            weights = {factors[0]: weight for factors, weight in at.terms if factors}
            output, tap = loops
            found.append(Window(axis, output, tap, weights[output], weights[tap], at.offset))
    return found
