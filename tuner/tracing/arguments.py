"""Choosing the data that a program is called with.

Generated data starts as wild as its type allows. An input is narrowed only as far as it takes to
keep indices in range, and to keep outputs from being mostly NaN, infinite or saturated.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dispatch_ir.elements import is_float
from dispatch_ir.sample import Array, Value
from tuner.errors import InputError, TunerError
from tuner.frontend.inputs import Call, Distribution, Input, distributions_for
from tuner.frontend.listing import Listing
from tuner.frontend.phases import TIMEOUT
from tuner.tracing.computing import is_steered, may_hide_indices
from tuner.tracing.relations import relations
from tuner.tracing.trace import Fault, Trace, trace

_ZEROS = Distribution(1, signed=False)
_ROUND_BOUNDS = (1 << 31, 1 << 15, 1 << 7, 2)
_TOLERATED_SHARE = 0.1
"""Of a model's dispatches. Some, such as those that make masks, are degenerate by design."""
_OTHER_DRAWS = 3
_PATIENCE = 4
"""Each of those may take so many times as long as the first call."""
_MOST_SETTINGS = 8
"""An input of so few integers may hold a size or the steps of a loop."""
_MOST_GROUPS = 16
"""Each group of inputs costs a trace, and a model may take all its weights as inputs."""

_RESIZINGS: tuple[Callable[[int, int], int], ...] = (
    lambda size, rank: 1,
    lambda size, rank: 3 + 2 * (rank % 3),
    lambda size, rank: min(size | 1, 19 + 18 * (rank % 2) + 2 * rank),
    lambda size, rank: size + 2 | 1,
)
"""From a size and its rank among the sizes: one, below a tile, a tile and a tail, and larger."""


@dataclass(frozen=True, eq=False)
class Arguments:
    """The data of one call, in every variant: pass ``values`` to executors.

    Attributes:
        distributions: For each input, where its data comes from if the user gave none.
    """

    call: Call
    distributions: tuple[Distribution, ...]
    seed: int
    values: tuple[Value, ...] = field(repr=False)
    _dry: list[tuple[Listing, bool, Trace]] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def generate(cls, call: Call, distributions: Sequence[Distribution], seed: int) -> "Arguments":
        """Draws the data that a call's inputs lack."""
        inputs = call.inputs
        values = map(_value, inputs, distributions, [(abs(seed), n) for n in range(len(inputs))])
        return cls(call, tuple(distributions), seed, tuple(values))

    def dry_trace(self, listing: Listing, deadline: float, checks_indices: bool = False) -> Trace:
        """Keeps the last one, since a model that data steers is slow even to trace so."""
        for traced, has_checked, found in self._dry:
            is_alike = has_checked == checks_indices or (has_checked and not found.fault)
            if traced is listing and is_alike:
                return found
        found = trace(
            listing, self.call, self.values, deadline, is_dry=True, checks_indices=checks_indices
        )
        self._dry[:] = [(listing, checks_indices, found)]
        return found

    def resampled(self, changes: Mapping[int, Distribution]) -> "Arguments":
        """Draws the inputs at some positions from other distributions."""
        distributions, values = list(self.distributions), list(self.values)
        for position, distribution in changes.items():
            if distribution != distributions[position]:
                distributions[position] = distribution
                values[position] = _value(
                    self.call.inputs[position], distribution, (abs(self.seed), position)
                )
        return replace(self, distributions=tuple(distributions), values=tuple(values))


def choose_arguments(listing: Listing, timeout: float = TIMEOUT) -> tuple[Arguments, ...]:
    """Generates the inputs that have no data, for each call, and adds calls at other sizes.

    Raises:
        InputError: If the inputs make a dispatch reach outside a tensor whatever is generated.
    """
    deadline, chosen = time.monotonic() + timeout, list[Arguments]()
    for function in listing.program.functions:
        first, *others = (call for call in listing.program.calls if call.function == function)
        own = [_chosen(listing, first, deadline)]
        for call in others:
            alike = Arguments.generate(call, own[0].distributions, own[0].seed)
            may_index = not all(is_float(each.parameter.element) for each in call.inputs)
            is_safe = not (may_index or alike.dry_trace(listing, deadline).fault)
            own.append(alike if is_safe else _score(listing, alike, deadline, has_rivals=False)[1])
        chosen += [*own, *_at_other_sizes(listing, own, deadline)]
        chosen += _on_other_data(listing, own[0], deadline)
    return tuple(sorted(chosen, key=lambda each: not each.call.weight))


