"""Halide generators of many kinds, in one file as a user might keep them."""

import halide as hl

x, y, c = hl.vars("x y c")
F32 = hl.Float(32)


@hl.generator(name="corners")
class Corners:
    image = hl.InputBuffer(F32, 3)
    response = hl.OutputBuffer(F32, 2)

    def generate(self):
        gray, dx, dy, xx, yy, xy = hl.funcs("gray dx dy xx yy xy")
        image = hl.BoundaryConditions.repeat_edge(self.image)
        gray[x, y] = sum(image[x, y, at] * hl.f32(w) for at, w in enumerate((0.3, 0.6, 0.1)))
        dx[x, y] = sum(gray[x + 1, y + at] - gray[x - 1, y + at] for at in (-1, 0, 1))
        dy[x, y] = sum(gray[x + at, y + 1] - gray[x + at, y - 1] for at in (-1, 0, 1))
        xx[x, y], yy[x, y] = dx[x, y] * dx[x, y], dy[x, y] * dy[x, y]
        xy[x, y] = dx[x, y] * dy[x, y]
        a, b, d = (
            sum(f[x + i, y + j] for i in (-1, 0, 1) for j in (-1, 0, 1)) for f in (xx, yy, xy)
        )
        self.response[x, y] = a * b - d * d - hl.f32(0.04) * (a + b) * (a + b)


@hl.generator(name="in_place_product")
class InPlaceProduct:
    a = hl.InputBuffer(F32, 2)
    b = hl.InputBuffer(F32, 2)
    out = hl.OutputBuffer(F32, 2)

    def generate(self):
        k = hl.RDom([(0, self.a.width())])
        self.out[x, y] = hl.f32(0)
        self.out[x, y] += self.a[k.x, y] * self.b[x, k.x]


@hl.generator(name="softmax")
class Softmax:
    logits = hl.InputBuffer(F32, 2)
    out = hl.OutputBuffer(F32, 2)

    def generate(self):
        peak, raised, total = hl.funcs("max raised total")
        k = hl.RDom([(0, self.logits.width())])
        peak[y] = hl.maximum(self.logits[k.x, y])
        raised[x, y] = hl.fast_exp(self.logits[x, y] - peak[y])
        total[y] = hl.f32(0)
        total[y] += raised[k.x, y]
        self.out[x, y] = raised[x, y] / total[y]


@hl.generator(name="conv")
class Conv:
    image = hl.InputBuffer(F32, 3)
    weights = hl.InputBuffer(F32, 4)
    out = hl.OutputBuffer(F32, 3)

    def generate(self):
        r = hl.RDom([(0, self.image.dim(0).extent()), (0, 3), (0, 3)])
        terms = self.image[r.x, x + r.y, y + r.z] * self.weights[c, r.x, r.y, r.z]
        self.out[c, x, y] = hl.max(hl.sum(terms), 0)


@hl.generator(name="equalize")
class Equalize:
    image = hl.InputBuffer(hl.UInt(8), 2)
    out = hl.OutputBuffer(hl.UInt(8), 2)
    counts = hl.OutputBuffer(hl.Int(32), 1)

    def generate(self):
        histogram, below = hl.funcs("histogram below")
        r, level = hl.RDom(self.image), hl.RDom([(1, 255)])
        histogram[x] = 0
        histogram[hl.i32(self.image[r.x, r.y])] += 1
        below[x] = histogram[x]
        below[level.x] = below[level.x - 1] + histogram[level.x]
        self.out[x, y] = hl.u8(below[hl.i32(self.image[x, y])] * 255 // below[255])
        self.counts[x] = histogram[x]


@hl.generator(name="sharpen")
class Sharpen:
    """It reads before its input's origin, resamples, and has a schedule and estimates."""

    image = hl.InputBuffer(hl.Int(16), 3)
    gain = hl.InputScalar(F32)
    out = hl.OutputBuffer(hl.Int(16), 3)

    def generate(self):
        small, pair = hl.Func(), hl.Func()
        small[x, y, c] = sum(hl.i32(self.image[2 * x + at, y, c]) for at in (-1, 0, 1)) // 3
        pair[x, y, c] = (small[x // 2, y - 1, c], small[x // 2, y + 1, c])
        detail = 2 * hl.i32(self.image[x, y, c]) - pair[x, y, c][0] - pair[x, y, c][1]
        self.out[x, y, c] = hl.i16_sat(self.image[x, y, c] + self.gain * detail)
        self.out.bound(c, 0, 3)
        if self.using_autoscheduler():
            self.image.set_estimates([(-1, 132), (-1, 42), (0, 3)])
            self.gain.set_estimate(0.5)
        else:
            self.out.vectorize(x, 8)


@hl.generator(name="grid")
class Grid:
    """It scatters into a grid, looks that up, and divides by sums that signed data would cancel."""

    image = hl.InputBuffer(F32, 2)
    out = hl.OutputBuffer(F32, 2)

    def generate(self):
        cells, smooth = hl.funcs("cells smooth")
        image, r = hl.BoundaryConditions.repeat_edge(self.image), hl.RDom([(0, 4), (0, 4)])
        pixel = image[4 * x + r.x, 4 * y + r.y]
        cells[x, y, c] = hl.f32(0)
        cells[x, y, hl.clamp(hl.i32(pixel * 32), 0, 3)] += hl.sqrt(pixel)
        smooth[x, y, c] = sum(cells[x + at, y, c] for at in (-1, 0, 1))
        level = hl.clamp(hl.i32(image[x, y] * 32), 0, 3)
        self.out[x, y] = smooth[x // 4, y // 4, level] / (image[x, y] + image[x + 1, y])


@hl.generator(name="interleaved")
class Interleaved:
    """It has interleaved colours, a Tuple, a parameter, and a schedule that it always applies."""

    radius = hl.GeneratorParam(1)
    image = hl.InputBuffer(hl.UInt(8), 3)
    out = hl.OutputBuffer([hl.UInt(8), hl.UInt(16)], 3)

    def generate(self):
        self.image.dim(0).set_stride(3).dim(2).set_stride(1).set_bounds(0, 3)
        rows, taps = hl.Func("rows"), range(2 * self.radius + 1)
        rows[x, y, c] = sum(hl.u16(self.image[x + at, y, c]) for at in taps)
        total = sum(rows[x, y + at, c] for at in taps)
        self.out[x, y, c] = (hl.u8(total // len(taps) ** 2), total)
        for buffer in self.out.output_buffers():
            buffer.dim(0).set_stride(3).dim(2).set_stride(1)
        self.out.reorder(c, x, y).bound(c, 0, 3).unroll(c)
        rows.compute_at(self.out, y).vectorize(x, 4, hl.TailStrategy.GuardWithIf)
