"""Turns an ONNX model into a module, whose function is ``@main``."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir
from iree.compiler import ir

import importers.onnx.ops  # noqa: F401
from dispatch_ir.archives import write_archive
from dispatch_ir.sample import Array
from importers.errors import ModelError, ShapeError, UnsupportedError
from importers.formats import Model, Port
from importers.onnx.caches import USED, Cache, caches_in
from importers.onnx.files import array_of, load, port_of, require_whole_bytes, sizes_in
from importers.onnx.graphs import RefusedError, Scope, draws_in
from importers.signature import declare
from importers.tensors.emission import (
    DYNAMIC,
    builder,
    building,
    create,
    dense,
    element_type,
    require,
)
from importers.tensors.movement import narrow, resolved
from importers.tensors.scalars import Size, scalar
from importers.tensors.values import Tensor, constant


def convert(model: Model) -> bytes:
    """See ``Format``."""
    return to_bytecode(load(model.path), model)


def to_bytecode(source: onnx_ir.Model, model: Model, state: Sequence[Array] = ()) -> bytes:
    """Writes a model that has been read.

    Args:
        state: The first values of its last inputs, which the module keeps from its last outputs.
    """
    archived: dict[str, Array] | None = {} if model.archive else None
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            function = create("func.func", regions=1, sym_name=ir.StringAttr.get("main"))
        with building(module, function.regions[0].blocks.append(), archived):
            try:
                _write(function, source, model, state)
            except ShapeError as error:
                raise ModelError(
                    f"{model.path} does not take inputs of these sizes: {error}"
                ) from None
            except UnsupportedError as error:
                raise ModelError(f"{model.path} cannot be imported, as it works {error}") from None
        stream = io.BytesIO()
        module.operation.verify()
        module.operation.write_bytecode(stream)
    if model.archive and archived is not None:
        write_archive(model.archive, archived)
    return stream.getvalue()


def _write(
    function: ir.Operation, source: onnx_ir.Model, model: Model, state: Sequence[Array]
) -> None:
    graph, b, block = source.graph, builder(), function.regions[0].blocks[0]
    ports = list(map(port_of, graph.inputs[: len(graph.inputs) - len(state)]))
    caches = caches_in(graph, model.path) if model.fixed_cache else ()
    for cache in caches:
        ports[cache.input] = replace(ports[cache.input], cache=cache.output)
    ports += [USED] * bool(caches)
    arguments = _arguments(block, ports, model)
    kept = [
        b.computed(b.variable(f"state{n}", dense(constant(x))), x.shape, x.dtype)
        for n, x in enumerate(state)
    ]
    scope = Scope(source.opset_imports, partial(array_of, path=model.path), draws=draws_in(graph))
    steps: list[Size] = []
    try:
        if caches:
            results = _with_caches(scope, graph, arguments, caches, steps)
        else:
            results = scope.run(graph, [*arguments, *kept])
    except RefusedError:
        raise _refusal(model, scope.refusals) from None
    if scope.refusals:
        raise _refusal(model, scope.refusals)
    count, pasts = len(results) - len(state), {cache.output: cache.input for cache in caches}
    for n, (new, old) in enumerate(zip(results[count:], kept, strict=True)):
        b.assign(f"state{n}", b.tensor(resolved(new, old.shape)))
    outputs = []
    for position, (value, x) in enumerate(zip(graph.outputs, results[:count], strict=False)):
        if not isinstance(x, Tensor):
            raise ModelError(
                f"the model's output '{value.name}' is no tensor, and only those can be returned"
            )
        require_whole_bytes(value, x.dtype)
        outputs.append(Port(value.name or "", x.dtype.name, sizes_in(value), pasts.get(position)))
    values = [b.tensor(x) for x in results[:count]]
    create("func.return", [], values)
    kind = ir.FunctionType.get(
        [each.type for each in block.arguments], [each.type for each in values]
    )
    function.attributes["function_type"] = ir.TypeAttr.get(kind)
    keeps_state = any("is_mutable" in op.attributes for op in b.module.body)
    step = _place_of(steps[0], arguments) if len(set(steps)) == 1 else None
    declare(
        function, ports, outputs, keeps_state=keeps_state, metadata=source.metadata_props, step=step
    )


def _place_of(size: Size, arguments: Sequence[Tensor]) -> int | tuple[int, int] | None:
    """Gives a size as a number, or as the first axis of an input that has it."""
    places = ((n, x.shape.index(size)) for n, x in enumerate(arguments) if size in x.shape)
    return size if isinstance(size, int) else next(places, None)


def _arguments(block: ir.Block, ports: Sequence[Port], model: Model) -> list[Tensor]:
    """Axes that have one name, and the same size in each call, are one size."""
    sizes, b = model.sizes(ports), builder()
    named: dict[tuple[str, tuple[int, ...]], Size] = {}
    arguments = []
    for position, port in enumerate(ports):
        calls = (
            sizes[position] if sizes else [(n,) if isinstance(n, int) else () for n in port.shape]
        )
        shape = [each[0] if len(set(each)) == 1 else None for each in calls]
        dtype = np.dtype(port.dtype)
        kind = ir.RankedTensorType.get(
            [DYNAMIC if n is None else n for n in shape], element_type(dtype)
        )
        x = b.computed(block.add_argument(kind, ir.Location.unknown()), shape, dtype)
        names = port.shape if port.is_ranked else [None] * x.rank
        b.layer = port.name
        axes = zip(names, calls, x.shape, strict=True)
        arguments.append(
            resolved(
                x,
                [
                    named.setdefault((name, each), n)
                    if isinstance(name, str) and name.isidentifier()
                    else n
                    for name, each, n in axes
                ],
            )
        )
    return arguments


def _with_caches(
    scope: Scope,
    graph: onnx_ir.Graph,
    arguments: Sequence[Tensor],
    caches: Sequence[Cache],
    steps: list[Size],
) -> list[Any]:
    """Every node sees only the part of a buffer that is in use. ``steps`` gets what each gains."""
    *inputs, counter = arguments
    used, wholes = counter.shape[0], {}

    def update(cache: Cache, _: Tensor, new: Tensor) -> Tensor:
        wholes[cache.output], present = cache.updated(arguments[cache.input], used, new)
        steps.append(new.shape[cache.axis])
        return present

    for cache in caches:
        builder().layer = graph.inputs[cache.input].name or ""
        require(scalar(used) <= inputs[cache.input].shape[cache.axis], "the cache is full")
        inputs[cache.input] = narrow(inputs[cache.input], cache.axis, 0, used)
    results = replace(scope, overrides={each.node: partial(update, each) for each in caches}).run(
        graph, inputs
    )
    return [wholes.get(position, each) for position, each in enumerate(results)]


def _refusal(model: Model, refusals: Mapping[str, str]) -> ModelError:
    lines = [f"  {form}, in layer '{layer}'" for form, layer in refusals.items()]
    return ModelError("\n".join([f"{model.path} has ops that the tuner does not support:", *lines]))
