"""The iteration space of a dispatch's root, with a role for each loop that has knobs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from dispatch_ir.graph import (
    Attention,
    Dispatch,
    Load,
    Pack,
    Pad,
    Result,
    Root,
    Shape,
    Splat,
    Structured,
    Subscript,
    Tensor,
    Unpack,
    loops_of,
)

Node = tuple[Root | Tensor, int]
"""A loop of an op, or an axis of a tensor."""


class Pipeline(StrEnum):
    """IREE's CPU pipelines, by its names for them."""

    SCALAR = "Default"
    TILING = "DoubleTilingExpert"
    CONVOLUTION = "ConvTileAndDecomposeExpert"
    MMT4D = "Mmt4dTilingExpert"
    BUFFERS = "BufferOpsTileAndVectorize"
    DATA_TILING = "DataTiling"
    LINALG_EXT = "LinalgExtTileAndVectorize"


@dataclass(frozen=True)
class Domain:
    """The loops that a lowering config tiles. A loop without a role has vector tiles of 1.

    Attributes:
        pipelines: Those that can lower the root, the usual one first.
        element: The type of what the root makes.
        columns: The parallel loop along the lanes of a vector.
        rows: The parallel loop that is unrolled around it.
        depth: The reduction loop that is unrolled.
        whole: Loops that are never cut.
        multiples: For some loops, a number that their tiles must be multiples of.
    """

    pipelines: tuple[Pipeline, ...]
    extents: Shape
    element: str
    reductions: tuple[int, ...] = ()
    columns: int | None = None
    rows: int | None = None
    depth: int | None = None
    whole: tuple[int, ...] = ()
    multiples: Mapping[int, int] = field(default_factory=dict)

    @property
    def roles(self) -> dict[str, int]:
        """The loop of each role that is taken."""
        roles = {"columns": self.columns, "rows": self.rows, "depth": self.depth}
        return {role: loop for role, loop in roles.items() if loop is not None}

    @property
    def outer(self) -> list[int]:
        """The parallel loops that have no role."""
        taken = (*self.reductions, *self.whole, *self.roles.values())
        return [loop for loop in range(len(self.extents)) if loop not in taken]


def domain_of(dispatch: Dispatch) -> Domain | None:
    """Describes the root's loops, unless there are none that a config can tile."""
    domain = _bare_domain(dispatch)
    if domain is None or not domain.extents or dispatch.linalg_ext():
        return None
    return replace(domain, multiples=_multiples(dispatch, len(domain.extents)))


def _bare_domain(dispatch: Dispatch) -> Domain | None:
    match dispatch.root, [store.tensor for store in dispatch.stores]:
        case Attention() as root, _:
            return _attention(root)
        case Structured(name="linalg.mmt4d" | "linalg.batch_mmt4d") as root, _:
            return _mmt4d(root)
        case Structured() as root, _:
            return _structured(root)
        case Pack() as root, _:
            return _box(root.shape[: len(root.source.shape)], root.element, Pipeline.DATA_TILING)
        case Unpack() as root, _:
            return _box(root.shape, root.element, Pipeline.DATA_TILING)
        case (Pad() as box, _) | (None, [Splat() as box]):
            return _box(box.shape, box.element, Pipeline.TILING, Pipeline.SCALAR)
        case None, [Load() as box]:
            return _box(box.shape, box.element, Pipeline.BUFFERS)
    return None


def _box(shape: Shape, element: str, *pipelines: Pipeline) -> Domain:
    loops = _proper(range(len(shape)), shape)
    return Domain(pipelines, shape, element, columns=_last(loops), rows=_last(loops[:-1]))


def _attention(op: Attention) -> Domain:
    """IREE's result is wrong when the loop that joins query and key is cut."""
    query, key = (loops_in(*access.subscripts) for access in (op.query, op.key))
    output = loops_in(*op.output)
    reductions = tuple(loop for loop in range(len(op.extents)) if loop not in output)
    return Domain(
        (Pipeline.LINALG_EXT,),
        op.extents,
        "f32",
        reductions,
        columns=_last([loop for loop in output if loop not in query and loop not in key]),
        rows=_last([loop for loop in output if loop in query and loop not in key]),
        depth=_last([loop for loop in reductions if loop not in query]),
        whole=tuple(loop for loop in reductions if loop in query),
    )


def _mmt4d(op: Structured) -> Domain:
    """Only the first pipeline calls a microkernel."""
    inner = len(op.extents) - 3
    return Domain(
        (Pipeline.MMT4D, Pipeline.TILING),
        op.extents,
        op.outputs[0].tensor.element,
        op.reductions,
        columns=inner - 2,
        rows=inner - 3,
        whole=(inner, inner + 1, inner + 2),
    )


