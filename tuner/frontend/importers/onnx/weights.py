"""The weights of an ONNX model: read from beside its file, or moved to a parameter archive."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from iree.compiler import ir
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from dispatch_ir import archives
from dispatch_ir.sample import Array
from tuner.errors import InputError
from tuner.frontend.importers.onnx.nodes import builtin_type

_NUMBERS = "fiu"


def load_weights(model: onnx.ModelProto, path: Path, most_elements: float = math.inf) -> None:
    """Reads those up to a size into the model."""
    for tensor in filter(uses_external_data, _tensors(model.graph)):
        if math.prod(tensor.dims) <= most_elements:
            tensor.raw_data = _mapped(tensor, path).tobytes()
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")


def archive_weights(model: onnx.ModelProto, path: Path, archive: Path) -> int:
    """Makes each large weight an input at the end, whose key is its number. Gives their count."""
    graph, arrays, kept = model.graph, dict[str, Array](), onnx.GraphProto()
    for tensor in graph.initializer:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        size = math.prod(tensor.dims) * dtype.itemsize
        if dtype.kind not in _NUMBERS or size < archives.LEAST_BYTES:
            kept.initializer.append(tensor)
            continue
        data = (
            _mapped(tensor, path) if uses_external_data(tensor) else numpy_helper.to_array(tensor)
        )
        if data.nbytes != size:
            raise InputError(f"cannot read the weights of {path}: {tensor.name} is truncated")
        arrays[str(len(arrays))] = data
        graph.input.append(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
    graph.ClearField("initializer")
    graph.initializer.extend(kept.initializer)
    archives.write_archive(archive, arrays)
    return len(arrays)


def load_from_archive(module: ir.Module, count: int) -> None:
    """Puts globals in the place of the arguments that ``archive_weights`` added."""
    [function] = module.body
    block = function.regions[0].blocks[0]
    with module.context, ir.Location.unknown():
        for key in map(str, reversed(range(count))):
            *_, argument = block.arguments
            kind = builtin_type(argument.type)
            with ir.InsertionPoint(function):
                archives.declare_parameter(f"weight{key}", key, kind)
            with ir.InsertionPoint.at_block_begin(block):
                loaded = archives.load_global(f"weight{key}", kind)
                cast = ir.Operation.create("torch_c.from_builtin_tensor", [argument.type], [loaded])
            argument.replace_all_uses_with(cast.result)
            block.erase_argument(len(block.arguments) - 1)
        signature = ir.FunctionType.get(
            [each.type for each in block.arguments], function.type.results
        )
        function.attributes["function_type"] = ir.TypeAttr.get(signature)


def _mapped(tensor: onnx.TensorProto, path: Path) -> Array:
    """Gives the bytes of an external tensor.

    ONNX's own loader refuses links, and a Hugging Face cache has nothing else. A link is followed
    here if it stays in the model's folder, or leads to where the model's own link does.
    """
    homes = (path.parent.resolve(), path.resolve().parent)
    try:
        place = ExternalDataInfo(tensor)
        file = (path.parent / place.location).resolve(strict=True)
        if not file.is_file() or not any(map(file.is_relative_to, homes)):
            raise ValueError(f"{place.location} is not a file in the model's folder")
        data = _whole(file)[place.offset or 0 :][: place.length or None]
        if len(data) < (place.length or 0):
            raise ValueError(f"{place.location} is truncated")
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise InputError(f"cannot read the weights of {path}: {error}") from None
    return data


def _whole(file: Path) -> Array:
    return np.asarray(np.memmap(file, np.uint8, "r")) if file.stat().st_size else np.zeros(0, "u1")


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        for inner in (attribute.g, *attribute.graphs):
            yield from _tensors(inner) if inner.node else ()
