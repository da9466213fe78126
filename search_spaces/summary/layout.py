"""Spells the memory layout of an op's operands."""

from itertools import groupby

from search_spaces.dispatch import Access, Subscript, loops_of
from search_spaces.summary.facts import Family
from search_spaces.summary.roles import Roles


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
