"""Summarizes a dispatch: its main op, what is fused with that, and the work that it does."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dispatch_ir.elements import bits, ceil_div
from dispatch_ir.families.roles import Roles, body_of, largest, layout_of, roles_of, volume
from dispatch_ir.families.summary import LINALG_EXT, PAIRS, SIZE_NAMES, Family, Summary, fold
from dispatch_ir.graph import (
    BALANCED,
    Apply,
    Argument,
    Attention,
    Binding,
    Dispatch,
    Extract,
    LinalgExt,
    Load,
    Pack,
    Pad,
    Result,
    Root,
    Shape,
    Structured,
    Symbol,
    Tensor,
    TensorStore,
    Unpack,
    Window,
    loops_of,
)
from dispatch_ir.problem import Problem

_PRECEDENCE = (
    *LINALG_EXT,
    Family.ATTENTION,
    Family.CONV,
    Family.DEPTHWISE,
    Family.BATCH_MATMUL,
    Family.MATMUL,
    Family.POOLING,
    Family.REDUCTION,
    Family.GATHER,
    Family.PACK,
    Family.UNPACK,
    Family.TRANSPOSE,
    Family.ELEMENTWISE,
    Family.COPY,
)

_CASTS = ("arith.ext", "arith.trunc", "arith.index_cast", "arith.bitcast")


def summarize(problem: Problem) -> Summary:
    """Describes a dispatch at the sizes that it is tuned for."""
    ops = _ops(problem.dispatch.tensors())
    rare = {each for op in ops if isinstance(op, Structured) for each in _fallbacks(op)}
    ops = [op for op in ops if op not in rare]
    parts = {op: _describe(op, problem) for op in ops}
    main = min(
        reversed(ops),
        key=lambda op: (_PRECEDENCE.index(parts[op].family), -math.prod(parts[op].sizes)),
        default=None,
    )
    summary = parts[main] if main else _without_ops(problem)
    if summary.family is Family.REDUCTION and _spreads_a_reduction(ops, problem):
        family = Family.SOFTMAX if any(map(_takes_exponentials, ops)) else Family.NORMALIZATION
        summary = replace(summary, family=family)
    if summary.family in (Family.MATMUL, Family.BATCH_MATMUL):
        summary = _without_padding(summary, ops, problem)
    notes = [PAIRS for op in ops if isinstance(op, Structured) and _is_balanced(op)]
    return replace(
        summary,
        fused=(*(_word(op, parts[op]) for op in ops if op is not main), *notes),
        shapes=tuple(
            "x".join([*(str(problem.size(size)) for size in each.shape), each.element])
            for each in problem.dispatch.bindings
        ),
        operations=sum(operations(op, problem) for op in ops if not isinstance(op, Tensor)),
        bytes_moved=bytes_moved(problem),
    )


def _ops(tensors: Sequence[Tensor]) -> list[Root]:
    found = (each.op if isinstance(each, Result) else each for each in tensors)
    return list(dict.fromkeys(each for each in found if isinstance(each, Root)))


def _fallbacks(op: Structured) -> Iterator[object]:
    """Yields the sums that count only where a test holds that floats are unusual."""
    for node in body_of(op.yields):
        match node:
            case Apply(
                operands=(Apply(name="arith.cmpf", predicate="ugt"), Argument() as taken, _)
            ):
                tensor = (*op.inputs, *op.outputs)[taken.position].tensor
                yield from [tensor.op] if isinstance(tensor, Result) and _is_reduced(tensor) else ()


def _is_balanced(op: Structured) -> bool:
    return any(isinstance(x, Apply) and x.predicate == BALANCED for x in body_of(op.yields))


def _word(op: Root, part: Summary) -> str:
    return "pad" if isinstance(op, Pad) else part.family.value


def _describe(op: Root, problem: Problem) -> Summary:
    if isinstance(op, Pad):
        return _matrix(Family.COPY, op.shape, [op.element] * 2, problem)
    if isinstance(op, Pack | Unpack):
        family, plain = (Family.PACK, op.source) if isinstance(op, Pack) else (Family.UNPACK, op)
        layout = f"tiles {'x'.join(map(str, op.tiling.tiles))}"
        return replace(_matrix(family, plain.shape, [op.element] * 2, problem), layout=layout)
    if isinstance(op, LinalgExt):
        return _along_axis(op, problem)
    if isinstance(op, Attention) or op.reductions:
        return _reducing(op, roles_of(op, problem), problem)
    return _parallel(op, problem)


def _along_axis(op: LinalgExt, problem: Problem) -> Summary:
    """Has M rows of N elements, which may give K."""
    family, before, after = Family(op.kind), op.extents[: op.axis], op.extents[op.axis + 1 :]
    lengths = (each.shape[op.axis : op.axis + 1] for each in (op.data, op.outputs[0]))
    axes = dict(zip(SIZE_NAMES[family], (before + after, *lengths), strict=False))
    return Summary(
        family,
        tuple(volume(shape, problem) for shape in axes.values()),
        (op.data.element, op.outputs[0].element),
        tuple(name for name, shape in axes.items() if _is_dynamic(shape)),
        "strided" if volume(after, problem) > 1 else "",
    )


def _without_ops(problem: Problem) -> Summary:
    dispatch = problem.dispatch
    if dispatch.stores:
        tensor = dispatch.stores[0].tensor
        return _matrix(Family.COPY, tensor.shape, [tensor.element] * 2, problem)
    shape = dispatch.bindings[-1].shape if dispatch.bindings else ()
    return _matrix(Family.OTHER, shape, [each.element for each in dispatch.bindings], problem)


def _matrix(family: Family, shape: Shape, elements: Sequence[str], problem: Problem) -> Summary:
    axes = zip(SIZE_NAMES[family], (shape[:-1], shape[-1:]), strict=True)
    dynamic = tuple(name for name, sizes in axes if _is_dynamic(sizes))
    return Summary(family, fold([problem.size(size) for size in shape]), tuple(elements), dynamic)


def _is_dynamic(shape: Shape) -> bool:
    return any(isinstance(size, Symbol) for size in shape)


def _parallel(op: Structured, problem: Problem) -> Summary:
    body = body_of(op.yields)
    output = op.outputs[0]
    order = loops_of(output.subscripts)
    tables = [node.source for node in body if isinstance(node, Extract)]
    sources = tables or [each.tensor for each in largest(op.inputs, problem)]
    if tables:
        family = Family.GATHER
    elif any(_is_permuted(loops_of(each.subscripts), order) for each in op.inputs):
        family = Family.TRANSPOSE
    else:
        computes = any(isinstance(node, Apply) for node in body)
        family = Family.ELEMENTWISE if computes else Family.COPY
    source = max(sources, key=lambda each: volume(each.shape, problem), default=output.tensor)
    return _matrix(family, output.tensor.shape, [source.element, output.tensor.element], problem)


def _is_permuted(loops: list[int], order: list[int]) -> bool:
    return loops != order and sorted(loops) == sorted(order)


def _reducing(op: Structured | Attention, roles: Roles, problem: Problem) -> Summary:
    extents = {
        name: tuple(op.extents[loop] for loop, role in roles.loops.items() if role == name)
        for name in SIZE_NAMES[roles.family]
    }
    if isinstance(op, Attention):
        output, result = op.output, op.value.tensor.element
    else:
        output, result = op.outputs[0].subscripts, op.outputs[0].tensor.element
    return Summary(
        roles.family,
        tuple(volume(shape, problem) for shape in extents.values()),
        (*(_narrowest(each.tensor, problem) for each in roles.inputs), result),
        tuple(name for name, shape in extents.items() if _is_dynamic(shape)),
        layout_of(roles, output),
    )


def _upstream(tensor: Tensor) -> list[Tensor]:
    """Lists a tensor and all that it is computed from."""
    window = Window((), (), ())
    return Dispatch("", (), (), (TensorStore(tensor, 0, window),), None).tensors()


def _narrowest(tensor: Tensor, problem: Problem) -> str:
    """Gives an operand's type, or the type that it has in memory if a fused op widens it."""
    loads = [each for each in _upstream(tensor) if isinstance(each, Load)]
    source = max(loads, key=lambda each: volume(each.shape, problem), default=tensor)
    return min(tensor.element, source.element, key=bits)


