"""Which rules make a version of a program, and the flag that selects that version.

It loads neither the compiler nor NumPy.
"""

import re
from collections.abc import Iterable, Sequence

Recipe = tuple[str, ...]
"""The names of some rules."""

_ALGORITHMS = ("top_k", "scatter_slices", "fft")
USUAL: Recipe = (
    *_ALGORITHMS,
    "integer_products",
    "narrow_weights",
    "fold_constants",
    "attention",
    "layouts",
    "fuse",
    "merge_columns",
    "order_sums",
    "requantize",
    "transposed_conv",
    "winograd",
    "fold_operands",
    "pack_weights",
    "read_inside_pads",
    "share_kernels",
)
BIG_GAINS = (
    "integer_products",
    "attention",
    "transposed_conv",
    "winograd",
    "pack_weights",
    *_ALGORITHMS,
)
"""The rules that are worth telling a user about who has not asked for rewrites."""
_CAN_LOSE = {
    "pack_weights": ("narrow panels", ("pack_weights_narrow",)),
    "winograd": ("no Winograd", ()),
    "attention": ("attention in pieces", ()),
    "transposed_conv": ("dilated convolutions", ()),
    "top_k": ("whole sorts", ()),
    "layouts": ("the model's layouts", ()),
}
"""For each rule that the search also tries without: a name for that, and the rules in its place."""
_FLAG = (
    "--iree-preprocessing-pass-pipeline="
    "builtin.module(transform-interpreter{entry-point=select_%s},symbol-dce)"
)


def alternatives(applied: Sequence[str]) -> dict[str, Recipe]:
    """Gives, by name, the recipes that differ in one of the rules that were applied."""
    return {
        name: tuple(new for old in USUAL for new in (others if old == rule else (old,)))
        for rule, (name, others) in _CAN_LOSE.items()
        if rule in applied
    }


def version_flag(version: str) -> str:
    return _FLAG % version


def version_in(flags: Iterable[str]) -> str | None:
    """Gives the version that some compiler flags select."""
    pattern = re.escape(_FLAG).replace("%s", r"(\w+)")
    return next((found[1] for flag in flags if (found := re.fullmatch(pattern, flag))), None)
