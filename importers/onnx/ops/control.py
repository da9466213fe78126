"""``If``, ``Loop`` and ``Scan``."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx_ir

from importers.errors import UnsupportedError
from importers.onnx.definitions import axis_of, op
from importers.onnx.graphs import Scope
from importers.tensors.control import branch, loop
from importers.tensors.movement import flip, move_axis, pick, stack
from importers.tensors.scalars import I64, Scalar, scalar, size
from importers.tensors.values import Tensor, constant, listed

_ENDLESS = 2**31 - 1
"""Exporters give a ``while`` such a count of steps."""


def _tensors(values: Sequence[Any]) -> Sequence[Tensor]:
    if not all(isinstance(each, Tensor) for each in values):
        raise UnsupportedError("that gives a sequence or an optional, and depends on data")
    return values


@op("If", widens=False)
def if_op(
    condition: Tensor, *, then_branch: onnx_ir.Graph, else_branch: onnx_ir.Graph, scope: Scope
) -> tuple[Any, ...]:
    test = condition.item()
    if test.number is not None:
        return tuple(scope.run(then_branch if test.number else else_branch, ()))
    sides = (
        lambda graph=graph: _tensors(scope.run(graph, ())) for graph in (then_branch, else_branch)
    )
    return tuple(branch(test, *sides))


@op("Loop", widens=False)
def loop_op(
    count: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Any,
    body: onnx_ir.Graph,
    scope: Scope,
) -> tuple[Any, ...]:
    """A loop that builds a sequence is unrolled, since sequences exist only while importing."""
    limit = None if count is None else size(count.item().to(I64))
    limit = None if isinstance(limit, int) and limit >= _ENDLESS else limit
    starts = scalar(True) if condition is None else condition.item()

    def step(number: Scalar, state: Sequence[Any]) -> tuple[Scalar, Sequence[Any], Sequence[Any]]:
        inner = replace(scope, steps=(*scope.steps, number))
        proceeds, *results = inner.run(body, [listed([number], shape=()), constant(True), *state])
        return proceeds.item(), results[: len(state)], results[len(state) :]

    if all(isinstance(each, Tensor) for each in initial):
        last, stacks = loop(limit, starts, initial, step)
        return (*last, *stacks)
    if not isinstance(limit, int):
        raise UnsupportedError("that builds a sequence in a number of steps that is not known")
    state: Sequence[Any] = initial
    rows = []
    for number in range(limit):
        if not starts:
            break
        starts, state, row = step(scalar(number), state)
        rows.append(row)
    return (*state, *(stack(column, 0) for column in zip(*rows, strict=True)))


@op("Scan", widens=False)
def scan(
    *operands: Any,
    body: onnx_ir.Graph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    scope: Scope,
    version: int,
) -> tuple[Tensor, ...]:
    """In opset 8, each operand has a batch axis, and the first has their lengths."""
    backward = directions or scan_input_directions or [0] * num_scan_inputs

    def scanned(given: Sequence[Tensor]) -> list[Tensor]:
        initial, inputs = given[:-num_scan_inputs], given[-num_scan_inputs:]
        axes = [
            axis_of(a, x.rank)
            for a, x in zip(scan_input_axes or [0] * len(inputs), inputs, strict=True)
        ]
        count = inputs[0].shape[axes[0]]

        def step(
            number: Scalar, state: Sequence[Tensor]
        ) -> tuple[Scalar, Sequence[Tensor], Sequence[Tensor]]:
            rows = [
                pick(x, a, count - 1 - number if back else number)
                for x, a, back in zip(inputs, axes, backward, strict=True)
            ]
            results = replace(scope, steps=(*scope.steps, number)).run(body, [*state, *rows])
            return scalar(True), results[: len(state)], results[len(state) :]

        last, stacks = loop(count, scalar(True), initial, step)
        none = [0] * len(stacks)
        placed = zip(stacks, scan_output_axes or none, scan_output_directions or none, strict=True)
        return [*last, *(move_axis(flip(x, 0) if back else x, 0, axis) for x, axis, back in placed)]

    if version > 8:
        return tuple(scanned(operands))
    lengths, *batches = operands
    if lengths is not None:
        raise UnsupportedError("with sequence_lens")

    def one(
        number: Scalar, _: Sequence[Tensor]
    ) -> tuple[Scalar, Sequence[Tensor], Sequence[Tensor]]:
        return scalar(True), (), scanned([pick(x, 0, number) for x in batches])

    return tuple(loop(batches[0].shape[0], scalar(True), (), one)[1])
