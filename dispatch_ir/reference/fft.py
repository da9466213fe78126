"""Runs one radix-2 stage of an FFT."""

from dispatch_ir.graph import LinalgExt
from dispatch_ir.reference.floats import float_op
from dispatch_ir.reference.formats import NoReferenceError
from dispatch_ir.reference.frames import Intervals
from dispatch_ir.reference.intervals import Interval, joined


def run(op: LinalgExt, values: Intervals) -> list[Interval]:
    """Turns the halves ``a`` and ``b`` of each block into ``a + w * b`` and ``a - w * b``."""
    if not op.inputs[1:]:
        raise NoReferenceError("an FFT has no table of twiddle factors")
    cosine, sine = map(values.tensor, op.inputs[1:])
    real, imaginary = (
        values.tensor(each).map(lambda end: end.reshape(-1, 2, *cosine.shape))
        for each in op.outputs
    )

    def arith(name: str, a: Interval, b: Interval) -> Interval:
        result = float_op(f"arith.{name}f", [a, b], op.data.element)
        return result.forget(a.is_unknown() | b.is_unknown(), op.data.element)

    turned = (
        arith("sub", arith("mul", cosine, real[:, 1:]), arith("mul", sine, imaginary[:, 1:])),
        arith("add", arith("mul", cosine, imaginary[:, 1:]), arith("mul", sine, real[:, 1:])),
    )
    return [
        joined([arith(name, part[:, :1], other) for name in ("add", "sub")], 1)
        for part, other in zip((real, imaginary), turned, strict=True)
    ]
