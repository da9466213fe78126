"""Describes a generator's pipeline, for the search space. It runs in a child."""

import hashlib
import keyword
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import halide as hl

from dispatch_ir.sample import Array
from halide_kernels.expressions import Expression
from halide_kernels.generator import STRICT, Instance, host_like, instantiate
from halide_kernels.messages import GeneratorFacts, GeneratorFile, Samples
from halide_kernels.pipeline import FuncGraph, HalideFunc, ReductionVar, Stage
from halide_kernels.samples import choose_samples
from halide_kernels.script import RESERVED, Schedule, unique
from tuner.errors import InputError

MOST_FUNCS = 200
_MOST_INLINED_CALLS = 30
"""For each element. Beyond that the reference stores a Func, or it might never compile."""
_UNKNOWN_EXTENT = 256
_LEVELS = 8
"""A guess at the dimension of a grid or a pyramid that is chosen by data."""


def read(
    file: GeneratorFile, target: str | None, is_strict: bool, spellings: Sequence[str], seed: int
) -> GeneratorFacts:
    """Generates the pipeline for a target, or for this machine, and runs it here."""
    target = (target or host_like("")) + STRICT * is_strict
    instance = instantiate(file, target, "")
    algorithm, funcs = _digest(instance), instance.functions()
    if len(funcs) > MOST_FUNCS:
        raise InputError(f"{instance.name} has {len(funcs)} Funcs, and the limit is {MOST_FUNCS}")
    names = _Names(funcs)
    functions = tuple(_function(at, func, names, instance) for at, func in enumerate(funcs))
    pipeline = FuncGraph(instance.name, functions, tuple(instance.outputs), target)
    script = Schedule(pipeline)
    for function in _too_deep_to_inline(functions):
        script.call(function, "compute_root")
        funcs[function.position].compute_root()
    host = host_like(target)
    code, statement = instance.compile(host, "object", "stmt")
    is_rounded = any(each.is_float for each in functions)
    strict = instance.compile(host + STRICT, "object")[0] if is_rounded and not is_strict else code
    samples = choose_samples(instance, code, strict if is_rounded else None, spellings, seed)
    functions = _sized(functions, funcs, names, statement.decode(), samples)
    own = _digest(instantiate(file, target, None))
    return GeneratorFacts(
        replace(pipeline, functions=functions), samples, script.text(), algorithm, own
    )


def _digest(instance: Instance) -> str:
    return hashlib.sha256(hl.serialize_pipeline(instance.pipeline)).hexdigest()


def _text(expression: Any) -> str:
    return repr(expression).partition(": ")[2].removesuffix(">")


class _Names:
    """Gives each Func and each variable an identifier of its own, by Halide's name."""

    def __init__(self, funcs: Sequence[Any]) -> None:
        self.positions = {func.name(): at for at, func in enumerate(funcs)}
        self.ranks = [func.dimensions() for func in funcs]
        self._taken = {*RESERVED, *keyword.kwlist}
        updates = [(f, at) for f in funcs for at in range(f.num_update_definitions())]
        self.variables = self._name(each.name() for func in funcs for each in func.args())
        self.variables |= self._name(each.name() for func, at in updates for each in func.rvars(at))
        self.functions = self._name(self.positions)

    def _name(self, names: Iterable[str]) -> dict[str, str]:
        found = {}
        for name in dict.fromkeys(names):
            plain = re.sub(r"\W", "_", re.sub(r"\$\d+", "", name), flags=re.ASCII)
            found[name] = unique(re.sub(r"^_?(?=\d|$)", "v", plain), self._taken)
        return found


def _function(position: int, func: Any, names: _Names, instance: Instance) -> HalideFunc:
    name, variables = func.name(), [each.name() for each in func.args()]
    outputs = [each.name() for each in instance.outputs.values() for _ in range(each.outputs())]
    stages = () if func.is_extern() else range(1 + func.num_update_definitions())
    return HalideFunc(
        position,
        names.functions[name],
        name.rstrip("$0123456789"),
        tuple(names.variables[each] for each in variables),
        max(8, min(each.bits() for each in func.types())),
        any(each.is_float() for each in func.types()),
        tuple(_stage(func, at, names) for at in stages),
        is_input=name.partition("$")[0] in [f"{each.name()}_im" for each in instance.inputs],
        output=outputs.index(name) - len(outputs) if name in outputs else 0,
        is_placed=name in [each.name() for each in instance.roots],
    )