def _without_padding(matmul: Summary, ops: Sequence[Root], problem: Problem) -> Summary:
    """Packing rounds M and N up to whole tiles. A fused unpack still has the true sizes."""
    *outer, depth = matmul.sizes
    for op in ops:
        is_of_result = isinstance(op, Unpack) and any(_is_reduced(t) for t in _upstream(op))
        if is_of_result and isinstance(op, Unpack) and len(op.shape) == len(outer):
            return replace(matmul, sizes=(*map(problem.size, op.shape), depth))
    return matmul


def _is_reduced(tensor: Tensor) -> bool:
    return (
        isinstance(tensor, Result)
        and isinstance(tensor.op, Structured)
        and bool(tensor.op.reductions)
    )


def _takes_exponentials(op: Root) -> bool:
    """Looks for them in a sum: a normalization may have them in an activation that follows it."""
    body = body_of(op.yields) if isinstance(op, Structured) and op.reductions else ()
    return any(isinstance(node, Apply) and node.name.startswith("math.exp") for node in body)


def _spreads_a_reduction(ops: Sequence[Root], problem: Problem) -> bool:
    """Tells whether a reduction's result is broadcast back over the space that it came from."""
    return any(
        isinstance(producer, Structured)
        and bool(producer.reductions)
        and volume(op.extents, problem) >= volume(producer.extents, problem)
        for op in ops
        if isinstance(op, Structured)
        for access in op.inputs
        for producer in _ops(_upstream(access.tensor))
    )