def _chosen(listing: Listing, call: Call, deadline: float) -> Arguments:
    program, steered = listing.program, is_steered(listing, call.function)
    sequences = [_fallbacks(each, listing, steered) for each in call.inputs]
    steps = list(dict.fromkeys(zip(*sequences, strict=True))) or [()]
    tolerated = int(len(listing.entries) * _TOLERATED_SHARE)
    tried = []
    for distributions in steps:
        drawn = Arguments.generate(call, distributions, program.seed)
        tried.append(_score(listing, drawn, deadline, has_rivals=len(steps) > 1))
        if tried[-1][0] <= tolerated:
            break
    faults, best = min(tried, key=lambda each: each[0])
    if best is tried[0][1]:
        return best
    # A rung tames all inputs, though one of them may be all that needs it.
    widest = tried[0][1].distributions
    changed = [
        position
        for position, distribution in enumerate(widest)
        if distribution != best.distributions[position]
    ]
    for group in _groups(changed) if len(sequences) > 1 else ():
        attempt = best.resampled({position: widest[position] for position in group})
        count, bolder = _score(listing, attempt, deadline)
        best = bolder if count <= faults else best
    return best


def trace_in_range(
    listing: Listing, arguments: Arguments, deadline: float, *, is_scored: bool = False
) -> tuple[Arguments, Trace]:
    """Traces a call, first narrowing any generated integers that cause a fault.

    The trace has a fault only if no such narrowing helps.

    Args:
        is_scored: Whether it must flag the degenerate outputs. If not, a model is computed only
            as far as its indices, since its host code checks all of its sizes.
    """

    def traced(attempt: Arguments) -> Trace:
        if listing.program.model and not is_scored:
            return attempt.dry_trace(listing, deadline, checks_indices=True)
        return trace(listing, attempt.call, attempt.values, deadline, observe=_is_degenerate)

    while (found := traced(arguments)).fault:
        narrowed = _narrow(listing, arguments, found.fault, deadline)
        if narrowed.distributions == arguments.distributions:
            break
        arguments = narrowed
    return arguments, found


def _groups(positions: Sequence[int]) -> list[Sequence[int]]:
    size = math.ceil(len(positions) / _MOST_GROUPS) or 1
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _value(source: Input, distribution: Distribution, seed: tuple[int, ...]) -> Value:
    element, data = source.parameter.element, source.data
    array = distribution.sample(source.shape, element, seed) if data is None else data
    if source.parameter.is_tensor:
        return array
    return float(array) if is_float(element) else int(array)


def _fallbacks(source: Input, listing: Listing, steered: bool) -> tuple[Distribution, ...]:
    element = source.parameter.element
    fallbacks = distributions_for(element, source.parameter.is_tensor)
    may_steer = steered and math.prod(source.shape) <= _MOST_SETTINGS
    is_suspect = not is_float(element) and (
        may_steer or any(may_hide_indices(e.dispatch) for e in listing.entries)
    )
    return (fallbacks[-1],) * len(fallbacks) if source.data is not None or is_suspect else fallbacks


def _score(
    listing: Listing, arguments: Arguments, deadline: float, *, has_rivals: bool = True
) -> tuple[int, Arguments]:
    """Brings indices in range, and counts the outputs that are degenerate."""
    arguments, found = trace_in_range(listing, arguments, deadline, is_scored=has_rivals)
    if found.fault:
        raise InputError(
            f"with these inputs, {found.fault.name} cannot run ({found.fault.reason}): "
            "check that the sizes and indices in --input agree"
        )
    return found.flagged, arguments


