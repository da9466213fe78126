"""ONNX, through the importer that comes with IREE."""

import math
from collections.abc import Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from iree.compiler import ir
from iree.compiler.extras import onnx_importer

from tuner.errors import InputError
from tuner.programs.inputs import Parameter, bind_inputs, element_of
from tuner.programs.modules import bytecode_of

_LEAST_OPSET = 17
"""IREE lowers the ops of older opsets only in part."""
_STANDARD_DOMAINS = ("", "ai.onnx")
_SHAPE_DATA_ELEMENTS = 128
"""Shape inference reads small tensors, such as the sizes that a Reshape takes."""


def convert(path: Path, inputs: Sequence[str] | None) -> bytes:
    """Imports a model as ``@main``. With ``inputs`` of ``None``, dynamic sizes stay dynamic."""
    model = _load(path)
    if inputs is not None:
        _fix_sizes(model.graph, inputs)
    try:
        _load_shape_data(model.graph, path.parent)
        model = onnx.shape_inference.infer_shapes(_upgraded(model), data_prop=True)
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise InputError(f"cannot read the weights of {path}: {error}") from None
    except onnx.shape_inference.InferenceError as error:
        raise InputError(f"the sizes in {path} and --input disagree: {error}") from None
    try:
        return _import(model)
    except (onnx_importer.OnnxImportError, ir.MLIRError) as error:
        raise InputError(f"cannot import {path}: {' '.join(str(error).split())}") from None


def _load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.opset_import or not model.graph.output:
        raise InputError(f"{path} is truncated, or is no ONNX model: copy or export it again")
    # Old models list their weights as inputs too.
    weights = {each.name for each in model.graph.initializer}
    for each in [each for each in model.graph.input if each.name in weights]:
        model.graph.input.remove(each)
    model.ir_version = max(model.ir_version, onnx.IR_VERSION_2019_1_22)
    model.graph.name = "main"
    return model


def _fix_sizes(graph: onnx.GraphProto, spellings: Sequence[str]) -> None:
    """Gives the inputs their sizes, and forgets all others so that they are inferred again."""
    named: dict[str, int] = {}
    inputs = bind_inputs([_parameter(each) for each in graph.input], spellings, "main")
    for value, given in zip(graph.input, inputs, strict=True):
        for dim, size in zip(value.type.tensor_type.shape.dim, given.shape, strict=True):
            if dim.dim_param.isidentifier() and named.setdefault(dim.dim_param, size) != size:
                sizes = f"{named[dim.dim_param]} and {size}"
                raise InputError(f"--input gives the size '{dim.dim_param}' as both {sizes}")
            dim.dim_value = size
    if any(None in each.parameter.shape for each in inputs):
        graph.ClearField("value_info")
        for value in graph.output:
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()


def _parameter(value: onnx.ValueInfoProto) -> Parameter:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        raise InputError(f"the model's input '{value.name}' is not a tensor of known rank")
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    return Parameter(
        shape, element_of(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)), True
    )


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model that the converter refuses is left as it is, since IREE may still take it."""
    versions = (each.version for each in model.opset_import if each.domain in _STANDARD_DOMAINS)
    if min(versions, default=_LEAST_OPSET) >= _LEAST_OPSET:
        return model
    try:
        return onnx.version_converter.convert_version(model, _LEAST_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError):
        return model


def _load_shape_data(graph: onnx.GraphProto, folder: Path) -> None:
    """Large weights must wait, as ONNX's tools take no model that holds over 2 GB."""
    for tensor in filter(onnx.external_data_helper.uses_external_data, graph.initializer):
        if math.prod(tensor.dims) <= _SHAPE_DATA_ELEMENTS:
            array = onnx.numpy_helper.to_array(tensor, str(folder))
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def _import(model: onnx.ModelProto) -> bytes:
    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=ir.Context())
    onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
    module.operation.verify()
    return bytecode_of(module)
