"""Two plain schedules that the depthwise example's winner is compared with on Hexagon."""

_DEPTHWISE = """
import halide as hl

def schedule(generator):
    output, Tail = generator.output, hl.TailStrategy
    (c, x, y), (ci, xi, yi) = output.args(), hl.vars("ci xi yi")
    total = hl.Pipeline([output]).get_func(7)
    for step in total.rvars(0):
        total.update(0).unroll(step)
    output.{calls}
"""

DEPTHWISE_FOR_HVX = {
    "RoundUp": _DEPTHWISE.format(calls="split(y, y, yi, 4).vectorize(c, 128, Tail.RoundUp)"),
    "GuardWithIf": _DEPTHWISE.format(
        calls="tile(c, x, ci, xi, 128, 2, Tail.GuardWithIf).vectorize(ci).unroll(xi)"
    ),
}
