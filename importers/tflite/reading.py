"""Reads a TFLite file, and imports it through Arm's converter to TOSA."""

import copy
import io
import re
import struct
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from iree.compiler import ir
from tosa_converter_for_tflite import TosaConverterOutputFormat, tflite_flatbuffer_to_tosa_mlir

from dispatch_ir.sample import Array
from importers.errors import ModelError
from importers.formats import Model, Port
from importers.signature import declare

_UNCONVERTED = re.compile(r'= "?(tfl?\.(?!no_value|pseudo_)\w+)')
"""The converter leaves such ops in, and no bindings can parse them."""
_SUBGRAPH_FIELDS = re.compile(r"(?i).*subgraph(index)?")

_TYPE_NAMES = {
    code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()
}
_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_KERNELS = (OpResolverType.BUILTIN_REF, OpResolverType.AUTO)
"""The reference kernels define an op. The default delegate also knows some custom ops."""


def convert(model: Model) -> bytes:
    """Imports a model. Without inputs, dynamic sizes become those that it was saved with."""
    return to_bytecode(read(model), model.path)


def read(model: Model) -> Any:
    """Gives a model whose first subgraph is the wanted function, static if all calls agree."""
    flat = unpack(model.path)
    _choose_signature(flat, model)
    _densify(flat, model.path)
    graph = flat.subgraphs[0]
    if (sizes := model.sizes(_ports(flat, "inputs"))) is not None:
        if any(len(set(axis)) > 1 for each in sizes for axis in each):
            return flat
        shapes = [tuple(axis[0] for axis in each) for each in sizes]
        if shapes != [tuple(graph.tensors[index].shape) for index in graph.inputs]:
            _resize(flat, shapes, model.path)
    for tensor in (tensor for graph in flat.subgraphs for tensor in graph.tensors):
        tensor.shapeSignature = None
    return flat


def to_bytecode(flat: Any, path: Path) -> bytes:
    flat = _with_builtin_ops(flat)
    with tempfile.NamedTemporaryFile(suffix=".tflite") as static:
        Path(static.name).write_bytes(pack(flat))
        try:
            module = ir.Module.parse(
                _to_tosa(static.name, TosaConverterOutputFormat.Bytecode), ir.Context()
            )
        except (RuntimeError, ValueError) as error:
            raise ModelError(f"cannot convert {path} to TOSA ({error})") from None
        except ir.MLIRError as error:
            text = _to_tosa(static.name, TosaConverterOutputFormat.Text).decode(errors="replace")
            cause = ", ".join(sorted(set(_UNCONVERTED.findall(text))))
            raise ModelError(
                f"{path} has an op that is not supported in this form: "
                f"{cause or error.error_diagnostics[0].message}"
            ) from None
    stream = io.BytesIO()
    with module.context, ir.Location.unknown():
        declare(
            module.body.operations[0].operation,
            _ports(flat, "inputs"),
            _ports(flat, "outputs"),
            keeps_state=any("is_mutable" in op.attributes for op in module.body),
        )
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def _with_builtin_ops(flat: Any) -> Any:
    """Gives a copy in which MediaPipe's transposed convolution is TFLite's, which has a bias."""
    flat, graph = copy.copy(flat), copy.copy(flat.subgraphs[0])
    flat.subgraphs, graph.operators = [graph, *flat.subgraphs[1:]], list(graph.operators or ())
    for position, op in enumerate(graph.operators):
        if op_name(flat, op) != "Convolution2DTransposeBias":
            continue
        kind = schema.BuiltinOperator.TRANSPOSE_CONV
        padding, across, down = struct.unpack_from("<3i", bytes(op.customOptions))
        sizes = np.array(graph.tensors[op.outputs[0]].shape, "<i4")
        flat.buffers = [*flat.buffers, schema.BufferT(sizes.view(np.uint8))]
        graph.tensors = [
            *graph.tensors,
            schema.TensorT([4], schema.TensorType.INT32, len(flat.buffers) - 1),
        ]
        flat.operatorCodes = [*flat.operatorCodes, schema.OperatorCodeT(kind, None, 3, kind)]
        image, filters, bias = op.inputs
        graph.operators[position] = schema.OperatorT(
            len(flat.operatorCodes) - 1,
            [len(graph.tensors) - 1, filters, image, bias],
            op.outputs,
            schema.BuiltinOptions.TransposeConvOptions,
            schema.TransposeConvOptionsT(padding - 1, across, down),
        )
    return flat


