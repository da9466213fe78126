"""A dispatch as plain data: a graph of tensor ops between the buffers that it is bound to.

Element types are spelled as MLIR spells them (``f32``, ``bf16``, ``i8``, ``index``). Nodes compare
by identity, so a value with two users is one object.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal


@dataclass(frozen=True)
class Symbol:
    """A scalar that arrives at run time: entry ``position`` of ``Dispatch.scalars``."""

    position: int
    element: str = "index"


Size = int | Symbol
Shape = tuple[Size, ...]


@dataclass(frozen=True)
class Binding:
    """One dense, row-major buffer. A complex one is of floats, with a last axis for both parts."""

    shape: Shape
    element: str
    access: Literal["readonly", "writeonly", "readwrite"]


@dataclass(frozen=True)
class Window:
    """A strided box in a tensor. ``dropped`` lists the unit axes that the box's own shape omits."""

    offsets: Shape
    sizes: Shape
    strides: tuple[int, ...]
    dropped: tuple[int, ...] = ()


def whole(shape: Shape) -> Window:
    return Window((0,) * len(shape), shape, (1,) * len(shape))


@dataclass(frozen=True)
class Subscript:
    """One result of an indexing map: ``offset + sum(weight * loop index)``, a weight per loop."""

    weights: tuple[int, ...]
    offset: int = 0


@dataclass(frozen=True, eq=False)
class Number:
    """A scalar constant. Integers are signed, except that ``i1`` is 0 or 1."""

    element: str
    value: int | float


@dataclass(frozen=True, eq=False)
class Argument:
    """The element of a structured op's operand: inputs first, then outputs."""

    element: str
    position: int


@dataclass(frozen=True, eq=False)
class LoopIndex:
    """The index of one of a structured op's loops."""

    loop: int
    element: str = "index"


@dataclass(frozen=True, eq=False)
class Apply:
    """An ``arith`` or ``math`` op, by its full name.

    Attributes:
        predicate: That of a comparison. A product may have ``BALANCED``.
    """

    element: str
    name: str
    operands: tuple[Scalar, ...]
    predicate: str | None = None


BALANCED = "tuner.balanced"
"""Notes that the second factor of a sum's products is weights of about 1, hardly any near 0."""


@dataclass(frozen=True, eq=False)
class Extract:
    """The element of a tensor at computed indices: a gather."""

    element: str
    source: Tensor
    indices: tuple[Scalar, ...]


