"""A TFLite file as objects that can be changed, and LiteRT's interpreter for them."""

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from executors.sample import Array
from tuner.errors import InputError

_TYPE_NAMES = {
    code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()
}
_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_KERNELS = (OpResolverType.BUILTIN_REF, OpResolverType.AUTO)
"""The reference kernels define an op. The default delegate also knows some custom ops."""


def unpack(path: Path) -> Any:
    """Gives a model that holds all its weights."""
    data = path.read_bytes()
    try:
        if not schema.Model.ModelBufferHasIdentifier(data, 0):
            raise ValueError("no file identifier")
        flat = schema.ModelT.InitFromPackedBuf(data, 0)
        for buffer in flat.buffers:
            if buffer.offset > 1:
                buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        for tensor in (tensor for graph in flat.subgraphs for tensor in graph.tensors):
            tensor.shape = [] if tensor.shape is None else [int(size) for size in tensor.shape]
            if tensor.quantization and len(tensor.shape) == 1:  # Old converters gave the filter's.
                tensor.quantization.quantizedDimension = 0
    except (struct.error, ValueError, TypeError, IndexError):
        raise InputError(
            f"{path} is truncated, or is no TFLite model: copy or convert it again"
        ) from None
    return flat


def pack(flat: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(flat.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def dtype_of(tensor: Any) -> np.dtype[Any]:
    name: str = _TYPE_NAMES[tensor.type]
    return np.dtype(name)


def op_name(flat: Any, op: Any) -> str:
    code = flat.operatorCodes[op.opcodeIndex]
    custom: str = (code.customCode or b"").decode(errors="replace")
    return custom or _OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def interpret(flat: Any, values: Sequence[Array], wanted: Sequence[int]) -> Mapping[int, Array]:
    """Runs the first subgraph at the sizes of some inputs, and gives some of its tensors.

    Raises:
        RuntimeError: With LiteRT's complaint.
    """
    graph, complaints = flat.subgraphs[0], []
    results, graph.outputs = graph.outputs, list(dict.fromkeys([*graph.outputs, *wanted]))
    content, graph.outputs = pack(flat), results
    for kernels in _KERNELS:
        try:
            runtime = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
            for index, value in zip(graph.inputs, values, strict=True):
                runtime.resize_tensor_input(index, value.shape)
            runtime.allocate_tensors()
            for index, value in zip(graph.inputs, values, strict=True):
                runtime.set_tensor(index, value.astype(dtype_of(graph.tensors[index])))
            runtime.invoke()
            return {index: np.asarray(runtime.get_tensor(index)) for index in wanted}
        except (RuntimeError, ValueError) as error:
            complaints.append(" ".join(str(error).split()))
    raise RuntimeError(complaints[-1])