def _to_tosa(path: str, form: Any) -> bytes:
    output = io.BytesIO()
    tflite_flatbuffer_to_tosa_mlir(path, output, form)
    return output.getvalue()


def _choose_signature(flat: Any, model: Model) -> None:
    """Of several signatures, swaps the subgraph of the wanted one with the first."""
    signatures = {s.signatureKey.decode(errors="replace"): s for s in flat.signatureDefs or ()}
    if len(signatures) < 2:
        return
    if (name := (model.function or "main").removeprefix("@")) not in signatures:
        raise ModelError(
            f"{model.path} has several functions: pass --function with one of "
            f"{', '.join(signatures)}"
        )
    wanted, graphs = signatures[name].subgraphIndex, flat.subgraphs
    graphs[0], graphs[wanted] = graphs[wanted], graphs[0]
    options = (op.builtinOptions for graph in graphs for op in graph.operators or ())
    for holder in filter(None, (*signatures.values(), *options)):
        for field, index in vars(holder).items():
            if _SUBGRAPH_FIELDS.fullmatch(field):
                setattr(holder, field, {0: wanted, wanted: 0}.get(index, index))


def _densify(flat: Any, path: Path) -> None:
    """Has LiteRT expand sparse weights, and puts the results in the place of their ops."""
    graph, alone = flat.subgraphs[0], copy.copy(flat)
    if not (ops := [op for op in graph.operators or () if op_name(flat, op) == "DENSIFY"]):
        return
    alone.subgraphs, alone.signatureDefs = [schema.SubGraphT(graph.tensors, [], [], ops)], None
    try:
        dense = interpret(alone, [], [int(op.outputs[0]) for op in ops])
    except RuntimeError as error:
        raise ModelError(f"the sparse weights of {path} cannot be read: {error}") from None
    for op in ops:
        sparse, result = (graph.tensors[each[0]] for each in (op.inputs, op.outputs))
        flat.buffers.append(schema.BufferT(dense[int(op.outputs[0])].ravel().view(np.uint8)))
        result.buffer, sparse.buffer, sparse.sparsity = len(flat.buffers) - 1, 0, None
        graph.operators.remove(op)


def _resize(flat: Any, shapes: list[tuple[int, ...]], path: Path) -> None:
    """Has LiteRT work out every size, since a file saves all dynamic ones as 1."""
    graph = flat.subgraphs[0]
    made = [int(index) for op in graph.operators for index in op.outputs]
    try:
        found = interpret(flat, [np.zeros(shape) for shape in shapes], made)
    except RuntimeError as error:
        raise ModelError(f"the sizes in {path} and --input disagree: {error}") from None
    sizes = {index: value.shape for index, value in found.items()}
    for index, shape in (sizes | dict(zip(graph.inputs, shapes, strict=True))).items():
        graph.tensors[index].shape = list(shape)


def _ports(flat: Any, side: str) -> list[Port]:
    """A tensor has the name that the signature gives it, or else its own."""
    signatures = [each for each in flat.signatureDefs or () if not each.subgraphIndex]
    names = {
        each.tensorIndex: each.name for found in signatures for each in getattr(found, side) or ()
    }
    ports = []
    for index in getattr(flat.subgraphs[0], side):
        tensor = flat.subgraphs[0].tensors[index]
        declared = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
        name = (names.get(index) or tensor.name or b"").decode(errors="replace")
        shape = tuple(None if size < 0 else int(size) for size in declared)
        ports.append(Port(name, dtype_of(tensor).name, shape, example=tuple(tensor.shape)))
    return ports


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
        raise ModelError(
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
