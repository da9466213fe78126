"""Reads an ONNX file, and imports it through the importer that comes with IREE."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import onnx
from google.protobuf.message import DecodeError
from iree.compiler import ir
from iree.compiler.extras import onnx_importer
from onnx import inliner

from dispatch_ir.storage import element_of
from tuner.errors import InputError
from tuner.frontend.importers.formats import Model
from tuner.frontend.importers.onnx.caches import fix_caches, write_updates
from tuner.frontend.importers.onnx.nodes import MICROSOFT, STANDARD_DOMAINS, opset_of
from tuner.frontend.importers.onnx.repairs import inline_bodies, replace_known
from tuner.frontend.importers.onnx.weights import archive_weights, load_from_archive, load_weights
from tuner.frontend.inputs import Parameter, bind_inputs, varying_axes
from tuner.frontend.modules import bytecode_of

_LEAST_OPSET = 17
"""IREE lowers the ops of older opsets only in part."""
_SHAPE_DATA_ELEMENTS = 128
"""Shape inference reads small tensors, such as the sizes that a Reshape takes."""


def convert(model: Model) -> bytes:
    """Imports a model as ``@main``."""
    proto = read(model, for_iree=True)
    archived = archive_weights(proto, model.path, model.archive) if model.archive else 0
    proto = prepared(proto, model)
    load_weights(proto, model.path)
    return to_bytecode(
        _with_symbolic_shapes(proto) if model.others else proto, model.path, archived
    )


def _with_symbolic_shapes(proto: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX's own inference loses static sizes beside dynamic ones, and IREE then fails."""
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    bare = onnx.ModelProto()
    bare.CopyFrom(proto)
    bare.graph.ClearField("value_info")
    for dim in (dim for value in bare.graph.output for dim in value.type.tensor_type.shape.dim):
        dim.Clear()
    with contextlib.suppress(Exception):  # It has no class for its errors, and IREE may do without.
        return (
            cast(onnx.ModelProto, SymbolicShapeInference.infer_shapes(bare, auto_merge=True))
            or proto
        )
    return proto


def read(model: Model, *, for_iree: bool = False) -> onnx.ModelProto:
    """Gives a model at the sizes of its inputs.

    Large external weights must wait, as ONNX's tools take no model that holds over 2 GB.
    """
    proto = _load(model.path)
    if model.fixed_cache:
        fix_caches(proto, model.path, for_iree=for_iree)
    if model.inputs is not None:
        _fix_sizes(proto.graph, model.calls)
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


def to_bytecode(proto: onnx.ModelProto, path: Path, archived: int = 0) -> bytes:
    """``archived`` counts the last inputs, which are weights."""
    try:
        info = onnx_importer.ModelInfo(proto)
        module = info.create_module(context=ir.Context())
        onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
        write_updates(module, proto.graph)
        load_from_archive(module, archived)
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


def _fix_sizes(graph: onnx.GraphProto, calls: Sequence[Sequence[str]]) -> None:
    """Gives the inputs the sizes that all calls share, and forgets those that can be inferred."""
    parameters = [parameter_of(each) for each in graph.input]
    varying, inputs = varying_axes(parameters, calls), bind_inputs(parameters, calls[0], "main")
    named: dict[str, tuple[int, ...]] = {}
    for position, (value, given) in enumerate(zip(graph.input, inputs, strict=True)):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            name, sizes = dim.dim_param, varying.get((position, axis), (given.shape[axis],))
            if name.isidentifier() and named.setdefault(name, sizes) != sizes:
                both = " and ".join("/".join(map(str, each)) for each in (named[name], sizes))
                raise InputError(f"--input gives the size '{name}' as both {both}")
            if sizes[1:]:
                dim.dim_param = f"size_{'_'.join(map(str, sizes))}"
            else:
                dim.dim_value = sizes[0]
    if not any(None in each.parameter.shape for each in inputs):
        return
    opaque = {name for n in graph.node if n.domain not in STANDARD_DOMAINS for name in n.output}
    kept = onnx.GraphProto(value_info=[v for v in graph.value_info if v.name in opaque])
    graph.ClearField("value_info")
    graph.value_info.extend(kept.value_info)
    for value in (*graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if value.name in opaque and len(named.get(dim.dim_param, ())) == 1:
                dim.dim_value = named[dim.dim_param][0]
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
