"""One rewrite in each file, and the order in which they run.

A replacement may refer to any node of the graph but the one that it replaces.
"""

from pkgutil import resolve_name
from typing import Any

from dispatch_ir.rules import Rule

_ORDER = (
    "top_k:RULE",
    "scatter_slices:RULE",
    "integer_products:RULE",
    "pool_bytes:RULE",
    "narrow_weights:RULE",
    "constants:FOLD_CONSTANTS",
    "attention:RULE",
    "shared_pads:RULE",
    "layouts:RULE",
    "fusion:RULE",
    "order_sums:RULE",
    "requantize_floats:RULE",
    "requantize:RULE",
    "divisors:RULE",
    "transposed_conv:RULE",
    "precision:RULE",
    "half_attention:RULE",
    "fusion:AFTER_PRECISION",
    "winograd:RULE",
    "balance:RULE",
    "constants:FOLD_OPERANDS",
    "packing:RULE",
    "views:RULE",
    "sharing:RULE",
    "fft:RULE",
    "stages:BY_CHANNELS",
    "stages:BY_ROWS",
)
RULES: tuple[Rule[Any], ...] = tuple(resolve_name(f"{__name__}.{name}") for name in _ORDER)
