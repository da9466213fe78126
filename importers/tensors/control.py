"""Branches and loops on tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from importers.errors import ShapeError, UnsupportedError
from importers.tensors.emission import DYNAMIC, builder, create, element_type
from importers.tensors.movement import concatenate, insert, reshape, stack
from importers.tensors.nests import full
from importers.tensors.scalars import BOOL, DType, Scalar, Size, maximum, scalar, size, where
from importers.tensors.symbols import depth_of
from importers.tensors.values import Tensor, listed, volume

Sizes = list[Size | None]
"""``None`` stands for a size that is known only once a branch or a loop has run."""
Body = Callable[[Scalar, Sequence[Tensor]], tuple[Scalar, Sequence[Tensor], Sequence[Tensor]]]
"""From a step's number and its state: whether to go on, the next state, and what is stacked."""

_MOST_GROUPED, _SMALL_BODY = 10, 100


class RankError(UnsupportedError):
    """The sides of a branch give tensors of unlike ranks, which no one type holds."""

    def __init__(self, test: Scalar, *sides: Callable[[], Sequence[Tensor]]) -> None:
        super().__init__("whose result has a rank that depends on data")
        self.test, self.sides = test, sides


@dataclass(frozen=True)
class _Draft:
    """A block that is written before the op that will hold it, whose types follow from it."""

    holder: ir.Operation
    known: dict[Any, Any]

    @classmethod
    def start(cls, *arguments: ir.Type) -> "_Draft":
        holder = create("scf.execute_region", regions=1)
        holder.regions[0].blocks.append(*arguments)
        return cls(holder, {})

    @property
    def block(self) -> ir.Block:
        return self.holder.regions[0].blocks[0]

    def open(self) -> Any:
        return builder().inside(self.block, self.known)

    def move_to(self, region: ir.Region) -> None:
        self.block.append_to(region)
        self.holder.erase()


def branch(
    test: Scalar, then: Callable[[], Sequence[Tensor]], otherwise: Callable[[], Sequence[Tensor]]
) -> Sequence[Tensor]:
    """Writes only the side that is taken, if that is known.

    A side that cannot take the sizes at hand fails when it is taken, as it would elsewhere.
    """
    if test.number is not None:
        return then() if test.number else otherwise()
    b, condition = builder(), builder().value(test.expr)
    drafts, sides, faults = [], [], []
    for side in then, otherwise:
        drafts.append(_Draft.start())
        try:
            with drafts[-1].open():
                sides.append(side())
        except RankError:
            break
        except ShapeError as error:
            drafts.pop().holder.erase()
            drafts.append(_Draft.start())
            with drafts[-1].open():
                b.fail_unless(scalar(False), str(error))
            sides.append(())
            faults.append(error)
    if len(faults) == 2:
        raise faults[0]
    results = [side for side in sides if side]
    if len(sides) < 2 or len({tuple((x.rank, x.dtype) for x in side) for side in results}) > 1:
        for draft in drafts:
            draft.holder.erase()
        raise RankError(test, then, otherwise)
    shapes = [_common(*pair) for pair in zip(*results, strict=True)]
    kinds = [_type(shape, x.dtype) for shape, x in zip(shapes, results[0], strict=True)]
    for draft, given in zip(drafts, sides, strict=True):
        with draft.open():
            stand_ins = (
                full([n or 0 for n in map(_fixed, shape)], scalar(0, x.dtype))
                for shape, x in zip(shapes, results[0], strict=True)
            )
            create("scf.yield", [], _values(given or list(stand_ins), kinds))
    op = create("scf.if", kinds, condition, regions=2)
    for draft, region in zip(drafts, op.regions, strict=True):
        draft.move_to(region)
    return list(map(b.computed, op.results, shapes, (x.dtype for x in results[0])))


