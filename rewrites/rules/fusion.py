"""Inlines nodes into their users, wherever that stores less and repeats little or nothing.

Users come first, so a chain of elementwise ops gathers into its last, which then takes in the sum
that it follows. Sums over a row join the ops that spread them over that row again.
"""

from collections import defaultdict
from collections.abc import Iterator

from dispatch_ir.elements import byte_size
from dispatch_ir.loop_nest.algebra import factors
from dispatch_ir.loop_nest.expression import Expr, Op, Var, transformed, walk
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Attend, Reduction
from dispatch_ir.rules import Rule
from rewrites.ir.arithmetic import simplified
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import Compute, Element, Node, Weights, compute, elements_in, variables
from rewrites.ir.products import innermost
from rewrites.ir.sizes import extent_of, typical, volume

_MOST_OPS = 120
_FEW_OPS = 4
_COSTLY = ("math.", "arith.div")


def _groups(graph: Graph) -> Iterator[tuple[Node, Node]]:
    groups = {node: node for node in graph.computes}
    users: dict[Node, set[Node | None]] = defaultdict(
        set, {n: set(u) for n, u in graph.users.items()}
    )
    for node in reversed(graph.computes):
        takers = [user for user in users[node] if isinstance(user, Compute)]
        is_shared = len(users[node]) > 1
        if len(takers) < len(users[node]) or (is_shared and not _is_worth_repeating(node)):
            continue
        if all(_fits(node, groups[user]) for user in takers):
            for user in takers:
                body = transformed(groups[user].body, lambda expr: _inlined(expr, node))  # noqa: B023
                groups[user] = Compute(user.shape, user.element, body)
            for operand in groups.pop(node).operands:
                users[operand] = users[operand] - {node} | {*takers}
    for node, group in groups.items():
        if group is not node:
            yield node, compute(node.shape, simplified(group.body))


def _inlined(expr: Expr, node: Compute) -> Expr:
    return node.inlined(expr.point) if isinstance(expr, Element) and expr.node is node else expr


def _ops(node: Compute) -> list[Op]:
    return [expr for expr in walk([node.body]) if isinstance(expr, Op)]


def _is_cheap(node: Compute) -> bool:
    ops = _ops(node)
    return len(ops) <= _FEW_OPS and not any(op.name.startswith(_COSTLY) for op in ops)


def _large_operands(node: Compute) -> list[Node]:
    return [
        each for each in node.operands if each.size >= node.size and not isinstance(each, Weights)
    ]


def _is_worth_repeating(node: Compute) -> bool:
    """A scalar is, and so is a widening of data that is then read in its narrow form."""
    read = sum(byte_size(each.element) for each in _large_operands(node))
    widens = _is_cheap(node) and 0 < read < byte_size(node.element)
    return not node.reductions and (node.size == 1 or widens)


def _fits(node: Compute, user: Compute) -> bool:
    reads = [read for read in user.elements if read.node is node]
    if len(_ops(node)) + len(_ops(user)) > _MOST_OPS:
        return False
    if not all(read.is_affine for read in reads):  # Of a table, only the rows that are gathered.
        is_plain = not (node.reductions or user.reductions or reads[1:])
        return is_plain and _is_cheap(node) and user.size < node.size
    if any(isinstance(each, Attend) for each in user.reductions):
        return False
    inside = {read for each in user.reductions for read in elements_in(each.parts[:1])}
    if node.reductions:
        return _is_row_sum(node, reads, user) or (
            not user.reductions and _is_epilogue(node, reads, user)
        )
    if node.size == 1 or (len(reads) == 1 and _follows_rows(reads[0], user)):
        return True
    if any(_is_reused(read, user) for read in reads if read in inside):
        return False
    if len(reads) > 1:  # As the differences of a layer norm, or the exponentials of a softmax.
        large = _large_operands(node)
        is_light = _is_cheap(node) or (len(_ops(node)) == 1 and bool(user.reductions))
        return len(reads) == 2 and is_light and len(large) == 1 and not _has_sum(large[0])
    is_once = reads[0] in inside or _volume(reads[0].free) >= user.size
    return is_once or (_is_cheap(node) and not any(map(_has_sum, _large_operands(node))))


def _has_sum(node: Node) -> bool:
    return isinstance(node, Compute) and bool(node.reductions)


def _volume(loops: frozenset[Var]) -> int:
    return typical(volume(loops))


def _is_reused(read: Element, user: Compute) -> bool:
    """Tells whether a sum reads one element several times."""
    loops = frozenset(
        loop.var for each in user.reductions if read in elements_in([each]) for loop in each.loops
    )
    own = frozenset().union(*(each.free for each in user.reductions if read in elements_in([each])))
    return _volume(own) * _volume(loops & read.free or loops) > read.node.size


def _follows_rows(read: Element, user: Compute) -> bool:
    """Tells whether an element is read once for each row, and so is computed outside of it."""
    loops = [var for var in variables(user.shape) if extent_of(var) != 1]
    return 0 < len(read.free) == len(loops) - 1 and read.free == set(loops[:-1])


def _is_row_sum(node: Compute, reads: list[Element], user: Compute) -> bool:
    last, [first, *others] = innermost(user), node.reductions
    if others or not last or len(reads) > 1 or not _follows_rows(reads[0], user):
        return False
    is_plain = isinstance(first, Reduction) and [x.extent for x in first.loops] == [
        index(extent_of(last))
    ]
    is_beside_product = any(_is_product(each) for each in user.reductions)
    return is_plain and not _is_product(first) and not is_beside_product


def _is_product(reduction: Reduction | Attend) -> bool:
    pair = factors(reduction) if isinstance(reduction, Reduction) else None
    return isinstance(reduction, Attend) or bool(pair and pair[0].free != pair[1].free)


def _is_epilogue(node: Compute, reads: list[Element], user: Compute) -> bool:
    """Asks that each element is read once, and that the same axis stays in the lanes."""
    last = innermost(user)
    is_once = len(reads) == 1 and node.size == user.size == _volume(reads[0].free)
    return is_once and (last is None or reads[0].stride(last) == 1)


RULE = Rule("fuse", _groups)
AFTER_PRECISION = Rule("fuse_rounding", _groups)
