"""Joins a node and some of its producers in one dispatch, which runs them band by band.

A producer can join if nothing else reads it, and if each band of the result reads only that band of
it. By channels, that joins a convolution and the depthwise one after it, with no pad stored. By
rows, it joins those two the other way round, the steps of Winograd, or the products of an MLP.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial

from dispatch_ir.elements import byte_size
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Attend
from dispatch_ir.rules import Alternatives, Rule, require
from rewrites.choosing import site_of
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import Compute, Node, Packed, Placed, Reshaped, Stage, Weights, variables
from rewrites.ir.products import innermost, product_of
from rewrites.ir.sizes import static
from rewrites.options import Options

_LEAST_BYTES = 32 << 10
"""A smaller producer stays in the cache anyway."""
_MOST_STAGES = 3
_SCRATCH_SHARE = 5 / 8
_HUGE, _REREAD = 8, 2
"""Producers of so many L2 caches join even if each band reads so many times its size again."""


@dataclass
class _Group:
    """A root, and the producers that have joined it.

    Attributes:
        axes: For each of their loop nests, the axis that is cut into bands.
    """

    root: Node
    axes: dict[Compute, int]
    stages: list[Node] = field(default_factory=list)

    def most_bands(self, lanes: int = 1) -> int:
        """A band has whole panels of the weights, and whole vectors."""
        counts = []
        for node, axis in self.axes.items():
            var, panel = variables(node.shape)[axis], 1
            if var is innermost(node):
                product = product_of(node)
                is_reused = product and product.is_contraction and lanes > 1
                is_packed = any(isinstance(each, Packed) for each in node.operands)
                panel = node.typical_shape[axis] if is_reused and not is_packed else lanes
            for read in node.elements:
                tiles = read.node.tiles if isinstance(read.node, Packed) else ()
                panel = math.lcm(panel, *(n for at, n in tiles if var in read.point[at].free))
            whole, rest = divmod(node.typical_shape[axis], panel)
            counts.append(1 if rest else whole)
        return math.gcd(*counts)

    @property
    def shared_bytes(self) -> int:
        """Counts what every band reads again."""
        reads = ((x, variables(n.shape)[axis]) for n, axis in self.axes.items() for x in n.elements)
        shared = {x.node for x, var in reads if var not in x.free and _is_streamed(x.node)}
        return sum(map(_bytes, shared))


def _is_streamed(node: Node) -> bool:
    """The plain weights of Winograd's direct sum are hardly ever read."""
    return not isinstance(node, Weights) or len(node.shape) < 4 or isinstance(node, Packed)


def _bytes(node: Node) -> int:
    return node.size * byte_size(node.element)


def _proper_axes(node: Node) -> list[int]:
    return [axis for axis, size in enumerate(node.shape) if size != 1]


def _groups(graph: Graph, position: int) -> Iterator[tuple[Node, _Group]]:
    """Cuts each root along one of its axes, from the last node back."""
    taken = {x for n in graph.parts if isinstance(n, Stage) for x in (n.source, *_parts(n.source))}
    for root in reversed(graph.parts):
        proper = _proper_axes(root)
        if root in taken or not proper[1:] or not _is_one_dispatch(root, graph):
            continue
        if nests := _nests(root, proper[position], graph):
            group = _Group(root, nests)
            while len(group.stages) < _MOST_STAGES and (grown := _grown(group, graph)):
                group = grown
            if group.stages:
                taken.update(group.axes, (x for n in group.stages for x in (n, _stored(n))))
                yield root, group


def _parts(node: Node) -> list[Node]:
    return [part.node for part in node.parts] if isinstance(node, Placed) else []


def _stored(node: Node) -> Node:
    return node.source if isinstance(node, Reshaped) else node


def _is_one_dispatch(root: Node, graph: Graph) -> bool:
    """Parts that need no sum are stored together with their likes, so only all can be a root."""
    if isinstance(root, Placed):
        kinds = {(part.node.shape, part.strides) for part in root.parts}
        bodies = {x.body for x in _parts(root) if isinstance(x, Compute) and not x.reductions}
        return len(kinds) == 1 and len(bodies) == len(root.parts) > 1
    has_likes = any(user and _parts(user)[1:] for user in graph.users[root])
    return isinstance(root, Compute) and (bool(root.reductions) or not has_likes)


