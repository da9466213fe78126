"""Runs an ONNX model, and each of its ops, on the runtimes that define what they mean."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from dispatch_ir.sample import Array
from importers.disturbance import disturbed
from importers.errors import ModelError
from importers.formats import Calls, Model, Runs, SingleOp, not_run
from importers.onnx.caches import caches_in
from importers.onnx.conversion import to_bytecode
from importers.onnx.files import array_of, load, port_of
from importers.onnx.graphs import layer_of
from importers.onnx.replay import replay_draws

_Feed = Mapping[str, Array]

_KNOWN_IR_VERSION = 10
"""onnxruntime refuses the number of a newer format, whether or not the model needs that."""
_SHAPE_ELEMENTS = 16
_LARGE_BYTES = 1 << 16
_APPROXIMATED = ("Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "Mish", "Elu", "Sin", "Cos", "Log")
_ROUNDING = ("Quantize", "QLinear", "QGemm")


def outputs(model: Model, calls: Calls) -> Runs:
    """See ``Format``."""
    source, seeds = _as_defined(model), [seed for _, seed in calls]
    weights = {
        each: each.const_value.numpy()
        for each in _weights(source)
        if any(seeds) and each.const_value
    }
    runs = []
    for values, seed in calls:
        random, feed = np.random.default_rng(seed), _feed(source, model, values)
        for value, array in weights.items() if seed else ():
            if (changed := disturbed(array, random)) is not array:
                value.const_value = onnx_ir.tensor(changed)
        noisy = {name: disturbed(value, random) if seed else value for name, value in feed.items()}
        runs.append(_run(source, noisy, model.path))
    for cache in caches_in(source.graph, model.path) if model.fixed_cache else ():
        for run, (values, _) in zip(runs, calls, strict=True):
            run[cache.output] = cache.refilled(values[cache.input], run[cache.output])
    return Runs(runs)


def peer(model: Model, values: Sequence[Array], threads: int) -> Callable[[], object]:
    """See ``Format``."""
    source, options = _loaded(model.path), onnxruntime.SessionOptions()
    options.intra_op_num_threads, feed = threads, _feed(source, model, values)
    try:
        call = partial(_session(source, options).run, None, feed)
        call()
    except Exception as error:  # It has no class for its errors.
        raise not_run(model.path, "onnxruntime", error) from None
    return call


def single_ops(model: Model, values: Sequence[Array], folder: Path) -> list[SingleOp]:
    """See ``Format``. What follows from weights and sizes alone is left out."""
    source = _as_defined(model)
    graph, feed = source.graph, _feed(source, model, values)
    graph.outputs[:] = [value for node in graph for value in node.outputs if value.name]
    known = dict(zip(graph.outputs, _run(source, feed, model.path), strict=True))
    known |= {value: feed[value.name or ""] for value in graph.inputs}
    known |= {x: x.const_value.numpy() for x in graph.initializers.values() if x.const_value}
    data, distinct = set(graph.inputs), dict[object, SingleOp]()
    for node in graph:
        operands = {x: known[x] for x in _operands(node) if x in known}
        if data.isdisjoint(operands) or node.op_type in ("Shape", "Size"):
            continue
        data.update(node.outputs)
        key = (
            node.op_type,
            repr(dict(node.attributes)),
            *(_likeness(a, x in data) for x, a in operands.items()),
        )
        if key not in distinct and all(each.dtype != object for each in operands.values()):
            fed = {x.name or "": array for x, array in operands.items() if x in data}
            alone, file = _alone(source, node, operands, fed), folder / f"{len(distinct)}.mlirbc"
            with contextlib.suppress(ModelError):
                file.write_bytes(to_bytecode(alone, Model(model.path)))
            results = tuple(known[each] for each in node.outputs if each.name)
            distinct[key] = SingleOp(
                f"{node.op_type} of layer '{layer_of(node)}'",
                file if file.exists() else None,
                tuple(fed.values()),
                (results, *_second_opinion(alone, fed)),
                any(word in node.op_type for word in _ROUNDING),
            )
    return list(distinct.values())


def _loaded(path: Path) -> onnx_ir.Model:
    source = load(path)
    source.ir_version = min(max(source.ir_version, 4), _KNOWN_IR_VERSION)
    for value in _weights(source):
        if isinstance(tensor := value.const_value, onnx_ir.ExternalTensor):
            value.const_value = onnx_ir.tensor(array_of(tensor, path), tensor.dtype)
    return source


def _as_defined(model: Model) -> onnx_ir.Model:
    """Gives a model the random numbers that its module draws."""
    source = _loaded(model.path)
    replay_draws(source)
    return source


def _weights(source: onnx_ir.Model) -> Iterator[onnx_ir.Value]:
    return (value for graph in source.graphs() for value in graph.initializers.values())


def _feed(source: onnx_ir.Model, model: Model, values: Sequence[Array]) -> _Feed:
    """IREE's integers have no sign."""
    arrays = list(values)
    for cache in caches_in(source.graph, model.path) if model.fixed_cache else ():
        arrays[cache.input] = cache.past(values[cache.input], len(values[-1]))
    return {
        declared.name or "": np.asarray(array, port_of(declared).dtype)
        for declared, array in zip(source.graph.inputs, arrays, strict=False)
    }


