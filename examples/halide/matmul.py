"""An f32 matrix product. Halide's first coordinate is the column.

tuner tune examples/halide/matmul.py --input 512x768xf32 --input 768x1024xf32
"""

import halide as hl


@hl.generator(name="matmul")
class Matmul:
    a = hl.InputBuffer(hl.Float(32), 2)
    b = hl.InputBuffer(hl.Float(32), 2)
    product = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        x, y = hl.vars("x y")
        k = hl.RDom([(0, self.a.width())], "k")
        total = hl.Func("total")
        total[x, y] = hl.f32(0)
        total[x, y] += self.a[k.x, y] * self.b[x, k.x]
        self.product[x, y] = total[x, y]
