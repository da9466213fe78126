"""The knobs of one Func, with every value that they may take."""

from collections.abc import Sequence

from halide_kernels.pipeline import HalideFunc
from search_spaces.space import Knob

LANES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
UNROLLS = (1, 2, 3, 4, 5, 6, 8)
FEW = 4
"""A dimension of no more, such as that of colours, may be fixed by the algorithm."""
WHOLE = 1024
"""As a block, it leaves the dimension unsplit."""
BLOCKS = (1, 2, 4, 8, 16, 32, 64, 128, 256, WHOLE)
DEPTHS = (32, 64, 128, 256, 512, WHOLE)
PARTIALS = (4, 8, 16, 32, 64, 128)
REDUCTION_UNROLLS = (1, 2, 3, 4, 5, 9, 16, 27)
TAILS = (
    "ShiftInwards",
    "RoundUp",
    "ShiftInwardsAndBlend",
    "RoundUpAndBlend",
    "GuardWithIf",
    "Predicate",
    "PredicateLoads",
    "PredicateStores",
)
SWITCH = (False, True)


def knobs_of(function: HalideFunc, most_loops: int) -> dict[str, Sequence[Knob]]:
    """Lists them without the Func's name. Which ones have an effect depends on the others."""
    variables = function.variables
    knobs: dict[str, Sequence[Knob]] = {
        "compute": ("inline", "inside", "root"),
        "level": range(most_loops),
        "store": range(most_loops),
        "vector": variables,
        "lanes": LANES,
        "tail": TAILS,
        "unroll": SWITCH,
        "align": SWITCH,
        "inner": variables,
        "second": variables,
        "outer": variables,
        "parallel": range(4),
        "partition": SWITCH,
    }
    for name in variables:
        knobs |= {f"unroll.{name}": UNROLLS, f"block.{name}": BLOCKS, f"tail.{name}": TAILS}
    if function.has_updates:
        knobs |= {
            "factor": ("none", "tile", "lanes"),
            "depth": DEPTHS,
            "partials": PARTIALS,
            "reduce_at": range(len(variables) + 1),
            "reduce_unroll": REDUCTION_UNROLLS,
        }
    return {name: values for name, values in knobs.items() if values}
