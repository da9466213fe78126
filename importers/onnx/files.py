"""Reads an ONNX file, and maps the weights that lie beside it."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
from google.protobuf.message import DecodeError
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass

from dispatch_ir.sample import Array
from importers.errors import ModelError
from importers.formats import Port

_DEEPEST = 32
"""protobuf reads messages 100 deep, of which a subgraph takes three."""


def load(path: Path) -> onnx_ir.Model:
    try:
        model = onnx_ir.load(path, format="protobuf")
        is_whole = bool(model.opset_imports and model.graph.outputs)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise ModelError(
                f"{path} nests graphs deeper than protobuf's limit of {_DEEPEST}"
            ) from None
        is_whole = False
    except onnx_ir.serde.SerdeError as error:
        raise ModelError(f"{path} is no valid ONNX model: {_root_of(error)}") from None
    if not is_whole:
        raise ModelError(f"{path} is truncated, or is no ONNX model: copy or export it again")
    return tidied(model, path)


def tidied(model: onnx_ir.Model, path: Path) -> onnx_ir.Model:
    """Gives a model whose nodes are in order and all needed, with no functions of its own."""
    for value in [each for each in model.graph.inputs if each.is_initializer()]:
        model.graph.inputs.remove(value)  # Old models list their weights as inputs too.
    try:
        model = InlinePass()(model).model if model.functions else model
        model.graph.sort()
    except (ValueError, onnx_ir.passes.PassError) as error:
        raise ModelError(f"{path} is no valid ONNX model: {_root_of(error)}") from None
    return RemoveUnusedNodesPass()(model).model


def _root_of(error: BaseException) -> BaseException:
    return _root_of(error.__cause__) if error.__cause__ else error


def port_of(value: onnx_ir.Value) -> Port:
    """Describes an input."""
    if not isinstance(value.type, onnx_ir.TensorType) or value.dtype == onnx_ir.DataType.STRING:
        raise ModelError(f"the model's input '{value.name}' is no tensor of numbers: make it one")
    require_whole_bytes(value, value.type.dtype.numpy())
    return Port(
        value.name or "",
        value.type.dtype.numpy().name,
        sizes_in(value),
        is_ranked=value.shape is not None,
    )


def require_whole_bytes(value: onnx_ir.Value, dtype: np.dtype[Any]) -> None:
    if onnx_ir.DataType.from_numpy(dtype).bitwidth < 8:
        raise ModelError(
            f"the model's '{value.name}' is of {dtype}, and no input or output can be narrower "
            "than a byte: cast it inside the model"
        )


def sizes_in(value: onnx_ir.Value) -> tuple[int | str | None, ...]:
    return tuple(
        (n if n > 0 else None) if isinstance(n, int) else n.value for n in value.shape or ()
    )


def array_of(tensor: onnx_ir.TensorProtocol, path: Path) -> Array:
    """Gives a tensor of the model at a path."""
    try:
        if not isinstance(tensor, onnx_ir.ExternalTensor):
            return tensor.numpy()
        data = _mapped(tensor, path)
        if tensor.dtype.bitwidth < 8:
            return onnx_ir.PackedTensor(data, tensor.dtype, shape=tensor.shape).numpy()
        return data.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read the weights of {path}: {error}") from None


def _mapped(tensor: onnx_ir.ExternalTensor, path: Path) -> Array:
    """ONNX's own loader refuses links, and a Hugging Face cache has nothing else.

    Here a link may stay in the model's folder, or lead to where the model's own link does.
    """
    homes = (path.parent.resolve(), path.resolve().parent)
    file = (path.parent / tensor.location).resolve(strict=True)
    if not file.is_file() or not any(map(file.is_relative_to, homes)):
        raise ValueError(f"{tensor.location} is not a file in the model's folder")
    data = _whole(file)[tensor.offset or 0 :][: tensor.nbytes]
    if len(data) < tensor.nbytes:
        raise ValueError(f"{tensor.location} is truncated")
    return data


def _whole(file: Path) -> Array:
    return np.asarray(np.memmap(file, np.uint8, "r")) if file.stat().st_size else np.zeros(0, "u1")
