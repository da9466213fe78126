"""One rewrite in each file, and the order in which they run.

A replacement may refer to any node of the graph but the one that it replaces.
"""

from typing import Any

from dispatch_ir.rules import Rule
from rewrites.rules import (
    attention,
    constants,
    fft,
    fusion,
    integer_products,
    layouts,
    narrow_weights,
    order_sums,
    packing,
    requantize,
    scatter_slices,
    shared_pads,
    sharing,
    top_k,
    transposed_conv,
    views,
    winograd,
)

RULES: tuple[Rule[Any], ...] = (
    top_k.RULE,
    scatter_slices.RULE,
    integer_products.RULE,
    narrow_weights.RULE,
    constants.FOLD_CONSTANTS,
    attention.RULE,
    shared_pads.RULE,
    layouts.RULE,
    fusion.RULE,
    order_sums.RULE,
    requantize.RULE,
    transposed_conv.RULE,
    winograd.RULE,
    constants.FOLD_OPERANDS,
    packing.RULE,
    views.RULE,
    sharing.RULE,
    fft.RULE,
)
