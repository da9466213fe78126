"""Reads an ONNX file, and imports it through the importer that comes with IREE."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from iree.compiler import ir
from iree.compiler.extras import onnx_importer
from onnx import inliner
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from tuner.errors import InputError
from tuner.frontend.importers.formats import Model
from tuner.frontend.importers.onnx.nodes import MICROSOFT, STANDARD_DOMAINS, opset_of
from tuner.frontend.importers.onnx.repairs import inline_bodies, replace_known
from tuner.frontend.inputs import Parameter, bind_inputs, element_of
from tuner.frontend.modules import bytecode_of

_LEAST_OPSET = 17
"""IREE lowers the ops of older opsets only in part."""
_SHAPE_DATA_ELEMENTS = 128
"""Shape inference reads small tensors, such as the sizes that a Reshape takes."""


def convert(model: Model) -> bytes:
    """Imports a model as ``@main``."""
    proto = prepared(read(model), model)
    load_weights(proto, model.path)
    return to_bytecode(proto, model.path)


def read(model: Model) -> onnx.ModelProto:
    """Gives a model at the sizes of its inputs.

    Large external weights must wait, as ONNX's tools take no model that holds over 2 GB.
    """
    proto = _load(model.path)
    if model.inputs is not None:
        _fix_sizes(proto.graph, model.inputs)
    load_weights(proto, model.path, _SHAPE_DATA_ELEMENTS)
    return proto


def prepared(proto: onnx.ModelProto, model: Model) -> onnx.ModelProto:
    """Gives a model in the ops that IREE is to import, with the types of all its values."""
    try:
        proto = inliner.inline_local_functions(proto, True) if proto.functions else proto
        proto = _typed(_upgraded(proto))
        for op in model.repairs:
            proto = _typed(inline_bodies(proto, [op]))
        while replace_known(proto):  # Each round shows the shapes that the next may need.
            proto = _typed(proto)
        return proto
    except onnx.shape_inference.InferenceError as error:
        raise InputError(f"the sizes in {model.path} and --input disagree: {error}") from None
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot import {model.path}: {' '.join(str(error).split())}") from None


def to_bytecode(proto: onnx.ModelProto, path: Path) -> bytes:
    try:
        info = onnx_importer.ModelInfo(proto)
        module = info.create_module(context=ir.Context())
        onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
        module.operation.verify()
    except (onnx_importer.OnnxImportError, ir.MLIRError) as error:
        raise InputError(f"cannot import {path}: {' '.join(str(error).split())}") from None
    return bytecode_of(module)


def _typed(proto: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.shape_inference.infer_shapes(proto, data_prop=True)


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
    """Gives the inputs their sizes, and forgets all others that can be inferred again."""
    named: dict[str, int] = {}
    inputs = bind_inputs([parameter_of(each) for each in graph.input], spellings, "main")
    for value, given in zip(graph.input, inputs, strict=True):
        for dim, size in zip(value.type.tensor_type.shape.dim, given.shape, strict=True):
            if dim.dim_param.isidentifier() and named.setdefault(dim.dim_param, size) != size:
                sizes = f"{named[dim.dim_param]} and {size}"
                raise InputError(f"--input gives the size '{dim.dim_param}' as both {sizes}")
            dim.dim_value = size
    if not any(None in each.parameter.shape for each in inputs):
        return
    opaque = {name for n in graph.node if n.domain not in STANDARD_DOMAINS for name in n.output}
    kept = onnx.GraphProto(value_info=[v for v in graph.value_info if v.name in opaque])
    graph.ClearField("value_info")
    graph.value_info.extend(kept.value_info)
    for value in (*graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if value.name in opaque and dim.dim_param in named:
                dim.dim_value = named[dim.dim_param]
            elif value.name not in opaque or dim.dim_param:
                dim.Clear()


def parameter_of(value: onnx.ValueInfoProto) -> Parameter:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        raise InputError(f"the model's input '{value.name}' is not a tensor of known rank")
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    return Parameter(
        shape, element_of(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)), True
    )


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model that the converter refuses is left as it is, since IREE may still take it."""
    if (opset_of(model) or _LEAST_OPSET) >= _LEAST_OPSET:
        return model
    for node in model.graph.node:  # onnxruntime had this op before ONNX did.
        if node.op_type == "LayerNormalization":
            node.domain = MICROSOFT
    if all(each.domain != MICROSOFT for each in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid(MICROSOFT, 1))
    try:
        return onnx.version_converter.convert_version(model, _LEAST_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError):
        return model


def load_weights(model: onnx.ModelProto, path: Path, most_elements: float = math.inf) -> None:
    """Reads those up to a size into the model.

    ONNX's own loader refuses links, and a Hugging Face cache has nothing else. A link is followed
    here if it stays in the model's folder, or leads to where the model's own link does.
    """
    homes = (path.parent.resolve(), path.resolve().parent)
    for tensor in filter(uses_external_data, _tensors(model.graph)):
        if math.prod(tensor.dims) > most_elements:
            continue
        try:
            place = ExternalDataInfo(tensor)
            file = (path.parent / place.location).resolve(strict=True)
            if not file.is_file() or not any(map(file.is_relative_to, homes)):
                raise ValueError(f"{place.location} is not a file in the model's folder")
            with file.open("rb") as data:
                data.seek(place.offset or 0)
                tensor.raw_data = data.read(place.length or -1)
            if len(tensor.raw_data) < (place.length or 0):
                raise ValueError(f"{place.location} is truncated")
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise InputError(f"cannot read the weights of {path}: {error}") from None
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        for inner in (attribute.g, *attribute.graphs):
            yield from _tensors(inner) if inner.node else ()
