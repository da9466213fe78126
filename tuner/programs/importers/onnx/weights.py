"""Weights that an ONNX model keeps in other files."""

import math
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from tuner.errors import InputError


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
