"""Checks a rewrite on the subgraph that it replaces, with random data at that subgraph's edge."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from dispatch_ir.elements import bits, is_float
from dispatch_ir.loop_nest.expression import Op
from dispatch_ir.sample import Array
from rewrites.ir.evaluation import DTYPES, Evaluator
from rewrites.ir.graph import Graph, upstream
from rewrites.ir.nodes import Compute, Node, Placed, Source
from rewrites.ir.sizes import typical
from rewrites.ir.whole_ops import Spectrum

_MOST_POINTS, _FEWEST_POINTS = 256, 3
_WORK = 40_000
"""The products that one check may pull, which decides how many elements it compares."""
_TOLERANCES = {"bf16": 1e-1, "f16": 3e-2, "f32": 3e-4, "f64": 1e-9}
_TABLE_SIZE = 65_521


def difference(old: Node, new: Node, graph: Graph) -> str | None:
    """Compares the two corners and some random elements. Integers must be equal."""
    if (old.shape, old.element) != (new.shape, new.element):
        return f"it gives {new.type} for {old.type}"
    added = upstream([new], lambda node: node not in graph.users or isinstance(node, Placed))
    shared = {node for node in added if node in graph.users and not isinstance(node, Placed)}
    shared -= {node for node in shared if _follows_from(node, shared)}
    replaced = upstream([old], lambda node: node not in shared)
    edge = _edge(replaced, shared)
    random = np.random.default_rng(0)
    tables = {node: _table(node, random) for node in (*replaced, *added) if node in edge}
    evaluator = Evaluator(
        lambda node, at: tables[node][at % _TABLE_SIZE] if node in tables else None
    )
    depth = math.prod(sorted(_depth(node) for node in replaced if node not in edge)[-2:])
    count = min(_MOST_POINTS, max(_FEWEST_POINTS, _WORK // depth // len(added)))
    positions = np.array([0, old.size - 1, *random.integers(0, old.size, count)])
    wanted, got = (evaluator.elements(node, positions) for node in (old, new))
    if not (wrong := np.flatnonzero(~_agree(wanted, got, old.element))).size:
        return None
    return f"element {positions[wrong[0]]} of {old.type} is {got[wrong[0]]}, not {wanted[wrong[0]]}"


def _follows_from(node: Node, others: set[Node]) -> bool:
    """One side may read a node where the other looks through it, so it gets no data of its own."""
    is_plain = isinstance(node, Compute) and not node.reductions
    return is_plain and bool(node.operands) and others.issuperset(node.operands)


def _edge(replaced: Sequence[Node], shared: set[Node]) -> set[Node]:
    """Gives the nodes that both sides read, and those with data that the new side does without."""
    inside, varying = set(shared), set()
    for node in replaced:
        if any(operand in inside for operand in node.operands):
            inside.add(node)
        elif isinstance(node, Source) or any(operand in varying for operand in node.operands):
            varying.add(node)
    return (shared | varying) - set(replaced[-1:])


def _depth(node: Node) -> int:
    if isinstance(node, Spectrum):
        return node.typical_shape[-1]
    reductions = node.reductions if isinstance(node, Compute) else ()
    return 1 + sum(math.prod(max(typical(x.extent), 1) for x in each.loops) for each in reductions)


def _table(node: Node, random: np.random.Generator) -> Array:
    """Gives the values of one node, as a stretch of a pool that all nodes of its type share.

    One that only widens integers holds bytes.
    """
    body = node.body if isinstance(node, Compute) else None
    is_whole = isinstance(body, Op) and body.name in ("arith.sitofp", "arith.extsi", "arith.trunci")
    pool = _pool("i8").astype(DTYPES[node.element]) if is_whole else _pool(node.element)
    return pool[random.integers(_TABLE_SIZE) :]


@cache
def _pool(element: str) -> Array:
    random, size = np.random.default_rng(1), 2 * _TABLE_SIZE
    reach = 1 << min(max(bits(element) - 1, 0), 12)
    values = (
        random.standard_normal(size) if is_float(element) else random.integers(-reach, reach, size)
    )
    return np.asarray(values, DTYPES[element])


def _agree(wanted: Array, got: Array, element: str) -> Array:
    if not is_float(element):
        return np.asarray(wanted == got)
    wanted, got = wanted.astype(np.float64), got.astype(np.float64)
    finite = np.abs(wanted[np.isfinite(wanted)])
    usual, tolerance = np.percentile(finite, 90) if finite.size else 0.0, _TOLERANCES[element]
    return np.isclose(got, wanted, tolerance, tolerance * usual, equal_nan=True)
