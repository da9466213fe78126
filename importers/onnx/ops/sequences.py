"""Sequences and optionals inside a model. They are lists and ``None`` here, and never run."""

from typing import Any

from importers.errors import ShapeError
from importers.onnx.definitions import axis_of, numbers_of, op, sizes_of
from importers.onnx.ops.shapes import natural, pieces
from importers.tensors.movement import concatenate, pick, stack
from importers.tensors.values import Tensor, constant, listed


def _position(position: Tensor | None, count: int, default: int) -> int:
    at = default if position is None else int(numbers_of(position, "a position")[0])
    if not -count <= at <= default:
        raise ShapeError(f"a sequence of {count} has no position {at}")
    return at + count if at < 0 else at


@op("SequenceEmpty", widens=False)
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@op("SequenceConstruct", widens=False)
def sequence_construct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@op("SequenceLength", widens=False)
def sequence_length(sequence: list[Tensor]) -> Tensor:
    return constant(len(sequence))


@op("SequenceAt", widens=False)
def sequence_at(sequence: list[Tensor], position: Tensor) -> Tensor:
    return sequence[_position(position, len(sequence), len(sequence) - 1)]


@op("SequenceInsert", widens=False)
def sequence_insert(
    sequence: list[Tensor], x: Tensor, position: Tensor | None = None
) -> list[Tensor]:
    at = _position(position, len(sequence), len(sequence))
    return [*sequence[:at], x, *sequence[at:]]


@op("SequenceErase", widens=False)
def sequence_erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    at = _position(position, len(sequence), len(sequence) - 1)
    return [*sequence[:at], *sequence[at + 1 :]]


@op("ConcatFromSequence", widens=False)
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return (stack if new_axis else concatenate)(
        sequence, axis_of(axis, sequence[0].rank + new_axis)
    )


@op("SplitToSequence", widens=False)
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    if split is not None and split.rank:
        return pieces(x, axis, list(map(natural, sizes_of(split))))
    [extent] = numbers_of(listed([x.shape[axis]]), "a number of pieces")
    if split is None and not keepdims:
        return [pick(x, axis, at) for at in range(extent)]
    [step] = numbers_of(split, "a number of pieces") if split else [1]
    return pieces(x, axis, [min(step, extent - start) for start in range(0, extent, step)])


@op("Optional", "OptionalGetElement", widens=False)
def optional(x: Any = None, *, type: Any = None) -> tuple[Any]:
    return (x,)


@op("OptionalHasElement", widens=False)
def optional_has_element(x: Any = None) -> Tensor:
    return constant(x is not None)
