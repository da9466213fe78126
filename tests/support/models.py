"""Builds small ONNX and TFLite models, and gives what NumPy computes for them."""

from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import tflite
from onnx import TensorProto, helper, numpy_helper

from tests.support.commands import normal

WORDS, WIDTH = 50, 32
TABLE, WEIGHTS = normal((WORDS, WIDTH), (WIDTH, 48))


def write_onnx(path: Path, last_op: str = "Relu", domain: str = "", **saving) -> Path:
    """Saves an embedding and a dense layer, with an old opset and dynamic sizes."""
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["embedded"]),
        helper.make_node("MatMul", ["embedded", "weights"], ["product"]),
        helper.make_node(last_op, ["product"], ["result"], domain=domain),
    ]
    graph = helper.make_graph(
        nodes,
        "a tiny encoder",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, ["batch", "tokens"])],
        [helper.make_tensor_value_info("result", TensorProto.FLOAT, ["batch", "tokens", 48])],
        [numpy_helper.from_array(TABLE, "table"), numpy_helper.from_array(WEIGHTS, "weights")],
    )
    opsets = [helper.make_opsetid(each, 11) for each in sorted({"", domain})]
    onnx.save(helper.make_model(graph, opset_imports=opsets), path, **saving)
    return path


def onnx_result(ids: np.ndarray) -> np.ndarray:
    return np.maximum(TABLE[ids] @ WEIGHTS, 0)


def write_tflite(
    path: Path, op: int = tflite.BuiltinOperator.TANH, signature=(-1, WIDTH), shape=(1, WIDTH)
) -> Path:
    """Saves one op on a float tensor with a dynamic batch."""
    builder = flatbuffers.Builder()

    def table(kind, **fields):
        getattr(tflite, f"{kind}Start")(builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(builder, value)
        return getattr(tflite, f"{kind}End")(builder)

    def ints(*values):
        return builder.CreateNumpyVector(np.array(values, np.int32))

    def tables(*offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def tensor(name):
        shapes = {"Shape": ints(*shape), "ShapeSignature": ints(*signature)}
        return table("Tensor", Name=builder.CreateString(name), **shapes)

    graph = table(
        "SubGraph",
        Tensors=tables(tensor("input"), tensor("output")),
        Inputs=ints(0),
        Outputs=ints(1),
        Operators=tables(table("Operator", Inputs=ints(0), Outputs=ints(1))),
    )
    code = table("OperatorCode", BuiltinCode=op, DeprecatedBuiltinCode=min(op, 127))
    model = table(
        "Model",
        Version=3,
        OperatorCodes=tables(code),
        Subgraphs=tables(graph),
        Buffers=tables(table("Buffer")),
    )
    builder.Finish(model, b"TFL3")
    path.write_bytes(builder.Output())
    return path
