"""Runs a scan. A sum of floats may be grouped in any way."""

from dispatch_ir.graph import Apply, Argument, LinalgExt
from dispatch_ir.reference.frames import Intervals, run_region
from dispatch_ir.reference.intervals import Interval, either, joined
from dispatch_ir.reference.sums import running_sums

_EXACTLY_ASSOCIATIVE = {
    *(f"arith.{name}i" for name in ("add", "mul", "and", "or", "xor")),
    *(f"arith.{end}{kind}" for end in ("max", "min") for kind in ("si", "ui", "imumf", "numf")),
}


def run(op: LinalgExt, values: Intervals) -> list[Interval]:
    """Gives the running values and the last of them. Only an exclusive scan reads its start."""
    terms, start = values.tensor(op.inputs[0]).moved(op.axis, 0), values.tensor(op.outputs[1])
    if not op.attributes["inclusive"]:
        terms = joined([start[None], terms[:-1]])
    running = _running(op, values, terms)
    last = running[-1] if terms.shape[0] > 1 else either([running[-1], start])
    return [running.moved(0, op.axis), last]


def _running(op: LinalgExt, values: Intervals, terms: Interval) -> Interval:
    length, name = terms.shape[0], None
    match op.yields[0]:
        case Apply(operands=(Argument() as left, Argument() as right)) as join if left is not right:
            name = join.name
    if name == "arith.addf":
        return running_sums(terms, op.data.element)
    if name in _EXACTLY_ASSOCIATIVE:
        for gap in (1 << power for power in range((length - 1).bit_length())):
            terms = joined([terms[:gap], run_region(op, values, terms[:-gap], terms[gap:])])
        return terms
    steps = [terms[:1]]
    for at in range(1, length):
        steps.append(run_region(op, values, steps[-1], terms[at : at + 1]))
    return joined(steps)
