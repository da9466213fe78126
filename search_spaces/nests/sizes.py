"""Sizes and strides of a nest in the run that is tuned for. They guide choices, never legality."""

import math

from search_spaces.elements import bits, byte_size
from search_spaces.knobs import ceil_div
from search_spaces.nests.expression import Expr, Op, Var, walk
from search_spaces.nests.index import Index
from search_spaces.nests.memory import Buffer, Memory
from search_spaces.nests.nest import Loop, symbol
from search_spaces.space import Problem
from search_spaces.target import KIB, Target

CACHE_LINE = 64
STACK_BYTES = 16 * KIB
"""The scratch space that a kernel may have on the stack, as IREE's runtime advises."""
_WORKER_MEMORY_PAGE = 4 * KIB
FAR = 1 << 20
"""Stands for a stride that is not known."""


def measure(problem: Problem, expr: Expr) -> int:
    """Evaluates an extent or a stride."""
    match expr:
        case Index():
            return sum(w * math.prod(measure(problem, f) for f in p) for p, w in expr.terms)
        case Op(name="arith.divui", operands=(total, part)):
            return measure(problem, total) // max(measure(problem, part), 1)
    return next((int(v) for n, v in enumerate(problem.scalars) if symbol(n) is expr), FAR)


def length(problem: Problem, loop: Loop) -> int:
    """Gives a loop's extent, and 1 for an empty loop."""
    return max(measure(problem, loop.extent), 1)


def stride_of(problem: Problem, access: Memory, var: Var) -> int:
    """Gives the distance that an access moves for a step of a variable."""
    stride = access.address.stride(var)
    return FAR if stride is None else abs(measure(problem, stride))


def stride_in(problem: Problem, expr: Expr, var: Var) -> int:
    """Gives the longest stride of the accesses in an expression."""
    accesses = [each for each in walk([expr]) if isinstance(each, Memory)]
    return max((stride_of(problem, each, var) for each in accesses), default=0)


def native_lanes(target: Target, element: str) -> int:
    """Counts the elements in a register."""
    return max(target.vector_bytes // byte_size(element), 1)


def is_stream(target: Target, buffer: Buffer) -> bool:
    """Tells whether a buffer may be too large to stay in the L2 cache between calls.

    A count of instructions sees no cache.
    """
    size = math.inf if buffer.size is None else buffer.size * byte_size(buffer.element)
    cached = buffer.binding is not None and bits(buffer.element) >= 8 and not target.is_counted
    return cached and size > target.l2_bytes // 4


def even_block(total: int, most: int, multiple: int = 1) -> int:
    """Gives the size of equal blocks of at most ``most``, whose number is a multiple."""
    return ceil_div(total, ceil_div(ceil_div(total, max(most, 1)), multiple) * multiple)


def uses_worker_memory(target: Target) -> bool:
    """Tells whether the user has promised workers more local memory than the stack has room."""
    return target.worker_memory_bytes > STACK_BYTES


def scratch_capacity(target: Target) -> int:
    """Gives the bytes that a kernel's scratch space has room for."""
    if target.worker_memory_bytes or not target.can_pool:
        pages = target.worker_memory_bytes // _WORKER_MEMORY_PAGE
        return max(pages * _WORKER_MEMORY_PAGE, STACK_BYTES)
    return target.l2_bytes


def scratch_limit(target: Target) -> int:
    """Gives the bytes that a kernel plans with, which leave room for alignment and for operands."""
    return min(target.l2_bytes, scratch_capacity(target)) * 7 // 8
