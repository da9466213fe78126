"""Runs a structured op, one box of its parallel loops at a time."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dispatch_ir.graph import Structured
from dispatch_ir.reference.arg_reductions import ArgReduction
from dispatch_ir.reference.boxes import (
    Box,
    accumulator_of,
    check_access,
    loops_behind,
    loops_in,
    sources,
    tiles,
)
from dispatch_ir.reference.folds import Fold
from dispatch_ir.reference.formats import NoReferenceError
from dispatch_ir.reference.frames import Frame, Intervals
from dispatch_ir.reference.intervals import Interval, View, paste


def run_structured(op: Structured, values: Intervals) -> tuple[Interval, ...]:
    """Gives each of an op's results."""
    extents, accesses = values.sizes(op.extents), op.inputs + op.outputs
    for access in accesses:
        check_access(access, values.sizes(access.tensor.shape), extents)
    if not all(extents):
        return tuple(values.tensor(output.tensor) for output in op.outputs)
    parallel = _parallel_loops(op, extents)
    axes = {loop: size for loop, size in enumerate(extents) if loop not in parallel}
    found = [Fold.find(op, position) for position in range(len(op.outputs))]
    folds = [fold for fold in found if fold] if axes and all(found) else []
    search = ArgReduction.find(op) if axes and not folds else None
    arrays = [parallel, *(loops_behind(op, factor) for fold in folds for factor in fold.factors)]
    arrays += [frozenset(range(len(extents)))] if search else []
    pieces: list[list[tuple[View, Interval]]] = [[] for _ in op.outputs]
    for box in tiles(extents, parallel, arrays):
        frame = Frame(values, box, accesses)
        results = [fold.run(frame, axes) for fold in folds] or _reduce(op, search, frame, axes)
        for own, output, result in zip(pieces, op.outputs, results, strict=True):
            own.append((box.view(output.subscripts), result))
    for own, output in zip(pieces, op.outputs, strict=True):
        if math.prod(values.sizes(output.tensor.shape)) > math.prod(extents[n] for n in parallel):
            own.insert(0, (np.asarray, values.tensor(output.tensor)))
    return tuple(
        paste(values.sizes(output.tensor.shape), own)
        for own, output in zip(pieces, op.outputs, strict=True)
    )


def _parallel_loops(op: Structured, extents: Sequence[int]) -> frozenset[int]:
    """Gives the loops that tell the elements of every result apart."""
    long = {loop for loop, size in enumerate(extents) if size > 1}
    loops = loops_in(op.outputs[0].subscripts)
    for output in op.outputs:
        mixed = any(len(loops_in([each]) & long) > 1 for each in output.subscripts)
        if mixed or loops_in(output.subscripts) & long != loops & long:
            raise NoReferenceError(f"the reference cannot follow the output maps of {op.name}")
    return loops


def _reduce(
    op: Structured, search: ArgReduction | None, frame: Frame, axes: Mapping[int, int]
) -> list[Interval]:
    """Computes the results for a box of an op that is not made of folds."""
    if not axes:
        return [frame.scalar(node) for node in op.yields]
    running = [frame.read(output) for output in op.outputs]
    if search and (results := search.run(frame, running, axes)):
        return results
    carried = {n: i for n in sources(*op.yields) if (i := accumulator_of(op, n)) is not None}
    shape = [1 if axis in axes else size for axis, size in enumerate(frame.box.shape)]
    starts = frame.box.starts.tolist()
    for point in np.ndindex(*axes.values()):
        for axis, index in zip(axes, point, strict=True):
            starts[axis] = index
        known = {node: running[position] for node, position in carried.items()}
        step = Frame(frame.values, Box.at(starts, shape), frame.accesses, known)
        running = [step.scalar(node) for node in op.yields]
    return running