def loop(
    limit: Size | None, starts: Scalar, initial: Sequence[Tensor], body: Body
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Gives the last state, and the stacks of what each step gave.

    Args:
        limit: The most steps.
        starts: Whether there is a first step.
    """
    b, dtypes = builder(), [x.dtype for x in initial]
    draft, shapes, step, (proceeds, state, rows) = _settled(initial, body)
    count = None
    if limit is not None and proceeds.number:
        count = size(where(starts, maximum(limit, 0), 0))
    if rows and (count is None or any(None in _common(row) for row in rows)):
        draft.holder.erase()
        return _appending(limit, starts, initial, body, rows)
    if isinstance(count, int) and (group := _group_size(count, draft, body)) > 1:
        draft.holder.erase()
        last, stacks = loop(count // group, starts, initial, _Grouped(body, group))
        return last, [reshape(x, (count, *x.shape[2:])) for x in stacks]
    shapes += [[count, *row.shape] for row in rows]
    dtypes += [row.dtype for row in rows]
    kinds = list(map(_type, shapes, dtypes))
    with draft.open():
        stacks = []
        for row, shape, kind in zip(rows, shapes[len(state) :], kinds[len(state) :], strict=True):
            so_far = b.computed(
                draft.block.add_argument(kind, ir.Location.current), shape, row.dtype
            )
            one = reshape(row, (1, *row.shape))
            stacks.append(insert(so_far, one, [step, *[0] * row.rank], [1] * one.rank))
        kept = _values([*state, *stacks], kinds)
        if count is None:
            kept = [b.index(step + 1), *kept, b.value(proceeds.expr)]
            draft.block.add_argument(kept[-1].type, ir.Location.current)
        create("scf.yield", [], kept)
    empty = [full((count, *row.shape), scalar(0, row.dtype)) for row in rows if count is not None]
    first = _values([*initial, *empty], kinds)
    if count is None:
        op = _while(limit, starts, first)
    else:
        op = create("scf.for", kinds, list(map(b.index, (0, count, 1))), first, regions=1)
    draft.move_to(op.regions[len(op.regions) - 1])
    results = list(map(b.computed, list(op.results)[count is None :], shapes, dtypes))
    return results[: len(state)], results[len(state) :]


@dataclass(frozen=True)
class _Grouped:
    """Several steps as one, since IREE takes longer to start a step than to run a small one."""

    body: Body
    steps: int

    def __call__(
        self, number: Scalar, state: Sequence[Tensor]
    ) -> tuple[Scalar, Sequence[Tensor], Sequence[Tensor]]:
        every = []
        for step in range(self.steps):
            proceeds, state, rows = self.body(number * self.steps + step, state)
            every.append(rows)
        return proceeds, state, [stack(column, 0) for column in zip(*every, strict=True)]


def _group_size(count: int, draft: _Draft, body: Body) -> int:
    ops = len(draft.block.operations)
    most = 1 if isinstance(body, _Grouped) else min(_MOST_GROUPED, _SMALL_BODY // max(ops, 1))
    return max((size for size in range(2, most + 1) if count % size == 0), default=1)


def _appending(
    limit: Size | None,
    starts: Scalar,
    initial: Sequence[Tensor],
    body: Body,
    like: Sequence[Tensor],
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Runs a loop whose stacks have no known size, and so grow as a part of its state."""
    count, known = len(initial), [_common(row) for row in like]

    def step(number: Scalar, state: Sequence[Tensor]) -> tuple[Scalar, list[Tensor], list[Tensor]]:
        proceeds, new, rows = body(number, state[:count])
        flat = (reshape(row, [volume(row.shape)]) for row in rows)
        grown = [concatenate(pair, 0) for pair in zip(state[count:], flat, strict=False)]
        return proceeds, [*new, *grown, *(listed((number + 1, *row.shape)) for row in rows)], []

    empty = [full([0], scalar(0, row.dtype)) for row in like]
    last, _ = loop(
        limit, starts, [*initial, *empty, *(full([row.rank + 1], scalar(0)) for row in like)], step
    )
    stacks = []
    for flat, shape, sizes in zip(last[count:], last[count + len(like) :], known, strict=False):
        pairs = zip([None, *sizes], shape.items(), strict=True)
        stacks.append(
            reshape(flat, [maximum(size(found), 0) if n is None else n for n, found in pairs])
        )
    return last[:count], stacks


def _settled(
    initial: Sequence[Tensor], body: Body
) -> tuple[_Draft, list[Sizes], Scalar, tuple[Scalar, Sequence[Tensor], Sequence[Tensor]]]:
    """Writes a body again until the sizes that it takes for granted are those that it keeps."""
    b, dtypes = builder(), [x.dtype for x in initial]
    shapes: list[Sizes] = [list(x.shape) for x in initial]
    while True:
        draft = _Draft.start(ir.IndexType.get(), *map(_type, shapes, dtypes))
        counter, *arguments = draft.block.arguments
        with draft.open():
            step = b.given(counter)
            outcome = body(step, list(map(b.computed, arguments, shapes, dtypes)))
        if [x.rank for x in outcome[1]] != [x.rank for x in initial]:
            raise UnsupportedError("whose state changes its rank")
        kept: list[Sizes] = [
            [n if n == new else None for n, new in zip(shape, x.shape, strict=True)]
            for shape, x in zip(shapes, outcome[1], strict=True)
        ]
        if kept == shapes:
            return draft, shapes, step, outcome
        draft.holder.erase()
        shapes = kept


def _while(limit: Size | None, starts: Scalar, first: Sequence[ir.Value]) -> ir.Operation:
    """The flag is a result too, since IREE crashes on a loop with fewer results than operands."""
    b = builder()
    bound = None if limit is None else size(limit)
    b.dynamic([] if bound is None else [bound])
    operands = [b.index(0), *first, b.value(starts.expr)]
    kinds = [each.type for each in operands]
    op = create("scf.while", kinds, operands, regions=2)
    with b.inside(block := op.regions[0].blocks.append(*kinds)):
        step, *_, proceeds = block.arguments
        test = b.given(proceeds, BOOL) & (True if bound is None else b.given(step) < bound)
        create("scf.condition", [], b.value(test.expr), list(block.arguments))
    return op


def _common(*tensors: Tensor) -> Sizes:
    """Gives the sizes that some tensors of nested blocks share, as far as they are known here."""
    depth = builder().depth
    return [
        n if set(others) <= {n} and depth_of(scalar(n).expr) <= depth else None
        for n, *others in zip(*(x.shape for x in tensors), strict=True)
    ]


def _fixed(size: Size | None) -> int | None:
    return size if isinstance(size, int) else None


def _type(shape: Sizes, dtype: DType) -> ir.Type:
    sizes = [DYNAMIC if n is None else n for n in map(_fixed, shape)]
    return ir.RankedTensorType.get(sizes, element_type(dtype))


def _values(tensors: Sequence[Tensor], kinds: Sequence[ir.Type]) -> list[ir.Value]:
    b = builder()
    return [b.cast(b.tensor(x), kind) for x, kind in zip(tensors, kinds, strict=True)]
