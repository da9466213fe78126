"""The arrays that a pipeline is timed on, and those of the other sizes that it is checked at."""

import bisect
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dispatch_ir.elements import bits
from dispatch_ir.sample import Array
from dispatch_ir.storage import element_of
from halide_kernels.calling import HostFunction, PipelineError, Port, Region
from halide_kernels.generator import Instance
from halide_kernels.knobs import FEW
from halide_kernels.messages import Samples
from halide_kernels.rounding import Rounding, rounding_between
from tuner.errors import InputError
from tuner.frontend.binding import bind_inputs
from tuner.frontend.inputs import Input, Parameter, distributions_for, format_type
from tuner.frontend.limits import tensor_excess

Shape = tuple[int, ...]

_UNBOUNDED = 1 << 24


def choose_samples(
    instance: Instance, code: bytes, strict: bytes | None, spellings: Sequence[str], seed: int
) -> Samples:
    """Reads ``--input``, and finds the outputs' sizes if it leaves them out.

    Args:
        code: The unscheduled pipeline, which knows what it needs of each input.
        strict: The same under ``strict_float``, if it has floats.
    """
    outputs = [[b.parameter() for b in func.output_buffers()] for func in instance.outputs.values()]
    parameters, count = [*instance.inputs, *chain(*outputs)], len(instance.inputs)
    arguments = list(map(_argument, parameters))
    is_estimated = not spellings
    given = _bind(instance.name, parameters, count, spellings or _estimated(parameters, count))
    shapes = [each.shape for each in given]
    arrays = _filled(given[:count], arguments, seed, is_positive=False)
    try:
        query = HostFunction(arguments, 1, code)
        if len(shapes) == count:
            shapes += _output_shapes(query, arrays, outputs, is_estimated)
        regions = query.regions(arrays, shapes)
        arguments[:count] = [
            each if each.mins is None else replace(each, mins=tuple(min(0, m) for m, _ in region))
            for each, region in zip(arguments[:count], regions, strict=False)
        ]
        reference = HostFunction(arguments, 1, code)
        sample, rounding = _run(reference, arguments, arrays, shapes[count:]), Rounding()
        if strict:
            exact = HostFunction(arguments, 1, strict)
            rounding = _rounding(exact, arguments, sample, count)
            if not rounding.is_tame:  # Images have no negative values, and sums of those no zeros.
                arrays = _filled(given[:count], arguments, seed, is_positive=True)
                sample = _run(reference, arguments, arrays, shapes[count:])
                rounding = _rounding(exact, arguments, sample, count)
    except PipelineError as error:
        raise InputError(f"{instance.name} does not run on these inputs: {error}") from None
    others = _other_sizes(reference, arguments, sample, count)
    return Samples(tuple(arguments), len(arguments) - count, (sample, *others), rounding)


def _rounding(
    exact: HostFunction, arguments: Sequence[Port], sample: Sequence[Array], inputs: int
) -> Rounding:
    again = _run(exact, arguments, sample[:inputs], [each.shape for each in sample[inputs:]])
    return rounding_between(sample[inputs:], again[inputs:])


def _argument(parameter: Any) -> Port:
    kind, name = parameter.type(), parameter.name().partition("$")[0]
    if kind.is_handle() or kind.code().name == "BFloat":
        raise InputError(f"{name} is a handle or a bfloat16: only NumPy's types can be passed")
    word = "float" if kind.is_float() else "uint" if kind.is_uint() else "int"
    mins = (0,) * parameter.dimensions() if parameter.is_buffer() else None
    strides = [_number(parameter.stride_constraint(dim)) for dim in range(len(mins or ()))]
    innermost = strides.index("1") if "1" in strides else len(strides) - 1 if any(strides) else 0
    return Port(name, "bool" if kind.is_bool() else f"{word}{kind.bits()}", mins, innermost)


def _number(expression: Any) -> str | None:
    found = re.search(r": (?:\(\w+\))?(-?[\d.]+)[fh]?>", repr(expression))
    return found[1] if found else None


def _estimate(parameter: Any) -> Shape | None:
    axes = reversed(range(parameter.dimensions()))
    extents = [_number(parameter.extent_constraint_estimate(axis)) for axis in axes]
    return None if None in extents else tuple(int(each or 0) for each in extents)


def _estimated(parameters: Sequence[Any], inputs: int) -> list[str]:
    """Spells the generator's estimates as ``--input`` values: the outputs' too, if it has all."""
    spellings: list[str] = []
    for each in parameters:
        element, shape = element_of(np.dtype(_argument(each).dtype)), _estimate(each)
        if shape is None or (not each.is_buffer() and not _number(each.estimate())):
            return spellings[:inputs]
        buffer = format_type(shape, element)
        spellings.append(buffer if each.is_buffer() else _number(each.estimate()) or "")
    return spellings


def _bind(name: str, own: Sequence[Any], inputs: int, spellings: Sequence[str]) -> list[Input]:
    arguments = list(map(_argument, own))
    parameters = [
        Parameter((None,) * len(a.mins or ()), element_of(np.dtype(a.dtype)), a.mins is not None)
        for a in arguments
    ]
    if len(spellings) not in (inputs, len(own)):
        words = [f"{a.name} ({p})" for a, p in zip(arguments, parameters, strict=True)]
        raise InputError(
            f"{name} takes {', '.join(words[:inputs]) or 'nothing'}: give an --input for each, "
            f"with sizes for the ?, and then for {', '.join(words[inputs:])} if you like"
        )
    if not spellings:
        return []
    bound = bind_inputs(parameters[: len(spellings)], spellings, name)
    for argument, each in zip(arguments, bound, strict=False):
        if 0 in each.shape:
            raise InputError(f"{argument.name} is empty: give it sizes above zero")
    return list(bound)


