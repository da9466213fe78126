"""Four dispatches of different families to search, each with a sibling of another shape."""

from pathlib import Path

from benchmarks.catalog import examples
from results.query import parse_request
from tuner.frontend.plain_ops import plain_program
from tuner.options.settings import ProgramOptions

_PLAIN = {
    "matmul": (("127x251x509", "f32"), ("200x330x150", "f32")),
    "conv": (("1x28x28x48x64x3x3", "i8"), ("1x40x40x32x48x3x3", "i8")),
    "depthwise": (("1x56x56x72x3x3", "f32"), ("1x38x38x112x3x3", "f32")),
}
_ARGMAX = ("2x12x128x128xf32", "1x12x200x320xf32")

CASES = (*_PLAIN, "argmax")


def source_of(case: str, folder: Path, seed: int = 0, *, sibling: bool = False) -> ProgramOptions:
    """Gives a case's program, which is written to ``folder`` unless it is an example."""
    if case not in _PLAIN:
        (kernel,) = examples(["argmax_dynamic"]).values()
        return ProgramOptions(kernel.path, inputs=(_ARGMAX[sibling],), seed=seed)
    shape, element = _PLAIN[case][sibling]
    path = folder / f"{case}_{shape}.mlir"
    path.write_text(plain_program(parse_request(case, shape, element).op))
    return ProgramOptions(path, seed=seed)