def _structured(op: Structured) -> Domain:
    element = op.outputs[0].tensor.element
    if op.name == "iree_linalg_ext.gather":
        return _box(op.extents, element, Pipeline.LINALG_EXT, Pipeline.SCALAR)
    parallel = _proper(loops_in(*op.outputs[0].subscripts), op.extents)
    parallel = [loop for loop in parallel if loop not in op.reductions]
    reductions = _proper(op.reductions, op.extents)
    windows = [loops_in(each) for access in op.inputs for each in access.subscripts]
    windows = [loops for loops in windows if len(loops) > 1 and set(loops) & set(op.reductions)]
    if windows:
        # A convolution is vectorized along its last window only.
        parallel = [loop for loop in parallel if not any(loop in each for each in windows[:-1])]
        channels = [loop for loop in reductions if not any(loop in each for each in windows)]
        reductions = channels or [loop for loop in reductions if loop in windows[-1]]
    # In a transpose, the rows are what an input has side by side.
    contiguous = [loop for access in op.inputs for loop in loops_in(*access.subscripts[-1:])]
    rows = [loop for loop in parallel[:-1] if loop in contiguous and not op.reductions]
    return Domain(
        (Pipeline.CONVOLUTION if windows else Pipeline.TILING, Pipeline.SCALAR),
        op.extents,
        element,
        op.reductions,
        columns=_last(parallel),
        rows=_last(rows or parallel[:-1]),
        depth=_last(reductions),
    )


def _multiples(dispatch: Dispatch, loops: int) -> dict[int, int]:
    """A pack or an unpack is fused only into loops that keep its inner tiles whole."""
    tied = root_loops(dispatch, loops)
    multiples: dict[int, int] = {}
    for tensor in dispatch.tensors():
        if isinstance(tensor, Pack | Unpack):
            plain = tensor.source if isinstance(tensor, Pack) else tensor
            for axis, tile in zip(tensor.tiling.axes, tensor.tiling.tiles, strict=True):
                if (loop := tied.get((plain, axis))) is not None:
                    multiples[loop] = math.lcm(multiples.get(loop, 1), tile)
    return multiples


def _proper(loops: Sequence[int], extents: Shape) -> list[int]:
    return [loop for loop in loops if extents[loop] != 1]


def _last(loops: Sequence[int]) -> int | None:
    return loops[-1] if loops else None


def sole_loop(subscript: Subscript) -> int | None:
    """Gives the loop whose index a subscript is, if it is nothing more than that."""
    loops = loops_in(subscript)
    plain = len(loops) == 1 and subscript.weights[loops[0]] == 1 and subscript.offset == 0
    return loops[0] if plain else None


def loops_in(*subscripts: Subscript) -> list[int]:
    """Lists the loops that subscripts depend on, each once."""
    return list(dict.fromkeys(loops_of(subscripts)))


def root_loops(dispatch: Dispatch, loops: int) -> dict[Node, int]:
    """Maps each loop and axis that is tiled along with a loop of the root to that loop."""
    root = dispatch.root
    if root is None:
        return {}
    tied: dict[Node, int] = {(root, loop): loop for loop in range(loops)}
    edges = [edge for tensor in dispatch.tensors() for edge in _edges(tensor)]
    edges += [(second, first) for first, second in edges]
    while reached := {new: tied[old] for old, new in edges if old in tied and new not in tied}:
        tied.update(reached)
    return tied


def _edges(tensor: Tensor) -> Iterator[tuple[Node, Node]]:
    """A loaded tensor ties nothing, since each of its users takes a tile of its own."""
    if isinstance(tensor, Result) and isinstance(op := tensor.op, Attention):
        yield from _ties(op, tensor, op.output)
    elif isinstance(tensor, Result) and isinstance(op := tensor.op, Structured):
        yield from _ties(op, tensor, op.outputs[tensor.position].subscripts)
        for access in op.inputs + op.outputs:
            if isinstance(access.tensor, Result | Pack | Unpack):
                yield from _ties(op, access.tensor, access.subscripts)


def _ties(
    op: Structured | Attention, tensor: Tensor, subscripts: Sequence[Subscript]
) -> Iterator[tuple[Node, Node]]:
    for axis, subscript in enumerate(subscripts):
        if (loop := sole_loop(subscript)) is not None:
            yield (op, loop), (tensor, axis)