def _is_degenerate(output: Array) -> bool:
    """Tells whether an output has so few telling elements that a wrong schedule could pass."""
    values = output.ravel()[:: output.size // 65521 + 1].real.astype(np.float64)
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
        return not trace(
            listing, attempt.call, attempt.values, deadline, last_call=fault.call
        ).fault

    unproven = [
        position
        for position, each in enumerate(arguments.call.inputs)
        if each.data is None and not is_float(each.parameter.element)
    ]
    safe = arguments.resampled(dict.fromkeys(unproven, _ZEROS))
    if not unproven or not passes(safe):
        return safe
    bounds = sorted({*fault.extents, *_ROUND_BOUNDS} - {0}, reverse=True)
    for group in _groups(unproven):
        wide = {position: arguments.distributions[position] for position in group}
        if len(group) > 1 and passes(attempt := safe.resampled(wide)):
            safe = attempt
            continue
        for position, distribution in wide.items():
            distributions = [
                distribution,
                *(
                    Distribution(bound, signed=False)
                    for bound in bounds
                    if bound <= distribution.size
                ),
            ]
            attempts = (safe.resampled({position: each}) for each in distributions)
            safe = next(filter(passes, attempts), safe)
    return safe


def _at_other_sizes(
    listing: Listing, calls: Sequence[Arguments], deadline: float
) -> Iterator[Arguments]:
    """Changes each dynamic size of one function, and keeps those that are equal or sums so.

    A size that equals a static one may have to, so it is left alone if changing it fails.
    """
    first = calls[0]
    axes = {
        (position, axis): (declared, tuple(e.call.inputs[position].shape[axis] for e in calls))
        for position, each in enumerate(first.call.inputs)
        for axis, declared in enumerate(each.parameter.shape)
    }
    dynamic = {axis: sizes for axis, (declared, sizes) in axes.items() if declared is None}
    sums, static = relations(dynamic), {sizes for d, sizes in axes.values() if d is not None}
    free = [axis for axis, parts in sums.items() if parts == (axis,)]
    untied = [axis for axis in free if dynamic[axis] not in static]
    for resizing in _RESIZINGS:
        for changed in filter(None, dict.fromkeys([tuple(free), tuple(untied)])):
            new = {axis: dynamic[axis][0] for axis in free}
            new |= {axis: resizing(max(dynamic[axis]), rank) for rank, axis in enumerate(changed)}
            sizes = {axis: sum(new[part] for part in parts) for axis, parts in sums.items()}
            inputs = (_resize(each, at, sizes) for at, each in enumerate(first.call.inputs))
            call = Call(first.call.function, tuple(inputs), weight=0)
            resized = Arguments.generate(call, first.distributions, first.seed)
            resized, found = trace_in_range(listing, resized, deadline)
            if not found.fault:
                yield resized
                break


def _on_other_data(listing: Listing, first: Arguments, deadline: float) -> Iterator[Arguments]:
    """Gives calls whose data leads to other sizes or branches, in a program that data steers.

    One is enough, unless some dispatch has still not been reached.
    """
    function, start = first.call.function, time.monotonic()
    if not is_steered(listing, function):
        return
    seen = _reached(first.dry_trace(listing, deadline))
    patience = _PATIENCE * (time.monotonic() - start + 1)
    for turn in range(1, _OTHER_DRAWS + 1):
        inputs = map(partial(_varied, turn=turn), first.call.inputs, first.values)
        call = Call(function, tuple(inputs), weight=0)
        other = Arguments.generate(call, first.distributions, first.seed + turn)
        try:
            soon = min(deadline, time.monotonic() + patience)
            reached = _reached(other.dry_trace(listing, soon))
        except TunerError:  # On other data, a loop may not end.
            return
        if not reached - seen:
            continue
        other, found = trace_in_range(listing, other, deadline)
        if not found.fault:
            yield other
            seen |= reached
            if len({signature for signature, _ in seen}) == len(listing.entries):
                return


def _reached(found: Trace) -> set[tuple[str, object]]:
    return {(signature, launch.scalars) for signature, launch in found.launches.items()}


def _varied(source: Input, value: Value, turn: int) -> Input:
    """Flips flags and moves the user's data about. Few numbers may be settings, and stay."""
    if source.parameter.element == "i1" and np.size(value) == 1:
        return replace(source, data=np.asarray(np.logical_xor(value, turn % 2)))
    if source.data is None or source.data.size <= _MOST_SETTINGS:
        return source
    return replace(source, data=np.roll(source.data, turn * source.data.size // 5))


def _resize(source: Input, position: int, sizes: Mapping[tuple[int, int], int]) -> Input:
    shape = tuple(sizes.get((position, axis), size) for axis, size in enumerate(source.shape))
    if shape == source.shape:
        return source
    is_splat = source.data is not None and np.unique(source.data).size == 1
    data = np.resize(source.data, shape) if source.data is not None and is_splat else None
    return Input(source.parameter, shape, data)
