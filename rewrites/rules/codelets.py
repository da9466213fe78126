"""Straight-line code for a short discrete Fourier transform."""

import cmath
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dispatch_ir.loop_nest.expression import Expr, Literal, arith, zero


@dataclass(frozen=True)
class _Scaled:
    """``factor * value``. The product waits for a sum, with which it is one instruction."""

    factor: float
    value: Expr

    def __mul__(self, factor: float) -> "_Scaled":
        return _Scaled(round(self.factor * factor, 12), self.value)

    def __add__(self, other: "_Scaled") -> "_Scaled":
        """Takes the larger factor out, and orders the terms so that equal sums are one."""
        small, large = sorted((self, other), key=lambda x: (round(abs(x.factor), 9), x.value.order))
        if not small.factor:
            return large
        ratio = small.factor / large.factor
        term = _Scaled(abs(ratio), small.value).expression()
        return _Scaled(large.factor, arith("addf" if ratio > 0 else "subf", large.value, term))

    def expression(self) -> Expr:
        factor = float(np.float32(self.factor))
        if factor in (0, 1):
            return self.value if factor else zero("f32")
        return arith("mulf", self.value, Literal("f32", factor))


_Complex = tuple[_Scaled, _Scaled]


def dft(inputs: Sequence[Sequence[Expr]]) -> list[Sequence[Expr]]:
    """Transforms a power of two of numbers, each given as a real part or as both parts."""
    numbers = [(_Scaled(1, parts[0]), _Scaled(len(parts) - 1, parts[-1])) for parts in inputs]
    return [[part.expression() for part in number] for number in _transformed(numbers)]


def _transformed(numbers: Sequence[_Complex]) -> list[_Complex]:
    if len(numbers) == 1:
        return list(numbers)
    low, high = [], []
    halves = zip(_transformed(numbers[::2]), _transformed(numbers[1::2]), strict=True)
    for term, ((a, b), (c, d)) in enumerate(halves):
        turn = cmath.exp(-2j * cmath.pi * term / len(numbers))
        real, imaginary = c * turn.real + d * -turn.imag, c * turn.imag + d * turn.real
        low.append((a + real, b + imaginary))
        high.append((a + real * -1, b + imaginary * -1))
    return low + high
