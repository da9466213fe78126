"""Tells the family of a reducing op from its indexing maps and body, and names its loops."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from dispatch_ir.families.summary import Family
from dispatch_ir.graph import (
    Access,
    Apply,
    Argument,
    Attention,
    Scalar,
    Shape,
    Structured,
    Subscript,
    Tensor,
    loops_of,
    operands_of,
)
from dispatch_ir.problem import Problem

_PRODUCTS = ("arith.mulf", "arith.muli", "math.fma")


@dataclass(frozen=True)
class Roles:
    """An op's family, its main inputs, and the size that each of its loops counts toward."""

    family: Family
    inputs: tuple[Access, ...]
    loops: Mapping[int, str]


def roles_of(op: Structured | Attention, problem: Problem) -> Roles:
    """Classifies attention, or a structured op that has a reduction loop."""
    if isinstance(op, Attention):
        return _attention(op)
    factors = _factors(op, problem)
    image = next((each for each in op.inputs if _slides(op, each)), None)
    if image:
        return _windowed(op, image, next((each for each in factors if each is not image), None))
    return _contraction(op, factors) or _reduction(op, problem)


def volume(shape: Shape, problem: Problem) -> int:
    """Counts the points of a shape in the run that is tuned for."""
    return math.prod(map(problem.size, shape))


def body_of(roots: Sequence[Scalar]) -> list[Scalar]:
    """Lists the scalars that some values are computed from, each once, the values first."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for node in found:
        for operand in operands_of(node):
            if not isinstance(operand, Tensor) and operand not in seen:
                seen.add(operand)
                found.append(operand)
    return found


def largest(accesses: Sequence[Access], problem: Problem) -> tuple[Access, ...]:
    """Gives the operand with the most elements, or nothing if there is none."""
    ranked = sorted(accesses, key=lambda each: -volume(each.tensor.shape, problem))
    return tuple(ranked[:1])


def _factors(op: Structured, problem: Problem) -> tuple[Access, ...]:
    """Finds the two different operands that the body multiplies, in the order of the operands."""
    for node in body_of(op.yields):
        if isinstance(node, Apply) and node.name in _PRODUCTS:
            sides = [largest(_inputs_of(op, side), problem) for side in node.operands[:2]]
            pair = {access for side in sides for access in side if access.subscripts}
            if len(pair) == 2 and all(_is_reduced(op, access) for access in pair):
                return tuple(sorted(pair, key=op.inputs.index))
    return ()


def _inputs_of(op: Structured, value: Scalar) -> list[Access]:
    used = {node.position for node in body_of([value]) if isinstance(node, Argument)}
    return [access for position, access in enumerate(op.inputs) if position in used]


def _is_reduced(op: Structured, access: Access) -> bool:
    return any(loop in op.reductions for loop in loops_of(access.subscripts))


def _slides(op: Structured, access: Access) -> list[tuple[int, int]]:
    """Pairs the output loop and the window loop of each axis that a window slides along."""
    axes = (sorted(loops_of([each]), key=op.reductions.__contains__) for each in access.subscripts)
    return [
        (loops[0], loops[1])
        for loops in axes
        if len(loops) == 2 and loops[0] not in op.reductions and loops[1] in op.reductions
    ]


def _windowed(op: Structured, image: Access, weights: Access | None) -> Roles:
    slides = _slides(op, image)
    names = {}
    for position, (output, window) in enumerate(slides):
        names[output] = "W" if position == len(slides) - 1 else "H"
        names[window] = "K" + names[output]
    others = [loop for loop in range(len(op.extents)) if loop not in names]
    in_image = [loop for loop in loops_of(image.subscripts) if loop in others]
    if weights is None:
        names |= {loop: "C" if loop == in_image[-1] else "N" for loop in in_image}
        return Roles(Family.POOLING, (image,), dict.fromkeys(others, "C") | names)
    in_weights = set(loops_of(weights.subscripts))
    mixes_channels = any(loop in op.reductions for loop in others)
    if not mixes_channels and in_weights.intersection(in_image):
        names |= {loop: "C" if loop in in_weights else "N" for loop in others}
        return Roles(Family.DEPTHWISE, (image, weights), names)
    for loop in others:
        names[loop] = "C" if loop in op.reductions else "F" if loop in in_weights else "N"
    return Roles(Family.CONV, (image, weights), names)


def _contraction(op: Structured, factors: tuple[Access, ...]) -> Roles | None:
    if not factors:
        return None
    left, right = (set(loops_of(each.subscripts)) for each in factors)
    names = dict.fromkeys(range(len(op.extents)), "M") | dict.fromkeys(right, "N")
    names |= dict.fromkeys(left & right, "B") | dict.fromkeys(op.reductions, "K")
    present = set(names.values())
    if present == {"B", "K"}:
        return None
    return Roles(Family.BATCH_MATMUL if "B" in present else Family.MATMUL, factors, names)


def _reduction(op: Structured, problem: Problem) -> Roles:
    names = dict.fromkeys(range(len(op.extents)), "M") | dict.fromkeys(op.reductions, "K")
    return Roles(Family.REDUCTION, largest(op.inputs, problem), names)


def _attention(op: Attention) -> Roles:
    inputs = (op.query, op.key, op.value)
    query, key, value = (set(loops_of(each.subscripts)) for each in inputs)
    names = dict.fromkeys(range(len(op.extents)), "M") | dict.fromkeys(value, "N")
    names |= dict.fromkeys(query & key, "K1") | dict.fromkeys(key & value, "K2")
    names |= dict.fromkeys(key & set(loops_of(op.output)), "B")
    return Roles(Family.ATTENTION, inputs, names)


def layout_of(roles: Roles, output: tuple[Subscript, ...]) -> str:
    """Spells the axes of each operand by role, as in ``NHWC,HWCF->NHWF stride 2x2``."""
    if roles.family is Family.ATTENTION:
        value = loops_of(roles.inputs[2].subscripts)
        return "transposed value" if value and roles.loops[value[-1]] == "K2" else ""
    inputs = ",".join(_axes(each.subscripts, roles) for each in roles.inputs)
    steps = _steps(roles.inputs[0], roles) if roles.inputs else ""
    return f"{inputs}->{_axes(output, roles)}{steps}"


def _axes(subscripts: tuple[Subscript, ...], roles: Roles) -> str:
    """Neighbours of one role are one axis. A role that comes back is a tile, in lower case."""
    axes = [roles.loops[loops[0]][-1] for each in subscripts if (loops := loops_of([each]))]
    letters = ""
    for axis, _ in groupby(axes):
        letters += axis.lower() if axis in letters else axis
    return letters


def _steps(image: Access, roles: Roles) -> str:
    text = ""
    for word, names in (("stride", ("H", "W")), ("dilation", ("KH", "KW"))):
        steps = [
            each.weights[loop]
            for each in image.subscripts
            for loop in loops_of([each])
            if roles.loops[loop] in names
        ]
        if any(step != 1 for step in steps):
            text += f" {word} {'x'.join(map(str, steps))}"
    return text
