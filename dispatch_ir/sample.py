"""The operands of one call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

Value = Array | int | float
"""An argument or a result. Arrays are typed as in ``Sample``; a bare scalar is a number."""


@dataclass(frozen=True)
class WeightOperands:
    """The operands that a model reads once in a run, so that its other weights evict them.

    Attributes:
        positions: Among the arrays that a dispatch is given.
        model_bytes: All the weights that one run of the model reads.
    """

    positions: tuple[int, ...] = ()
    model_bytes: int = 0


NO_WEIGHTS = WeightOperands()


@dataclass(frozen=True)
class Sample:
    """What a dispatch is called with.

    Attributes:
        scalars: The value of each of the dispatch's symbols.
        arrays: The contents of each binding before the call, in its shape; ``None`` for a
            write-only one. ``bf16`` and narrower floats are ``ml_dtypes`` types, ``i1`` is
            ``bool``, and ``i4`` is one sign-extended ``int8`` for each element.
        share: Of the dispatch's calls, those that are like it. With 0 it is checked but not timed.
    """

    scalars: tuple[int | float, ...]
    arrays: tuple[Array | None, ...]
    weights: WeightOperands = NO_WEIGHTS
    share: float = 1.0


@dataclass(frozen=True)
class Launch:
    """One call of a dispatch, as a program makes it.

    Attributes:
        function: The name of the dispatch function.
        constants: Its push constants, as unsigned words. They tell its calls apart.
        places: For each binding, which of the call's buffers it is in and at which byte.
    """

    function: str
    constants: tuple[int, ...]
    scalars: tuple[int | float, ...]
    shapes: tuple[tuple[int, ...], ...]
    places: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class ChannelRanges:
    """What each channel of a layer's input held, on some samples.

    Attributes:
        inner_low: The least, if the sample that has ``low`` is left out. So for ``inner_high``.
        rows: How many values each channel had.
    """

    low: Array
    high: Array
    inner_low: Array
    inner_high: Array
    mean: Array
    variance: Array
    rows: int

    @property
    def typical_deviation(self) -> float:
        return float((self.variance**0.5).mean())


def timed(samples: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.share]
