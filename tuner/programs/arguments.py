"""Choosing the data that a program is called with.

Generated data starts as wild as its type allows. An input is narrowed only as far as it takes to
keep indices in range, and to keep outputs from being mostly NaN, infinite or saturated.
"""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from executors.interface import Value
from executors.sample import Array
from search_spaces.elements import is_float
from tuner.errors import InputError
from tuner.programs.draws import Draw, temperaments
from tuner.programs.gathers import may_hide_indices
from tuner.programs.inputs import Input
from tuner.programs.listing import Listing
from tuner.programs.phases import TIMEOUT
from tuner.programs.tracing import Fault, Trace, trace

_ZEROS = Draw(1, signed=False)
_ROUND_BOUNDS = (1 << 31, 1 << 15, 1 << 7, 2)
_TOLERATED_SHARE = 0.1
"""Of a model's dispatches. Some, such as those that make masks, are degenerate by design."""
_MOST_GROUPS = 16
"""Each group of inputs costs a trace, and a model may take all its weights as inputs."""


@dataclass(frozen=True, eq=False)
class Arguments:
    """What a program's function is called with, in every variant: pass ``values`` to executors.

    Attributes:
        draws: For each input, where its data comes from if the user gave none.
    """

    inputs: tuple[Input, ...]
    draws: tuple[Draw, ...]
    seed: int
    values: tuple[Value, ...] = field(repr=False)

    @classmethod
    def generate(cls, inputs: Sequence[Input], draws: Sequence[Draw], seed: int) -> "Arguments":
        """Draws the data that ``inputs`` lack."""
        values = map(_value, inputs, draws, [(abs(seed), n) for n in range(len(inputs))])
        return cls(tuple(inputs), tuple(draws), seed, tuple(values))

    def redrawn(self, changes: Mapping[int, Draw]) -> "Arguments":
        """Draws the inputs at some positions from other distributions."""
        draws, values = list(self.draws), list(self.values)
        for position, draw in changes.items():
            if draw != draws[position]:
                draws[position] = draw
                values[position] = _value(self.inputs[position], draw, (abs(self.seed), position))
        return replace(self, draws=tuple(draws), values=tuple(values))


def choose_arguments(listing: Listing, timeout: float = TIMEOUT) -> Arguments:
    """Generates the inputs that have no data.

    Raises:
        InputError: If the inputs make a dispatch reach outside a tensor whatever is generated.
    """
    deadline = time.monotonic() + timeout
    program = listing.program
    ladders = [_ladder(each, listing) for each in program.inputs]
    rungs = list(dict.fromkeys(zip(*ladders, strict=True))) or [()]
    tolerated = int(len(listing.entries) * _TOLERATED_SHARE)
    tried = []
    for draws in rungs:
        tried.append(
            _score(listing, Arguments.generate(program.inputs, draws, program.seed), deadline)
        )
        if tried[-1][0] <= tolerated:
            break
    faults, best = min(tried, key=lambda each: each[0])
    if best is tried[0][1]:
        return best
    # A rung tames all inputs, though one of them may be all that needs it.
    wild = tried[0][1].draws
    tamed = [position for position, draw in enumerate(wild) if draw != best.draws[position]]
    for group in _groups(tamed) if len(ladders) > 1 else ():
        attempt = best.redrawn({position: wild[position] for position in group})
        count, bolder = _score(listing, attempt, deadline)
        best = bolder if count <= faults else best
    return best


def trace_in_range(
    listing: Listing, arguments: Arguments, deadline: float
) -> tuple[Arguments, Trace]:
    """Traces a call, first narrowing any generated integers that cause a fault.

    The trace has a fault only if no such narrowing helps. It flags the degenerate outputs.
    """
    while (found := trace(listing, arguments.values, deadline, observe=_is_degenerate)).fault:
        narrowed = _narrow(listing, arguments, found.fault, deadline)
        if narrowed.draws == arguments.draws:
            break
        arguments = narrowed
    return arguments, found


def _groups(positions: Sequence[int]) -> list[Sequence[int]]:
    size = math.ceil(len(positions) / _MOST_GROUPS) or 1
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _value(source: Input, draw: Draw, seed: tuple[int, ...]) -> Value:
    element, data = source.parameter.element, source.data
    array = draw.sample(source.shape, element, seed) if data is None else data
    if source.parameter.is_tensor:
        return array
    return float(array) if is_float(element) else int(array)


def _ladder(source: Input, listing: Listing) -> tuple[Draw, ...]:
    element = source.parameter.element
    ladder = temperaments(element, source.parameter.is_tensor)
    is_suspect = not is_float(element) and any(
        may_hide_indices(e.dispatch) for e in listing.entries
    )
    return (ladder[-1],) * len(ladder) if source.data is not None or is_suspect else ladder


def _score(listing: Listing, arguments: Arguments, deadline: float) -> tuple[int, Arguments]:
    """Brings indices in range, and counts the outputs that are degenerate."""
    arguments, found = trace_in_range(listing, arguments, deadline)
    if found.fault:
        raise InputError(
            f"with these inputs, {found.fault.name} cannot run ({found.fault.reason}): "
            "check that the sizes and indices in --input agree"
        )
    return found.flagged, arguments


def _is_degenerate(output: Array) -> bool:
    """Tells whether an output has so few telling elements that a wrong schedule could pass."""
    values = output.ravel()[:: output.size // 65521 + 1].astype(np.float64)
    if np.count_nonzero(~np.isfinite(values)) > 0.02 * values.size:
        return True
    if output.dtype == bool or values.size < 16:
        return False
    return bool(np.isin(values, (values.min(), values.max())).mean() > 0.8)


def _narrow(listing: Listing, arguments: Arguments, fault: Fault, deadline: float) -> Arguments:
    """Finds, for each generated integer input in turn, the widest range that avoids a fault.

    If no range does, they all become zeros, so that the fault that remains names the real cause.
    """

    def passes(attempt: Arguments) -> bool:
        return not trace(listing, attempt.values, deadline, last_call=fault.call).fault

    suspects = [
        position
        for position, each in enumerate(arguments.inputs)
        if each.data is None and not is_float(each.parameter.element)
    ]
    safe = arguments.redrawn(dict.fromkeys(suspects, _ZEROS))
    if not suspects or not passes(safe):
        return safe
    bounds = sorted({*fault.extents, *_ROUND_BOUNDS} - {0}, reverse=True)
    for group in _groups(suspects):
        wide = {position: arguments.draws[position] for position in group}
        if len(group) > 1 and passes(attempt := safe.redrawn(wide)):
            safe = attempt
            continue
        for position, draw in wide.items():
            draws = [draw, *(Draw(bound, signed=False) for bound in bounds if bound <= draw.size)]
            attempts = (safe.redrawn({position: each}) for each in draws)
            safe = next(filter(passes, attempts), safe)
    return safe
