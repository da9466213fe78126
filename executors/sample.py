"""The operands of one call."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Sample:
    """What a dispatch is called with.

    Attributes:
        scalars: The value of each of the dispatch's symbols.
        arrays: The contents of each binding before the call, in its shape; ``None`` for a
            write-only one. ``bf16`` and narrower floats are ``ml_dtypes`` types, ``i1`` is
            ``bool``, and ``i4`` is one sign-extended ``int8`` for each element.
    """

    scalars: tuple[int | float, ...]
    arrays: tuple[Array | None, ...]