def _run(source: onnx_ir.Model, feed: _Feed, path: Path) -> list[Array]:
    """ONNX's reference stands in for a model that onnxruntime cannot load or be passed."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    is_plain = all(
        array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1 for array in feed.values()
    )
    session = None
    try:
        session = _session(source, options)
        return list(map(_array, session.run(None, feed)))
    except Exception as error:  # Neither has a class for its errors.
        if session is None or not is_plain or "numpy" in str(error).lower():
            with contextlib.suppress(Exception):
                return list(map(_array, _on_reference(source, feed)))
        raise not_run(path, "onnxruntime", error) from None


def _array(value: object) -> Array:
    """A sequence stays whole, in an array of no rank."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    holder = np.empty((), object)
    holder[()] = value
    return holder


def _session(source: onnx_ir.Model, options: Any) -> Any:
    """Hands large weights over as arrays, since a protobuf holds only 2 GB."""
    tensors = {
        value: tensor
        for value in source.graph.initializers.values()
        if (tensor := value.const_value)
        and tensor.nbytes > _LARGE_BYTES
        and tensor.dtype.numpy().isbuiltin == 1
    }
    arrays = [
        onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(x.numpy()))
        for x in tensors.values()
    ]
    options.log_severity_level = 4
    options.add_external_initializers([value.name for value in tensors], arrays)
    try:
        for value, x in tensors.items():
            value.const_value = onnx_ir.ExternalTensor(
                "arrays",
                0,
                x.nbytes,
                x.dtype,
                shape=onnx_ir.Shape(x.shape.numpy()),
                name=value.name or "",
            )
        content = onnx_ir.to_proto(source).SerializeToString()
    finally:
        for value, x in tensors.items():
            value.const_value = x
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    session.arrays = arrays
    return session


def _on_reference(source: onnx_ir.Model, feed: _Feed) -> Sequence[object]:
    return list(ReferenceEvaluator(onnx_ir.to_proto(source)).run(None, dict(feed)))


def _second_opinion(alone: onnx_ir.Model, feed: _Feed) -> list[tuple[Array, ...]]:
    """Without VNNI onnxruntime's integer products saturate, and its curves err near zero."""
    name = alone.graph[0].op_type
    if name.startswith("QLinear") or "Integer" in name or name in _APPROXIMATED:
        with contextlib.suppress(Exception):
            return [tuple(map(_array, _on_reference(alone, feed)))]
    return []


def _operands(node: onnx_ir.Node) -> list[onnx_ir.Value]:
    """Includes what the graphs inside a node take from around it."""
    graphs = [
        each.as_graph()
        for each in node.attributes.values()
        if each.type is onnx_ir.AttributeType.GRAPH
    ]
    used = (
        x
        for inner in (node, *(n for graph in graphs for n in graph.all_nodes()))
        for x in inner.inputs
    )
    return [x for x in dict.fromkeys(used) if x is not None and x.graph is node.graph]


def _likeness(value: Array, is_data: bool) -> object:
    """Small integers may be axes or sizes, and then are a part of what an op does."""
    is_setting = value.dtype.kind == "i" and value.size <= _SHAPE_ELEMENTS
    return (
        value.dtype,
        tuple(min(n, 2) for n in value.shape),
        is_data,
        is_setting and value.tobytes(),
    )


def _alone(
    source: onnx_ir.Model, node: onnx_ir.Node, operands: Mapping[onnx_ir.Value, Array], fed: _Feed
) -> onnx_ir.Model:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in fed.items()
    ]
    fixed = [
        numpy_helper.from_array(array, x.name) for x, array in operands.items() if x.name not in fed
    ]
    results = [onnx.ValueInfoProto(name=each.name) for each in node.outputs if each.name]
    graph = helper.make_graph([onnx_ir.serde.serialize_node(node)], "main", inputs, results, fixed)
    opsets = [helper.make_opsetid(*each) for each in source.opset_imports.items()]
    return onnx_ir.from_proto(
        helper.make_model(graph, opset_imports=opsets, ir_version=source.ir_version)
    )
