"""A 5x5 binomial blur of a 16-bit image, in two passes. The output is four pixels smaller.

tuner tune examples/halide/blur.py --input 1540x2564xu16
"""

import halide as hl

WEIGHTS = (1, 4, 6, 4, 1)


@hl.generator(name="blur")
class Blur:
    image = hl.InputBuffer(hl.UInt(16), 2)
    blurred = hl.OutputBuffer(hl.UInt(16), 2)

    def generate(self) -> None:
        x, y = hl.vars("x y")
        rows = hl.Func("rows")
        rows[x, y] = weighted([self.image[x + step, y] for step in range(5)])
        self.blurred[x, y] = weighted([rows[x, y + step] for step in range(5)])


def weighted(pixels: list[hl.Expr]) -> hl.Expr:
    total = sum(hl.u32(pixel) * weight for pixel, weight in zip(pixels, WEIGHTS, strict=True))
    return hl.u16((total + 8) >> 4)
