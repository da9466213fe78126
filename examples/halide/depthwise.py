"""A quantized 3x3 depthwise convolution, channels last, that pads its input with the zero point.

tuner tune examples/halide/depthwise.py --input 56x56x128xu8 --input 3x3x128xu8 \
    --input 128xi32 --input 120 --input 131 --input 1518500250 --input 8 --input 128
"""

import halide as hl


@hl.generator(name="quantized_depthwise")
class Depthwise:
    image = hl.InputBuffer(hl.UInt(8), 3)
    weights = hl.InputBuffer(hl.UInt(8), 3)
    bias = hl.InputBuffer(hl.Int(32), 1)
    image_zero = hl.InputScalar(hl.UInt(8))
    weights_zero = hl.InputScalar(hl.UInt(8))
    multiplier = hl.InputScalar(hl.Int(32))
    shift = hl.InputScalar(hl.UInt(8))
    output_zero = hl.InputScalar(hl.UInt(8))
    output = hl.OutputBuffer(hl.UInt(8), 3)

    def generate(self) -> None:
        c, x, y = hl.vars("c x y")
        centred, taps, total = hl.funcs("centred taps total")
        unbounded = (hl.Expr(), hl.Expr())
        area = [(self.image.dim(axis).min(), self.image.dim(axis).extent()) for axis in (1, 2)]
        padded = hl.BoundaryConditions.constant_exterior(
            self.image, self.image_zero, [unbounded, *area]
        )
        centred[c, x, y] = hl.i16(padded[c, x, y]) - hl.i16(self.image_zero)
        taps[c, x, y] = hl.i16(self.weights[c, x, y]) - hl.i16(self.weights_zero)

        window = hl.RDom([(0, 3), (0, 3)], "window")
        pixel = centred[c, x + window.x - 1, y + window.y - 1]
        total[c, x, y] = self.bias[c]
        total[c, x, y] += hl.i32(pixel) * hl.i32(taps[c, window.x, window.y])

        scaled = hl.rounding_mul_shift_right(total[c, x, y], self.multiplier, 31)
        shifted = hl.rounding_shift_right(scaled, hl.u32(self.shift))
        self.output[c, x, y] = hl.u8_sat(shifted + hl.i32(self.output_zero))
