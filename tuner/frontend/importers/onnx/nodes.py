"""Reads and writes the nodes of an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from iree.compiler import ir
from onnx import helper, numpy_helper

from dispatch_ir.sample import Array

STANDARD_DOMAINS = ("", "ai.onnx")
MICROSOFT = "com.microsoft"


def opset_of(model: onnx.ModelProto) -> int | None:
    """Gives the version of the standard ops."""
    return next((o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS), None)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def builtin_type(imported: ir.Type) -> ir.Type:
    """Gives the type of a tensor for that which the importer gives it."""
    sizes, _, element = str(imported).removeprefix("!torch.vtensor<[").partition("],")
    return ir.Type.parse(f"tensor<{'x'.join([*sizes.split(','), element.lstrip('su')])}")


def inputs_of(node: onnx.NodeProto, count: int) -> list[str]:
    """Gives ``""`` for those that are left out."""
    return [*node.input, *[""] * count][:count]


class Editor:
    """Writes the nodes that take the place of others, and knows the graph's types and weights."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph, self.opset = model.graph, opset_of(model) or 0
        self.nodes: list[onnx.NodeProto] = []
        self._weights = {tensor.name: tensor for tensor in self.graph.initializer}
        values = (*self.graph.input, *self.graph.value_info, *self.graph.output)
        self._types = {value.name: value.type.tensor_type for value in values}
        self._names = {*self._weights, *(name for n in self.graph.node for name in n.output)}

    def shape(self, name: str) -> list[int] | None:
        """Gives a value's sizes, if all of them are known."""
        if name in self._weights:
            return list(self._weights[name].dims)
        if name not in self._types or not self._types[name].HasField("shape"):
            return None
        sizes = [dim.dim_value for dim in self._types[name].shape.dim]
        return sizes if all(size > 0 for size in sizes) else None

    def known_sizes(self, name: str) -> list[int]:
        """Gives 0 for each that is not, and no size if the rank is not known either."""
        dims = self._types[name].shape.dim if name in self._types else ()
        return self.shape(name) or [dim.dim_value for dim in dims]

    def dtype(self, name: str) -> np.dtype[Any]:
        weight = self._weights.get(name)
        code = weight.data_type if weight else self._types[name].elem_type
        return helper.tensor_dtype_to_np_dtype(code)

    def constant(self, value: Array | Sequence[int] | int) -> str:
        tensor = numpy_helper.from_array(np.asarray(value), self._fresh_name())
        self.graph.initializer.append(tensor)
        return str(tensor.name)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Adds a standard op with one result."""
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        """Adds one with several results."""
        results = [self._fresh_name() for _ in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, results, **attributes))
        return results

    def _fresh_name(self) -> str:
        name = f"tuner_{len(self._names)}"
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name
