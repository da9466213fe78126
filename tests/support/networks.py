"""Builds ONNX models op by op, and runs them on onnxruntime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Network:
    """``net.Relu(x)`` adds an op. Arrays among its operands become weights."""

    def __init__(self, opset=17):
        self.feed, self._nodes, self.weights, self._opset = {}, [], [], opset
        self._random = np.random.default_rng(0)

    def random(self, *shape, dtype=np.float32):
        if np.issubdtype(dtype, np.integer):
            limits = np.iinfo(dtype)
            return self._random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return self._random.standard_normal(shape).astype(dtype)

    def input(self, *shape, dtype=np.float32, data=None):
        name = f"input{len(self.feed)}"
        self.feed[name] = self.random(*shape, dtype=dtype) if data is None else data
        return name

    def __getattr__(self, op):
        def add(*operands, results=1, domain="", **attributes):
            names = [f"{op}{len(self._nodes)}_{n}" for n in range(results)]
            inputs = [each if isinstance(each, str) else self._weight(each) for each in operands]
            self._nodes.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
            return names[0] if results == 1 else names

        return add

    def _weight(self, value):
        array = np.float32(value) if isinstance(value, float) else value
        self.weights.append(np.asarray(array))
        return f"w{len(self.weights) - 1}"

    def save_dynamic(self, path: Path, results: list[str], axes: dict[str, dict[int, str]]):
        """Names some axes of the inputs, and leaves the sizes of the results open."""
        model = self._model(onnx.ValueInfoProto(name=results[0]))
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results[1:])
        for value in model.graph.input:
            for axis, name in axes.get(value.name, {}).items():
                value.type.tensor_type.shape.dim[axis].dim_param = name
        outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, self.feed)
        for value, array in zip(model.graph.output, outputs, strict=True):
            value.CopyFrom(_typed(value.name, array))
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
        onnx.save(model, path)

    def save(self, path: Path, result: str) -> np.ndarray:
        """Gives what onnxruntime computes from ``feed``."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.x64quantprecision", "1")
        untyped = self._model(onnx.ValueInfoProto(name=result)).SerializeToString()
        (expected,) = onnxruntime.InferenceSession(untyped, options).run(None, self.feed)
        onnx.save(self._model(_typed(result, expected)), path)
        return expected

    def _model(self, result):
        inputs = [_typed(*each) for each in self.feed.items()]
        weights = [numpy_helper.from_array(each, f"w{n}") for n, each in enumerate(self.weights)]
        graph = helper.make_graph(self._nodes, "net", inputs, [result], weights)
        versions = {"": self._opset} | {node.domain: 1 for node in self._nodes if node.domain}
        opsets = [helper.make_opsetid(*each) for each in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def _typed(name, array):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
    )
