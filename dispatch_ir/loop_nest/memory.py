"""Reads and writes of buffers, and the masks that keep them in bounds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from propcache.api import cached_property

from dispatch_ir.loop_nest.expression import Change, Expr, arith, zero
from dispatch_ir.loop_nest.index import Index, index


@dataclass(frozen=True, eq=False)
class InBounds(Expr):
    """Whether ``0 <= position < limit``."""

    position: Index
    limit: Index

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.position, self.limit

    def map(self, change: Change) -> InBounds:
        return InBounds("i1", index(change(self.position)), index(change(self.limit)))

    @cached_property
    def certain(self) -> bool:
        """Whether it holds for all values of the variables."""
        return self.position.span[0] >= 0 and (self.limit - self.position).span[0] > 0


Mask = tuple[InBounds, ...]
"""Conditions that must all hold."""


def mask_of(conditions: Iterable[InBounds]) -> Mask:
    """Keeps each condition that can fail, once."""
    return tuple(dict.fromkeys(each for each in conditions if not each.certain))


def where(mask: Mask, inside: Expr, outside: Expr) -> Expr:
    """Chooses ``inside`` where the mask holds."""
    if isinstance(inside, Read) and outside is zero(inside.element):
        mask = tuple(each for each in mask if each not in inside.mask)
    for condition in mask_of(mask):
        inside = arith("select", condition, inside, outside)
    return inside


@dataclass(frozen=True)
class Buffer:
    """Flat memory: a binding of the dispatch, a table of constants, or else scratch space.

    Attributes:
        is_stage: Whether it is the scratch space of a stage, which lies as densely as a binding.
    """

    name: str
    element: str
    size: int | None
    mutable: bool = True
    binding: int | None = None
    table: tuple[int | float, ...] | None = None
    is_stage: bool = False

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_tiled(self) -> bool:
        """Whether it is scratch space in whole tiles, where the tail of a loop needs no mask."""
        return self.binding is None and self.table is None and not self.is_stage


@dataclass(frozen=True, eq=False)
class Memory(Expr):
    """An access to a buffer, which does not take place outside ``mask``."""

    buffer: Buffer
    address: Index
    mask: Mask

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.address, *self.mask

    def map(self, change: Change) -> Self:
        mask = mask_of(each.map(change) for each in self.mask)
        return replace(self, address=index(change(self.address)), mask=mask)

    def masked(self, condition: InBounds) -> Self:
        """Adds a condition."""
        return replace(self, mask=mask_of((*self.mask, condition)))


@dataclass(frozen=True, eq=False)
class Read(Memory):
    """The element at an address, or zero outside the mask."""


@dataclass(frozen=True, eq=False)
class Write(Memory):
    """Stores ``value``, and is that value."""

    value: Expr

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.value, *super().parts

    def map(self, change: Change) -> Self:
        return replace(super().map(change), value=change(self.value))

    def storing(self, value: Expr) -> Write:
        """Writes another value to the same place."""
        return replace(self, value=value)

    def read_back(self) -> Read:
        """Reads the place that is written."""
        return Read(self.element, self.buffer, self.address, self.mask)


@dataclass(frozen=True, eq=False)
class Prefetch(Expr):
    """Asks for the cache line at an address, which may lie outside the buffer."""

    buffer: Buffer
    address: Index

    @property
    def parts(self) -> tuple[Expr, ...]:
        return (self.address,)

    def map(self, change: Change) -> Prefetch:
        return replace(self, address=index(change(self.address)))


@dataclass(frozen=True, eq=False)
class Prefetched(Expr):
    """A value that comes with a hint."""

    value: Expr
    hint: Expr

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.value, self.hint

    def map(self, change: Change) -> Prefetched:
        return Prefetched(self.element, change(self.value), change(self.hint))