def _filled(
    given: Sequence[Input], arguments: Sequence[Port], seed: int, is_positive: bool
) -> list[Array]:
    """Wide integers stay small, since Halide assumes that they never overflow."""
    arrays = []
    for at, (each, argument) in enumerate(zip(given, arguments, strict=False)):
        element, data = each.parameter.element, each.data
        if data is None:
            tameness = -1 if is_positive and element[0] == "f" else int(bits(element) > 16)
            choices = distributions_for(element, each.parameter.is_tensor)
            data = choices[tameness].sample(each.shape, element, (seed, at))
        arrays.append(argument.laid_out(np.asarray(data)))
    return arrays


def _output_shapes(
    query: HostFunction,
    inputs: Sequence[Array],
    outputs: Sequence[Sequence[Any]],
    is_estimated: bool,
) -> list[Shape]:
    """Makes each dimension as large as the inputs allow. If they allow any, it follows an input.

    Args:
        outputs: The buffers of each, which have one shape.
    """
    given = [each.shape for each in inputs]
    owners = [at for at, buffers in enumerate(outputs) for _ in buffers]
    least = [(1,) * buffers[0].dimensions() for buffers in outputs]

    def regions(output: int, axis: int, extent: int) -> list[Region]:
        shapes = [list(each) for each in least]
        shapes[output][axis] = extent
        return query.regions(inputs, [*given, *(shapes[at] for at in owners)])

    def overruns(needs: Sequence[Region]) -> bool:
        return any(
            max(0, start) + needed > size
            for region, shape in zip(needs, given, strict=False)
            for (start, needed), size in zip(region, reversed(shape), strict=True)
        )

    def extent_of(output: int, axis: int) -> int:
        own, sizes = len(given) + owners.index(output), range(2, _UNBOUNDED)
        _, fixed = regions(output, axis, 1)[own][-1 - axis]
        if fixed == regions(output, axis, fixed + 1)[own][-1 - axis][1]:
            return fixed
        largest = 1 + bisect.bisect(sizes, False, key=lambda n: overruns(regions(output, axis, n)))
        if largest < sizes[-1]:
            return largest
        alike = [shape for shape in given if len(shape) == len(least[output])]
        estimate = [shape] if (shape := _estimate(outputs[output][0])) else []
        for fallback in estimate + alike if is_estimated else alike + estimate:
            return fallback[axis]
        name = _argument(outputs[output][0]).name
        raise InputError(f"the inputs do not decide the size of {name}: give it an --input too")

    return [tuple(extent_of(at, axis) for axis in range(len(least[at]))) for at in owners]


def _run(
    reference: HostFunction,
    arguments: Sequence[Port],
    inputs: Sequence[Array],
    shapes: Sequence[Shape],
) -> tuple[Array, ...]:
    outputs = []
    for argument, shape in zip(arguments[len(inputs) :], shapes, strict=True):
        if excess := tensor_excess(shape, element_of(np.dtype(argument.dtype))):
            raise InputError(f"the output {argument.name} {excess}")
        outputs.append(np.zeros(shape, argument.dtype))
    reference(*inputs, *outputs)
    return *inputs, *outputs


def _ragged(extent: int, most: int = 36) -> int:
    """It is odd, and no smaller than any tile that fits ``extent``."""
    return min(extent, most) + 1 | 1


_RESIZINGS: tuple[tuple[Callable[[int], int], Callable[[int], int]], ...] = (
    (lambda extent: _ragged(extent, 514), _ragged),
    (lambda extent: extent, lambda extent: _ragged(extent, 8)),
    (lambda extent: extent, lambda _: 1),
    (lambda extent: min(extent, 33), lambda extent: min(extent, 8)),
    (lambda _: 3, lambda _: 2),
    (lambda _: 1, lambda _: 1),
)
"""For Halide's first dimension, and for the others. A schedule may refuse one and take another."""


def _other_sizes(
    reference: HostFunction, arguments: Sequence[Port], sample: Sequence[Array], inputs: int
) -> Iterator[tuple[Array, ...]]:
    """Inputs are as small as they can be, so that a schedule that reads beyond them fails."""
    tuned = [each.shape for each in sample]
    needed, seen = reference.regions(sample, tuned), [tuned[inputs:]]
    for first, others in _RESIZINGS:
        for few in (0, FEW):
            outputs = [
                tuple(
                    size if size <= few else (first if axis == len(shape) else others)(size)
                    for axis, size in enumerate(shape, 1)
                )
                for shape in tuned[inputs:]
            ]
            if outputs in seen:
                break
            with contextlib.suppress(PipelineError):
                # A clamp would hide how much larger an input must be.
                roomy = [tuple(size + 2 for size in shape) for shape in tuned[:inputs]]
                before = reference.regions(sample, [*roomy, *tuned[inputs:]])
                after = reference.regions(sample, [*roomy, *outputs])
                arrays = list(map(_resized, arguments, sample[:inputs], needed, before, after))
                yield _run(reference, arguments, arrays, outputs)
                seen.append(outputs)
                break


def _resized(argument: Port, array: Array, *regions: Sequence[tuple[int, int]]) -> Array:
    """Changes each extent by as much as the need for it has changed."""
    needed, before, after = ([sum(each) for each in region] for region in regions)
    extents = [
        size if old == new else max(1, end - start + new - old)
        for size, start, end, old, new in zip(
            reversed(array.shape), argument.mins or (), needed, before, after, strict=True
        )
    ]
    return np.resize(array, extents[::-1]) if extents else array