Scalar = Number | Symbol | Argument | LoopIndex | Apply | Extract


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor value. Each subclass is one way to make it."""

    shape: Shape
    element: str


@dataclass(frozen=True, eq=False)
class Empty(Tensor):
    """A tensor with a shape and no contents."""


@dataclass(frozen=True, eq=False)
class Splat(Tensor):
    """One value everywhere: a fill, or a constant of equal elements."""

    value: Scalar


@dataclass(frozen=True, eq=False)
class Constant(Tensor):
    """A constant inside the dispatch, in row-major order."""

    values: tuple[int | float, ...]


@dataclass(frozen=True, eq=False)
class Load(Tensor):
    """A window of a binding."""

    binding: int
    window: Window


@dataclass(frozen=True, eq=False)
class Slice(Tensor):
    """A window of another tensor."""

    source: Tensor
    window: Window


@dataclass(frozen=True, eq=False)
class Reshape(Tensor):
    """The same elements in the same row-major order, under another shape."""

    source: Tensor


@dataclass(frozen=True, eq=False)
class Pad(Tensor):
    """``source`` placed at ``low`` and surrounded by ``value``."""

    source: Tensor
    low: Shape
    value: Scalar


@dataclass(frozen=True, eq=False)
class Stage(Tensor):
    """Tensors, each in a window of it. A kernel keeps it in scratch memory, a band at a time."""

    parts: tuple[tuple[Tensor, Window], ...]


@dataclass(frozen=True)
class Tiling:
    """The layout of ``linalg.pack``. ``outer_order`` is always a whole permutation."""

    axes: tuple[int, ...]
    tiles: tuple[int, ...]
    outer_order: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Pack(Tensor):
    """``source`` cut into tiles, with ragged ones filled up by ``padding``."""

    source: Tensor
    tiling: Tiling
    padding: Scalar | None


@dataclass(frozen=True, eq=False)
class Unpack(Tensor):
    """The inverse of a pack, without its padding."""

    source: Tensor
    tiling: Tiling


@dataclass(frozen=True, eq=False)
class Access:
    """An operand and its indexing map. A scalar operand is a ``Splat`` of rank 0."""

    tensor: Tensor
    subscripts: tuple[Subscript, ...]


@dataclass(frozen=True, eq=False)
class Structured:
    """Any ``linalg`` structured op, or a gather, as a loop nest around a scalar body."""

    name: str
    extents: Shape
    reductions: tuple[int, ...]
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    yields: tuple[Scalar, ...]


class Edge(StrEnum):
    """What an attention does with scores that are not finite.

    By default a row with no key gives zeros, and a row with a NaN score gives NaN.
    """

    MASK_SELECTS = "tuner.mask_selects"
    """A mask of at most ``HIDING`` takes the place of its score, whatever that is."""
    EMPTY_IS_NAN = "tuner.empty_is_nan"
    NAN_IS_ZERO = "tuner.nan_is_zero"


HIDING = -1e30
"""A score that is added to a mask as low as this changes none of its digits."""


@dataclass(frozen=True, eq=False)
class Attention:
    """``softmax(scale * query . key + mask) . value``, normalized, over one iteration space.

    ``output`` is the indexing map of its only result. An ``i1`` or ``i8`` mask keeps the keys at
    which it is non-zero; a float mask is added to the scores.

    Attributes:
        edges: Where a model's own ops ask for more than the op says. See ``Edge``.
    """

    extents: Shape
    query: Access
    key: Access
    value: Access
    mask: Access | None
    scale: Scalar
    output: tuple[Subscript, ...]
    edges: frozenset[Edge] = frozenset()


@dataclass(frozen=True, eq=False)
class LinalgExt:
    """An op of ``iree_linalg_ext`` whose points depend on one another, such as a scan or a sort.

    Attributes:
        name: Without the dialect. A scalar operand is a ``Splat`` of rank 0.
        yields: What its region gives. An ``Argument`` there is one of that region's.
    """

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attributes: Mapping[str, Any]
    yields: tuple[Scalar, ...]

    @property
    def kind(self) -> str:
        """The name of its family, which all versions of the op share."""
        return self.name.partition("_v")[0]

    @property
    def data(self) -> Tensor:
        """The operand that it runs over."""
        return self.inputs[0] if self.inputs and self.inputs[0].shape else self.outputs[0]

    @property
    def extents(self) -> Shape:
        return self.data.shape

    @property
    def axis(self) -> int:
        """The axis of ``data`` along which it works."""
        return int(self.attributes.get("dimension", len(self.extents) - 1))


@dataclass(frozen=True, eq=False)
class Result(Tensor):
    """One result of an op."""

    op: Structured | Attention | LinalgExt
    position: int = 0


@dataclass(frozen=True, eq=False)
class TensorStore:
    """Writes a tensor to a window of a binding."""

    tensor: Tensor
    binding: int
    window: Window


Root = Structured | Attention | LinalgExt | Pack | Unpack | Pad


@dataclass(frozen=True, eq=False)
class Dispatch:
    """What one dispatch computes.

    Attributes:
        signature: A digest of the structure. It ignores names, locations and buffer offsets.
        scalars: The element type of each ``Symbol``.
        root: The op that IREE hangs its lowering config on, if there is one.
        unreadable: Why the graph could not be read, in which case ``stores`` is empty.
    """

    signature: str
    bindings: tuple[Binding, ...]
    scalars: tuple[str, ...]
    stores: tuple[TensorStore, ...]
    root: Root | None
    unreadable: str | None = None

    def tensors(self) -> list[Tensor]:
        """Lists every tensor that a store depends on, producers first."""
        seen: dict[Tensor | Scalar, None] = {}

        def visit(node: Tensor | Scalar) -> None:
            if node not in seen:
                for operand in operands_of(node):
                    visit(operand)
                seen[node] = None

        for store in self.stores:
            visit(store.tensor)
        return [node for node in seen if isinstance(node, Tensor)]

    def stages(self) -> list[Stage]:
        return [each for each in self.tensors() if isinstance(each, Stage)]

    def linalg_ext(self) -> list[LinalgExt]:
        """Lists its ops of that kind."""
        ops = dict.fromkeys(each.op for each in self.tensors() if isinstance(each, Result))
        return [op for op in ops if isinstance(op, LinalgExt)]


def loops_of(subscripts: Sequence[Subscript]) -> list[int]:
    """Lists the loops that an indexing map uses, from its outermost axis inward."""
    return [loop for each in subscripts for loop, weight in enumerate(each.weights) if weight]


def operands_of(node: Tensor | Scalar) -> Iterator[Tensor | Scalar]:
    """Yields the tensors and scalars that a node is computed from."""
    match node:
        case Apply():
            yield from node.operands
        case Extract():
            yield from (node.source, *node.indices)
        case Splat():
            yield node.value
        case Pad():
            yield from (node.source, node.value)
        case Stage():
            yield from (part for part, _ in node.parts)
        case Slice() | Reshape() | Pack() | Unpack():
            yield node.source
        case Result(op=Structured() as op):
            yield from (access.tensor for access in op.inputs + op.outputs)
            yield from op.yields
        case Result(op=Attention() as op):
            yield from (each.tensor for each in (op.query, op.key, op.value, op.mask) if each)
            yield op.scale
        case Result(op=LinalgExt() as op):
            yield from (*op.inputs, *op.outputs, *op.yields)