def _stage(func: Any, at: int, names: _Names) -> Stage:
    variables = [each.name() for each in func.args()]
    left = list(map(_text, func.update_args(at - 1))) if at else variables
    values = func.update_values(at - 1) if at else func.values()
    reductions = [each.name() for each in func.rvars(at - 1)] if at else []
    dims = tuple(dim for dim, name in enumerate(variables) if left[dim] == name)
    right = Expression(", ".join(map(_text, values)), names.positions, names.variables)
    places = Expression(", ".join(left), names.positions, names.variables)
    # A Func may share its name with an intrinsic, so each call must also fit its callee.
    ranks = names.ranks[: names.positions[func.name()]]
    calls = (*right.accesses(), *places.accesses())
    is_whole = bool(reductions) and len(dims) == len(variables) and func.outputs() == 1
    return Stage(
        dims,
        tuple(each for each in calls if ranks[each.callee :][:1] == [len(each.indices)]),
        right.operations(),
        tuple(ReductionVar(names.variables[each], _UNKNOWN_EXTENT, False) for each in reductions),
        is_whole and right.accumulates(f"{func.name()}({', '.join(variables)})"),
        scatters=bool(places.accesses()),
    )


def _too_deep_to_inline(functions: Sequence[HalideFunc]) -> list[HalideFunc]:
    """Finds those whose callers would otherwise make too many calls. They must have bounds."""
    calls, found = [0] * len(functions), []
    accesses = (a for function in functions for stage in function.stages for a in stage.accesses)
    looked_up = {a.callee for a in accesses if any(index.is_data for index in a.indices)}
    for function in reversed(functions):
        count = max(1, calls[function.position])
        is_leaf = not (function.has_updates or any(stage.accesses for stage in function.stages))
        limit = 1 if function.has_updates else _MOST_INLINED_CALLS
        is_dear = count > limit and not is_leaf and function.position not in looked_up
        if is_dear or function.scanned:
            found.append(function)
            count = 1
        for stage in function.stages:
            for access in stage.accesses:
                calls[access.callee] += count * (1 + bool(stage.reductions))
    return found


def _sized(
    functions: Sequence[HalideFunc],
    funcs: Sequence[Any],
    names: _Names,
    statement: str,
    samples: Samples,
) -> tuple[HalideFunc, ...]:
    """Adds the extents, which go from the outputs to what they call."""
    loops = re.findall(r"for \(\S+?\.s\d+\.([^.,]+)[^,]*, .*, (\S+)\) {", statement)
    written = {names.variables.get(name): extent for name, extent in loops}
    arrays = samples.arrays[0]
    buffers = {port.name: array for port, array in zip(samples.arguments, arrays, strict=True)}
    extents = [[0] * len(each.variables) for each in functions]
    sized = []
    for function in reversed(functions):
        own, name = extents[function.position], funcs[function.position].name()
        if function.is_output:
            own = list(arrays[function.output].shape[::-1])
        elif function.is_input:
            own = list(buffers[name.partition("$")[0].removesuffix("_im")].shape[::-1])
        own = [each or _UNKNOWN_EXTENT for each in own]
        stages = tuple(
            replace(
                stage, reductions=tuple(_measured(r, written, buffers) for r in stage.reductions)
            )
            for stage in function.stages
        )
        for stage in stages:
            scope = dict(zip(function.variables, own, strict=True))
            scope |= {each.name: each.extent for each in stage.reductions}
            for access in stage.accesses:
                for dim, index in enumerate(access.indices):
                    reach = index.scale * max((scope.get(v, 1) for v in index.variables), default=1)
                    reach = (
                        (_LEVELS if access.indices[1:] else _UNKNOWN_EXTENT)
                        if index.is_data
                        else reach + max(0, index.offset or 0)
                    )
                    extents[access.callee][dim] = max(extents[access.callee][dim], int(reach), 1)
        sized.append(replace(function, extents=tuple(own), stages=stages))
    return tuple(reversed(sized))


def _measured(
    reduction: ReductionVar, written: Mapping[str | None, str], buffers: Mapping[str, Array]
) -> ReductionVar:
    """Reads an extent off the reference's loop."""
    extent = written.get(reduction.name, "")
    if extent.isdigit():
        return replace(reduction, extent=int(extent), is_constant=True)
    name, _, dim = extent.partition(".extent.")
    if name in buffers and dim.isdigit():
        return replace(reduction, extent=buffers[name].shape[-1 - int(dim)])
    if name in buffers and not buffers[name].ndim:
        return replace(reduction, extent=max(1, int(buffers[name])))
    return reduction
