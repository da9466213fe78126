"""The scalar ops that compute sizes and offsets, on Python numbers.

Integers are signed, except that ``i1`` is 0 or 1.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from executors.reference import NoReferenceError
from executors.reference.intervals import Interval
from executors.reference.scalars import apply, given
from search_spaces.dispatch import Apply, Number, Scalar, Tensor
from search_spaces.elements import is_float
from strategies.reading.scalars import ScalarReader
from strategies.reading.values import UnreadableError

_TRANSPARENT = (
    "iree_tensor_ext.dispatch.workload.ordinal",
    "util.assume.int",
    "util.optimization_barrier",
)


class UntraceableError(Exception):
    """The program does something that tracing cannot follow. The message says what."""


def evaluate(op: ir.OpView, operands: Sequence[Any]) -> Sequence[Any]:
    """Gives the results of an op without side effects."""
    name = op.operation.name
    if name in _TRANSPARENT:
        return operands
    if name == "arith.select":
        return [operands[1] if operands[0] else operands[2]]
    if name == "util.align":
        return [operands[0] + -operands[0] % operands[1]]
    if not len(op.results):
        raise UntraceableError(f"{name} is not supported")
    values = _Operands(dict(zip(op.operands, operands, strict=True)))
    reader = ScalarReader(
        op.operation.block, {each: values.scalar(each) for each in op.operands}, values
    )
    try:
        return [_number(reader.read(result)) for result in op.results]
    except (UnreadableError, NoReferenceError) as error:
        raise UntraceableError(f"{name} cannot be computed: {error}") from None


class _Operands:
    """Shows the operands of one op to the reader as constants."""

    def __init__(self, numbers: dict[ir.Value, Any]) -> None:
        self._numbers = numbers

    def scalar(self, value: ir.Value) -> Scalar:
        return Number(str(value.type), self._numbers[value])

    def tensor(self, value: ir.Value) -> Tensor:
        raise UnreadableError("it takes a tensor")


def _number(node: Scalar) -> int | float:
    if isinstance(node, Number):
        return node.value
    with np.errstate(all="ignore"):
        interval = _interval(node)
    if is_float(node.element):
        return (float(interval.low) + float(interval.high)) / 2
    return int(interval.low) & 1 if node.element == "i1" else int(interval.low)


def _interval(node: Scalar) -> Interval:
    if isinstance(node, Apply):
        return apply(node, [_interval(operand) for operand in node.operands])
    assert isinstance(node, Number)
    return given(np.array(node.value), node.element)
