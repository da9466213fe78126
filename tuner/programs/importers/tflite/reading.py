"""Reads a TFLite file, and imports it through Arm's converter to TOSA."""

import io
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from iree.compiler import ir
from tosa_converter_for_tflite import TosaConverterOutputFormat, tflite_flatbuffer_to_tosa_mlir

from tuner.errors import InputError
from tuner.programs.importers.formats import Model
from tuner.programs.importers.tflite.flatbuffer import dtype_of, interpret, pack, unpack
from tuner.programs.inputs import Parameter, bind_inputs, element_of
from tuner.programs.modules import parse

_UNCONVERTED = re.compile(r'= "?(tfl?\.(?!no_value|pseudo_)\w+)')
"""The converter leaves such ops in, and no bindings can parse them."""
_SUBGRAPH_FIELDS = re.compile(r"(?i).*subgraph(index)?")


def convert(model: Model) -> bytes:
    """Imports a model. Without inputs, dynamic sizes become those that it was saved with."""
    return to_bytecode(read(model), model.path)


def read(model: Model) -> Any:
    """Gives a model whose first subgraph is the wanted function, and has only static sizes."""
    flat = unpack(model.path)
    _choose_signature(flat, model)
    graph = flat.subgraphs[0]
    inputs = [graph.tensors[index] for index in graph.inputs]
    if model.inputs:
        given = bind_inputs(list(map(_parameter, inputs)), model.inputs, model.function or "main")
        if [list(each.shape) for each in given] != [tensor.shape for tensor in inputs]:
            _resize(flat, [each.shape for each in given], model.path)
    for tensor in (tensor for graph in flat.subgraphs for tensor in graph.tensors):
        tensor.shapeSignature = None
    return flat


def to_bytecode(flat: Any, path: Path) -> bytes:
    with tempfile.NamedTemporaryFile(suffix=".tflite") as static:
        Path(static.name).write_bytes(pack(flat))
        try:
            bytecode = _to_tosa(static.name, TosaConverterOutputFormat.Bytecode)
            parse(bytecode)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"cannot convert {path} to TOSA ({error})") from None
        except ir.MLIRError as error:
            text = _to_tosa(static.name, TosaConverterOutputFormat.Text).decode(errors="replace")
            cause = ", ".join(sorted(set(_UNCONVERTED.findall(text))))
            raise InputError(
                f"{path} has an op that is not supported in this form: "
                f"{cause or error.error_diagnostics[0].message}"
            ) from None
    return bytecode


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
        raise InputError(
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


def _resize(flat: Any, shapes: list[tuple[int, ...]], path: Path) -> None:
    """Has LiteRT work out every size, since a file saves all dynamic ones as 1."""
    graph = flat.subgraphs[0]
    made = [int(index) for op in graph.operators for index in op.outputs]
    try:
        found = interpret(flat, [np.zeros(shape) for shape in shapes], made)
    except RuntimeError as error:
        raise InputError(f"the sizes in {path} and --input disagree: {error}") from None
    sizes = {index: value.shape for index, value in found.items()}
    for index, shape in (sizes | dict(zip(graph.inputs, shapes, strict=True))).items():
        graph.tensors[index].shape = list(shape)


def _parameter(tensor: Any) -> Parameter:
    declared = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    shape = tuple(None if size < 0 else int(size) for size in declared)
    return Parameter(shape, element_of(dtype_of(tensor)), is_tensor=True)
