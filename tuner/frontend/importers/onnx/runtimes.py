"""Runs an ONNX model, and each of its ops, on the runtimes that define what they mean."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from dispatch_ir.sample import Array
from tuner.errors import InputError
from tuner.frontend.importers.formats import Model, SingleOp, disturbed, restored
from tuner.frontend.importers.onnx.reading import (
    parameter_of,
    prepared,
    read,
    to_bytecode,
)
from tuner.frontend.importers.onnx.repairs import has_body
from tuner.frontend.importers.onnx.weights import load_weights
from tuner.frontend.inputs import bind_inputs

_Feed = Mapping[str, Array]
_Runtime = Callable[[onnx.ModelProto, _Feed], Sequence[object]]

_KNOWN_IR_VERSION = 10
"""onnxruntime refuses the number of a newer format, whether or not the model needs that."""
_SHAPE_ELEMENTS = 16
_PROTOBUF_BYTES = 2**31 - 2**20


def outputs(model: Model, values: Sequence[Array], seeds: Sequence[int]) -> list[list[Array]]:
    """See ``Format``."""
    proto = read(model)
    load_weights(proto, model.path)
    weights = [numpy_helper.to_array(tensor) for tensor in proto.graph.initializer if any(seeds)]
    runs, feed = [], _feed(proto, model, values)
    for seed in sorted(seeds):
        random = np.random.default_rng(seed)
        for tensor, weight in zip(proto.graph.initializer, weights if seed else (), strict=False):
            if (changed := disturbed(weight, random)) is not weight:
                tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))
        noisy = {name: disturbed(value, random) if seed else value for name, value in feed.items()}
        runs.append(_run(proto, noisy, model.path))
    return runs


def single_ops(model: Model, values: Sequence[Array], folder: Path) -> list[SingleOp]:
    """See ``Format``."""
    proto = prepared(read(model), model)
    load_weights(proto, model.path)
    graph, feed = proto.graph, _feed(proto, model, values)
    names = [name for node in graph.node for name in node.output if name]
    graph.ClearField("output")
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    known = {**feed, **dict(zip(names, _run(proto, feed, model.path), strict=True))}
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    is_data = dict.fromkeys(feed, True)
    distinct: dict[object, SingleOp] = {}
    for node in graph.node:
        operands = {
            n: v for n in _operands(node) if (v := known.get(n, weights.get(n))) is not None
        }
        varies = any(map(is_data.get, operands)) and node.op_type not in ("Shape", "Size")
        is_data |= dict.fromkeys(node.output, varies)
        fed = {name: value for name, value in operands.items() if is_data.get(name)}
        key = (node.op_type, str(node.attribute), *map(_likeness, operands.values()))
        if key not in distinct and node.op_type != "Constant":
            results = {name: known[name] for name in node.output if name}
            alone = _alone(proto, node, operands, fed, results)
            file = folder / f"{len(distinct)}.mlirbc"
            with contextlib.suppress(InputError):
                file.write_bytes(to_bytecode(prepared(alone, Model(model.path)), model.path))
            distinct[key] = SingleOp(
                node.op_type,
                file if file.exists() else None,
                tuple(fed.values()),
                (tuple(results.values()), *_second_opinion(alone, fed)),
                has_body(proto, node.op_type),
            )
    return list(distinct.values())


def _feed(proto: onnx.ModelProto, model: Model, values: Sequence[Array]) -> _Feed:
    """IREE's integers have no sign."""
    inputs = bind_inputs(list(map(parameter_of, proto.graph.input)), model.inputs or (), "main")
    feed: dict[str, Array] = {}
    for declared, given, value in zip(proto.graph.input, inputs, values, strict=True):
        dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        feed[declared.name] = restored(given, value).astype(dtype)
    return feed


def _run(proto: onnx.ModelProto, feed: _Feed, path: Path) -> list[Array]:
    complaints = []
    for runtime in (_on_onnxruntime, _on_reference):
        try:
            return [_array(value) for value in runtime(proto, feed)]
        except Exception as error:  # Neither has a class for its errors.
            complaints.append(" ".join(str(error).split()))
    raise InputError(
        f"{path} cannot be checked, as onnxruntime does not run it: if it needs particular values, "
        f"give them as --input @FILE.npy ({complaints[0]})"
    )


def _array(value: object) -> Array:
    """A sequence stays whole, in an array of no rank."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    holder = np.empty((), object)
    holder[()] = value
    return holder


def _on_onnxruntime(proto: onnx.ModelProto, feed: _Feed) -> Sequence[object]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    for node in (each for each in proto.graph.node if each.op_type == "MatMulNBits"):
        for attribute in (each for each in node.attribute if each.name == "accuracy_level"):
            attribute.i = 0  # It allows rounding the activations, and does not ask for that.
    proto.ir_version = min(proto.ir_version, _KNOWN_IR_VERSION)
    with tempfile.TemporaryDirectory() as folder:
        source: bytes | str = f"{folder}/model.onnx"
        if sum(len(tensor.raw_data) for tensor in proto.graph.initializer) < _PROTOBUF_BYTES:
            source = proto.SerializeToString()
        else:
            onnx.save(proto, f"{folder}/model.onnx", save_as_external_data=True)
            onnx.load_external_data_for_model(proto, folder)
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        return list(session.run(None, feed))


def _on_reference(proto: onnx.ModelProto, feed: _Feed) -> Sequence[object]:
    return list(ReferenceEvaluator(proto).run(None, dict(feed)))


def _second_opinion(alone: onnx.ModelProto, feed: _Feed) -> list[tuple[Array, ...]]:
    """Where a CPU lacks VNNI, onnxruntime's integer products saturate."""
    if (
        alone.graph.node[0].op_type.startswith("QLinear")
        or "Integer" in alone.graph.node[0].op_type
    ):
        with contextlib.suppress(Exception):
            return [tuple(map(_array, _on_reference(alone, feed)))]
    return []


def _operands(node: onnx.NodeProto) -> Iterator[str]:
    """Includes what the graphs inside a node refer to."""
    yield from node.input
    for attribute in node.attribute:
        for inner in (inner for graph in (attribute.g, *attribute.graphs) for inner in graph.node):
            yield from _operands(inner)


def _likeness(value: Array) -> object:
    """Small integers may be axes or sizes, and then are a part of what an op does."""
    is_setting = value.dtype.kind == "i" and value.size <= _SHAPE_ELEMENTS
    return value.dtype, value.shape, is_setting and value.tobytes()


def _alone(
    proto: onnx.ModelProto, node: onnx.NodeProto, operands: _Feed, fed: _Feed, results: _Feed
) -> onnx.ModelProto:
    def typed(values: _Feed) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for name, v in values.items()
        ]

    fixed = [
        numpy_helper.from_array(value, name)
        for name, value in operands.items()
        if name not in fed and value.dtype != object
    ]
    graph = helper.make_graph([node], "main", typed(fed), typed(results), fixed)
    return helper.make_model(graph, opset_imports=proto.opset_import, ir_version=proto.ir_version)
