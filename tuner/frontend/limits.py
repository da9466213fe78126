"""How large and how deep a program may be. ``docs/limits.md`` states the same figures."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

from iree.compiler import ir

from dispatch_ir.elements import byte_size
from tuner.errors import InputError

MAX_FILE_BYTES = 8 << 30
MAX_TENSOR_BYTES = 2 << 30
MAX_BUFFER_BYTES = 8 << 30
"""For all inputs together, and for each buffer in which IREE lays out intermediate tensors."""
MAX_RANK = 64
MAX_BRACKETS = 1000
MAX_REGIONS = 100

_TOKEN = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?|//[^\r\n]*|([(\[{])|([)\]}])')
_STEPS = {None: 0, 1: 1, 2: -1}
"""By the group of ``_TOKEN`` that matched. Brackets in strings and comments do not count."""


def tensor_bytes(shape: Sequence[int], element: str) -> int:
    """Counts an empty axis as one element, since NumPy limits the other axes all the same."""
    return math.prod(size or 1 for size in shape) * byte_size(element)


def tensor_excess(shape: Sequence[int], element: str) -> str:
    """Says which limit a tensor is beyond, or gives ``""``."""
    if len(shape) > MAX_RANK:
        return f"has more axes than the limit of {MAX_RANK}"
    if tensor_bytes(shape, element) > MAX_TENSOR_BYTES:
        return f"is larger than the limit of {MAX_TENSOR_BYTES >> 30} GiB"
    return ""


def brackets_are_too_deep(text: bytes) -> bool:
    """Tells whether MLIR text is beyond the limit. Its parser has none but that of the stack."""
    depths = accumulate(_STEPS[token.lastindex] for token in _TOKEN.finditer(text))
    return any(depth > MAX_BRACKETS for depth in depths)


def regions_are_too_deep(module: ir.Module) -> bool:
    """Tells whether ops nest beyond the limit."""
    level: Iterable[ir.OpView] = module.body
    for _ in range(MAX_REGIONS):
        level = [each for op in level for region in op.regions for b in region for each in b]
    return bool(level)


def first_bytes(path: Path, count: int) -> bytes:
    """Also refuses a file that cannot be read."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            limit = f"the limit of {MAX_FILE_BYTES >> 30} GiB"
            raise InputError(f"{path} is larger than {limit}")
        if not path.is_file():
            raise InputError(f"{path} is a folder, a pipe or a device: give the program's file")
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
