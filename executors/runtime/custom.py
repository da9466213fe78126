"""Calls the code of another compiler as the harness calls a function of IREE's."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from dispatch_ir.reference import Expected
from dispatch_ir.reference.comparison import around
from dispatch_ir.sample import Array, Value, WeightOperands
from executors.base import Timing
from executors.bundle import CustomModule
from search_spaces.space import Config

Call = Callable[..., object]
"""Takes a kernel's inputs and then its outputs, which it fills."""

_ALIGNMENT = 128
_POISON = 0xCD


@dataclass(frozen=True)
class Hooks:
    """The parts of a ``CustomKernel`` that run in children."""

    build: Callable[[Config], bytes]
    load: Callable[[bytes], Call]
    reference: Call
    outputs: int
    tolerance: float | None
    integer_slack: int

    def fresh(self, arguments: Sequence[Value]) -> list[Array]:
        """Copies the inputs. An output that is never written cannot be right by luck."""
        copies = [_poisoned_like(np.asarray(each)) for each in arguments]
        for copy, given in zip(copies[: -self.outputs], arguments, strict=False):
            copy[...] = given
        return copies

    def expect(self, samples: Sequence[Sequence[Value]]) -> list[tuple[Expected, ...]]:
        """Runs the reference on the arguments of each sample."""
        results = []
        for arguments in map(self.fresh, samples):
            self.reference(*arguments)
            results.append(arguments[-self.outputs :])
        bounds = partial(around, tolerance=self.tolerance, integer_slack=self.integer_slack)
        return [tuple(map(bounds, outputs, results[0])) for outputs in results]


def _poisoned_like(array: Array) -> Array:
    memory = np.full(array.nbytes + 2 * _ALIGNMENT, _POISON, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)


class CustomFunction:
    """A loaded binary, with the methods of ``device.Function``."""

    def __init__(self, module: CustomModule) -> None:
        self._hooks: Hooks = pickle.loads(module.hooks)
        self._function = self._hooks.load(module.binary)
        self._returned: object = None

    def arguments(self, inputs: Sequence[Value]) -> list[Array]:
        return self._hooks.fresh(inputs)

    def argument_cycle(self, inputs: Sequence[Value], weights: WeightOperands) -> list[list[Array]]:
        return [self.arguments(inputs)]

    def call(self, arguments: Sequence[Array]) -> Sequence[Array]:
        self._returned = self._function(*arguments)
        return arguments[-self._hooks.outputs :]

    def repeat(self, arguments: Iterator[Sequence[Array]], calls: int) -> None:
        function = self._function
        for each in islice(arguments, calls):
            function(*each)

    def last_count(self) -> Timing:
        if not isinstance(self._returned, int):
            raise ValueError("on an emulated target, a kernel's function must return its count")
        return Timing.of_count(self._returned)
