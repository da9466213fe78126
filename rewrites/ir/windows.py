"""Finds the axes along which a convolution slides its window."""

from collections.abc import Sequence
from dataclasses import dataclass

from dispatch_ir.loop_nest.expression import Expr, Var
from dispatch_ir.loop_nest.index import Index, index
from rewrites.ir.nodes import Element
from rewrites.ir.products import Product
from rewrites.ir.sizes import extent_of, origin, static


@dataclass(frozen=True)
class SlidingWindow:
    """An axis of the image that is read at ``offset + stride * output + dilation * tap``."""

    axis: int
    output: Var
    tap: Var
    stride: int
    dilation: int
    offset: int

    @property
    def taps(self) -> int:
        return static([extent_of(self.tap)])[0]

    @property
    def is_dense(self) -> bool:
        return self.stride == self.dilation == 1


def windows_of(product: Product, image: Element) -> list[SlidingWindow]:
    found = []
    for axis, at in enumerate(image.point if image.is_affine else ()):
        loops = sorted(at.free, key=lambda var: var in product.reduced)
        is_window = [var in product.reduced for var in loops] == [False, True]
        if is_window and isinstance(origin(at), int) and isinstance(extent_of(loops[1]), int):
            weights = {factors[0]: weight for factors, weight in at.terms if factors}
            output, tap = loops
            found.append(SlidingWindow(axis, output, tap, weights[output], weights[tap], at.offset))
    return found


def at_pixel(windows: Sequence[SlidingWindow], pixel: Sequence[Index]) -> dict[Var, Expr]:
    """Has dense windows read one pixel."""
    values: dict[Var, Expr] = {window.tap: index(0) for window in windows}
    return values | {window.output: at for window, at in zip(windows, pixel, strict=True)}
