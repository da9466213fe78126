"""Element types, which are spelled as MLIR spells them, and sizes in whole parts."""

import re
from functools import cache

TOOL_SPELLINGS = {"cf64": "complex<f32>", "cf128": "complex<f64>"}
"""The types that IREE's tools spell in their own way."""
INFINITY_BITS = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F80_0000, "f64": 0x7FF0 << 48}


def is_float(element: str) -> bool:
    """Tells floating-point types, real or complex, from integers."""
    return element.startswith(("f", "bf", "complex"))


def is_complex(element: str) -> bool:
    """Only a program's arguments and results are. A dispatch's graph has the parts."""
    return element.startswith("complex")


def for_tools(spelling: str) -> str:
    """Spells a type, with or without a shape, as IREE's tools read it."""
    for short, element in TOOL_SPELLINGS.items():
        spelling = spelling.replace(element, short)
    return spelling


@cache
def bits(element: str) -> int:
    """Gives the width of a type. Indices count as 64 bits."""
    width = re.search(r"\d+", element)
    return int(width.group()) if width else 64


def byte_size(element: str) -> int:
    """Gives the bytes that one element takes in a register."""
    return max(1, bits(element) // 8)


def ceil_div(total: int, part: int) -> int:
    """Counts the parts that cover a total."""
    return -(-total // part)


def round_up(total: int, part: int) -> int:
    """Gives the least multiple of ``part`` that covers a total."""
    return ceil_div(total, part) * part
