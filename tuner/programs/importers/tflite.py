"""TFLite, through Arm's converter to TOSA."""

import io
import re
import struct
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from iree.compiler import ir
from tosa_converter_for_tflite import TosaConverterOutputFormat, tflite_flatbuffer_to_tosa_mlir

from tuner.errors import InputError
from tuner.programs.inputs import Parameter, bind_inputs, element_of
from tuner.programs.modules import parse

_UNCONVERTED = re.compile(r'= "?(tfl?\.(?!no_value|pseudo_)\w+)')
"""The converter leaves such ops in, and no bindings can parse them."""
_TYPE_NAMES = {
    code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()
}


def convert(path: Path, inputs: Sequence[str] | None) -> bytes:
    """Imports a model. Without ``inputs``, dynamic sizes become those that it was saved with."""
    data = bytearray(path.read_bytes())
    try:
        _fix_sizes(_main_graph(data), inputs or ())
    except (struct.error, ValueError, TypeError, IndexError):
        raise InputError(
            f"{path} is truncated, or is no TFLite model: copy or convert it again"
        ) from None
    with tempfile.NamedTemporaryFile(suffix=".tflite") as static:
        Path(static.name).write_bytes(data)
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


def _main_graph(data: bytearray) -> Any:
    """Gives a view through which ``data`` can be changed, and fails if it is cut off."""
    if not tflite.Model.ModelBufferHasIdentifier(data, 0):
        raise ValueError("no file identifier")
    model = tflite.Model.GetRootAs(data)
    for position in range(model.BuffersLength()):
        model.Buffers(position).DataAsNumpy()
    for position in range(model.OperatorCodesLength()):
        model.OperatorCodes(position).Version()
    return model.Subgraphs(0)


def _fix_sizes(graph: Any, spellings: Sequence[str]) -> None:
    """Makes every tensor static, taking a dynamic size to follow the input saved with the same."""
    tensors = [graph.Tensors(position) for position in range(graph.TensorsLength())]
    inputs = [tensors[graph.Inputs(position)] for position in range(graph.InputsLength())]
    resized: dict[int, int] = {}
    given = bind_inputs(list(map(_parameter, inputs)), spellings, "main") if spellings else ()
    for tensor, each in zip(inputs, given, strict=False):
        for axis in _dynamic_axes(tensor):
            if resized.setdefault(tensor.Shape(axis), each.shape[axis]) != each.shape[axis]:
                raise InputError(
                    "this TFLite model has several dynamic sizes, and --input can only change "
                    "them all alike: convert it with the sizes to tune for"
                )
    for tensor in tensors:
        for axis in _dynamic_axes(tensor):
            size = resized.get(tensor.Shape(axis), tensor.Shape(axis))
            tensor.ShapeAsNumpy()[axis] = tensor.ShapeSignatureAsNumpy()[axis] = size


def _dynamic_axes(tensor: Any) -> list[int]:
    return [at for at in range(tensor.ShapeSignatureLength()) if tensor.ShapeSignature(at) < 0]


def _parameter(tensor: Any) -> Parameter:
    dynamic = _dynamic_axes(tensor)
    shape = tuple(None if at in dynamic else tensor.Shape(at) for at in range(tensor.ShapeLength()))
    return Parameter(shape, element_of(np.dtype(_TYPE_NAMES[tensor.Type()])), is_tensor=True)