def operations(op: Structured | Attention | LinalgExt, problem: Problem) -> int:
    """Counts an op's arithmetic, without changes of width. Attention is its two matmuls."""
    if isinstance(op, Attention):
        roles = roles_of(op, problem).loops
        return sum(
            2 * volume(tuple(op.extents[loop] for loop in roles if roles[loop] != idle), problem)
            for idle in ("N", "K1")
        )
    if isinstance(op, Structured) and _is_balanced(op):  # Each input is scaled once.
        return 2 * volume(op.extents, problem)
    steps = (node.name for node in body_of(op.yields) if isinstance(node, Apply))
    each = sum(2 if name == "math.fma" else 1 for name in steps if not name.startswith(_CASTS))
    return each * volume(op.extents, problem)


def bytes_moved(problem: Problem) -> int:
    """Counts each element that is loaded or stored once. A gather reads only what it picks."""
    tensors = problem.dispatch.tensors()
    picked = _picked(tensors, problem)
    loads = {(each.binding, each.window): each for each in tensors if isinstance(each, Load)}
    total = 0
    for tensor in (*loads.values(), *(store.tensor for store in problem.dispatch.stores)):
        whole = volume(tensor.shape, problem)
        total += ceil_div(min(whole, picked.get(tensor, whole)) * bits(tensor.element), 8)
    return total


def _picked(tensors: list[Tensor], problem: Problem) -> dict[Tensor, int]:
    """Counts the elements that gathers take from each table."""
    return {
        node.source: volume(tensor.op.extents, problem)
        for tensor in tensors
        if isinstance(tensor, Result) and isinstance(tensor.op, Structured)
        for node in body_of(tensor.op.yields)
        if isinstance(node, Extract)
    }


def describe_unsized(dispatch: Dispatch) -> str:
    """Gives the root op and the types of the buffers, such as ``linalg.matmul ?x8xf32, ...``."""
    root = dispatch.root
    op = getattr(root, "name", type(root).__name__.lower()) if root else ""
    reads = ", ".join(_format(each) for each in dispatch.bindings if each.access == "readonly")
    writes = ", ".join(_format(each) for each in dispatch.bindings if each.access != "readonly")
    return f"{op} {reads} -> {writes}".strip() if writes else op


def _format(binding: Binding) -> str:
    sizes = ("?" if isinstance(size, Symbol) else str(size) for size in binding.shape)
    return "x".join([*sizes, binding.element])
