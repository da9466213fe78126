"""Tensors, by how much is known of their elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from propcache.api import cached_property

from dispatch_ir.loop_nest.expression import Expr
from dispatch_ir.loop_nest.index import Index
from dispatch_ir.sample import Array
from importers.errors import ShapeError
from importers.tensors.scalars import (
    I64,
    DType,
    Operand,
    Scalar,
    Size,
    element_of,
    scalar,
    size,
    subscript,
)

Shape: TypeAlias = tuple[Size, ...]
Point: TypeAlias = tuple[Size, ...]

MOST_LISTED = 32
_MOST_COMPARED = 1 << 12


def shape_of(sizes: Sequence[Operand]) -> Shape:
    shape = tuple(map(size, sizes))
    if any(isinstance(each, int) and each < 0 for each in shape):
        raise ShapeError(f"its result would have the shape {spelled(shape)}")
    return shape


def spelled(shape: Sequence[Size]) -> str:
    return "x".join(map(str, shape)) or "()"


def volume(shape: Sequence[Size]) -> Size:
    return size(math.prod(shape, start=scalar(1)))


def static(shape: Sequence[Size]) -> tuple[int, ...] | None:
    """Gives a shape's sizes, if all are known."""
    known = tuple(each for each in map(size, shape) if isinstance(each, int))
    return known if len(known) == len(shape) else None


@dataclass(frozen=True, eq=False)
class Tensor:
    """Indexing gives an element, and checks no bounds."""

    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __getitem__(self, at: Sequence[Size] | Size) -> Scalar:
        point = tuple(map(subscript, at if isinstance(at, Sequence) else (at,)))
        if len(point) != self.rank:
            raise ShapeError(f"an operand has {self.rank} axes in place of {len(point)}")
        return self._element(point)

    def _element(self, point: tuple[Index, ...]) -> Scalar:
        return Scalar(Read(element_of(self.dtype), self, point), self.dtype)

    def items(self) -> list[Scalar]:
        """Lists the elements of a small tensor, such as a shape or some pads."""
        if (shape := static(self.shape)) is None:
            raise ShapeError("a list of settings has no fixed length")
        return [self[at] for at in np.ndindex(shape)]

    def item(self) -> Scalar:
        if volume(self.shape) != 1 and static(self.shape):
            raise ShapeError(f"an operand has the shape {spelled(self.shape)}, and not one element")
        return self[(0,) * self.rank]


@dataclass(frozen=True, eq=False)
class Computed(Tensor):
    """A value of the function, in a block that lies ``depth`` regions deep.

    Attributes:
        unrounded: The wider tensor that it was rounded from, if a user may take that in its place.
    """

    value: Any = field(repr=False)
    depth: int = 0
    unrounded: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Known(Tensor):
    """A tensor whose elements NumPy can move."""

    array: Array = field(repr=False)


@dataclass(frozen=True, eq=False)
class Constant(Known):
    """Its array has its numbers."""

    @cached_property
    def uniform(self) -> Scalar | None:
        """The one value of all its elements, if that is evident."""
        distinct = self.array[(*(slice(None if step else 1) for step in self.array.strides), ...)]
        if not 0 < distinct.size <= _MOST_COMPARED:
            return None
        data = distinct.tobytes()
        is_uniform = data == data[: distinct.itemsize] * distinct.size
        return scalar(distinct.item(0), self.dtype) if is_uniform else None

    def _element(self, point: tuple[Index, ...]) -> Scalar:
        if self.uniform is not None:
            return self.uniform
        if (at := _fixed(point, self.array.shape)) is not None:
            return scalar(self.array.item(at), self.dtype)
        return super()._element(point)


@dataclass(frozen=True, eq=False)
class Listed(Known):
    """A few elements that follow from dynamic sizes. Its array has a ``Scalar`` for each."""

    def _element(self, point: tuple[Index, ...]) -> Scalar:
        at = _fixed(point, self.array.shape)
        return super()._element(point) if at is None else self.array[at]


@dataclass(frozen=True, eq=False)
class Read(Expr):
    """One element of a tensor."""

    tensor: Tensor
    point: tuple[Index, ...]

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.point

    @property
    def depth(self) -> int:
        return self.tensor.depth if isinstance(self.tensor, Computed) else 0


def constant(values: Any, dtype: DType | None = None) -> Constant:
    array = np.asarray(values, dtype)
    return Constant(array.shape, array.dtype, array)


def listed(
    items: Sequence[Operand], dtype: DType = I64, shape: Sequence[int] | None = None
) -> Known:
    """Makes a tensor of some elements, by default a vector."""
    array = np.empty(len(items), object)
    array[:] = [scalar(each, dtype).to(dtype) for each in items]
    return known(array.reshape(len(items) if shape is None else shape), dtype)


def known(array: Array, dtype: DType) -> Known:
    """Takes an array of numbers or of ``Scalar``."""
    if array.dtype != object:
        return constant(array)
    numbers = [each.number for each in array.flat]
    if None in numbers:
        return Listed(array.shape, dtype, array)
    return constant(np.array(numbers, dtype).reshape(array.shape))


def is_listable(shape: Sequence[Size]) -> bool:
    count = volume(shape)
    return isinstance(count, int) and count <= MOST_LISTED


def _fixed(point: Sequence[Index], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    at = tuple(0 if n == 1 else each.constant for each, n in zip(point, shape, strict=True))
    inside = tuple(i for i, n in zip(at, shape, strict=True) if i is not None and 0 <= i < n)
    return inside if len(inside) == len(at) else None
