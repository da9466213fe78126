"""What a schedule needs of its outputs' sizes, and how a binary carries that to its check."""

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

from dispatch_ir.problem import RefusedError
from dispatch_ir.sample import Array
from halide_kernels.calling import PipelineError


@dataclass(frozen=True)
class Need:
    """A tail strategy's demand on an extent: that it be a multiple of ``size``, or no less.

    Attributes:
        output: Its position among the arguments, counted from their end.
    """

    name: str
    output: int
    dim: int
    size: int
    is_multiple: bool

    def __str__(self) -> str:
        relation = "a multiple of" if self.is_multiple else "at least"
        return f"{self.name}.dim({self.dim}) must be {relation} {self.size}"

    @property
    def condition(self) -> str:
        """As Python, to follow the extent."""
        return f"% {self.size} == 0" if self.is_multiple else f">= {self.size}"

    def holds(self, arrays: Sequence[Array]) -> bool:
        extent = int(arrays[self.output].shape[-1 - self.dim])
        return extent % self.size == 0 if self.is_multiple else extent >= self.size


def with_needs(code: bytes, needs: Sequence[Need] | None) -> bytes:
    """Puts a line before an object file. The needs of a generator's own schedule are unknown."""
    return json.dumps(None if needs is None else list(map(astuple, needs))).encode() + b"\n" + code


def load(loader: Callable[[bytes], Callable[..., object]], binary: bytes) -> Callable[..., object]:
    """Gives a function that refuses sizes only if it fails on them, and has said that it would."""
    line, _, code = binary.partition(b"\n")
    function, stated = loader(code), json.loads(line)

    def call(*arrays: Array) -> object:
        try:
            return function(*arrays)
        except PipelineError as error:
            if stated is not None and all(Need(*each).holds(arrays) for each in stated):
                raise
            raise RefusedError(str(error)) from None

    return call