def _nests(node: Node, axis: int, graph: Graph) -> dict[Compute, int] | None:
    """Gives the loop nests that compute a node, if each has a part in every band."""
    if not node.is_static:
        return None
    if isinstance(node, Compute):
        is_plain = not any(isinstance(each, Attend) for each in node.reductions)
        is_plain &= all(each.is_static and not isinstance(each, Stage) for each in node.operands)
        return {node: axis} if is_plain and node.element != "i1" else None
    if type(node) is Reshaped and graph.users[node.source] == [node]:
        first = _proper_axes(node.source)[0]
        is_kept = axis == _proper_axes(node)[0] and node.shape[axis] == node.source.shape[first]
        return _nests(node.source, first, graph) if is_kept else None
    if not isinstance(node, Placed):
        return None
    has_copy = any(isinstance(each, Compute) and each.is_view for each in _parts(node))
    if node.background and (has_copy or not node.has_margins):
        return None
    nests: dict[Compute, int] = {}
    for part in node.parts:
        step, is_own = part.strides[axis], graph.users[part.node] == [node]
        own = _nests(part.node, axis, graph) if isinstance(part.node, Compute) and is_own else None
        if not own or part.node in nests or part.node.shape[axis] * step != node.shape[axis]:
            return None
        nests |= own
    return nests


def _grown(group: _Group, graph: Graph) -> _Group | None:
    """Takes in one more producer, the largest first."""
    operands = dict.fromkeys(x for node in group.axes for x in node.operands)
    for node in sorted(operands, key=_bytes, reverse=True):
        is_own = all(user in group.axes for user in graph.users[node])
        if is_own and node not in group.stages and _bytes(node) >= _LEAST_BYTES:
            axis = _cut_axis(node, group)
            if axis is not None and (nests := _nests(node, axis, graph)):
                grown = _Group(group.root, group.axes | nests, [*group.stages, node])
                if grown.most_bands() > 1:
                    return grown
    return None


def _cut_axis(producer: Node, group: _Group) -> int | None:
    """Finds the axis along which each band reads its own band of a producer."""
    found = set()
    for node, axis in group.axes.items():
        var, count = variables(node.shape)[axis], node.typical_shape[axis]
        for read in (each for each in node.elements if each.node is producer):
            moving = [at for at, place in enumerate(read.point) if var in place.free]
            if not read.is_affine or len(moving) != 1:
                return None
            step, rest = divmod(static(producer.shape)[moving[0]], count)
            low, high = (read.point[moving[0]] - index(var) * step).span
            if rest or low < 0 or high >= step:
                return None
            found.add(moving[0])
    return found.pop() if len(found) == 1 else None


def _joined_or_apart(group: _Group, options: Options) -> Alternatives:
    target, size = options.target, sum(map(_bytes, group.stages))
    require(target.can_pool and not target.worker_memory_bytes, "it has too little scratch memory")
    require(not options.is_branch, "IREE cannot lower stages, and a branch may be left to it")
    require(not target.is_counted, "a count of instructions sees no cache")
    require((bands := group.most_bands(options.lanes)) > 1, "it has only one band of whole panels")
    is_huge = size >= _HUGE * target.l2_bytes
    room = target.wide_scratch_bytes if is_huge else target.l2_bytes
    require(size / bands <= _SCRATCH_SHARE * room, "no band fits the cache")
    is_fine = size / bands <= target.l2_bytes // 4
    is_cheap = group.shared_bytes <= min(size // 4, target.l2_bytes // 4)
    has_pad = any(isinstance(node, Placed) and node.background for node in group.stages)
    pays = is_fine and is_cheap and (has_pad or size > target.l2_bytes // 2)
    pays |= is_huge and group.shared_bytes <= min(_REREAD * size / bands, room)
    both = {"joined": partial(_joined, group), "apart": None}
    site = " after ".join(site_of(_stored(node)) for node in (group.root, *group.stages))
    return Alternatives(both if pays else dict(reversed(both.items())), site)


def _joined(group: _Group) -> Node:
    @cache
    def new(node: Node) -> Node:
        if node in group.stages:
            return Stage(node.shape, node.element, rebuilt(_stored(node)))
        return rebuilt(node) if node in group.axes else node

    def rebuilt(node: Node) -> Node:
        """Gives another object in any case, since the old one is replaced."""
        return replace(node.rebuilt(new))

    return rebuilt(group.root)


BY_CHANNELS = Rule("stage_channels", partial(_groups, position=-1), _joined_or_apart, pays=True)
BY_ROWS = Rule("stage_rows", partial(_groups, position=0), _joined_or_apart, pays=True)
