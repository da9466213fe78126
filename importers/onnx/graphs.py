"""Writes the nodes of an ONNX graph by their definitions, and gathers all that it must refuse."""

from __future__ import annotations

import itertools
import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from inspect import Parameter
from typing import Any

import onnx
import onnx_ir
from iree.compiler import ir
from onnx import helper, inliner

from dispatch_ir.sample import Array
from importers.errors import ShapeError, UnsupportedError
from importers.onnx.definitions import (
    DEFINITIONS,
    NOT_ATTRIBUTES,
    Definition,
    UnknownAxesError,
    from_end,
)
from importers.tensors.arithmetic import is_half, rounded, widened
from importers.tensors.control import RankError, branch
from importers.tensors.emission import builder
from importers.tensors.scalars import F32, I64, Scalar, scalar
from importers.tensors.values import Tensor, constant, static

_MOST_CASES, _MOST_FORKS = 120, 4
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_Kind = onnx_ir.AttributeType
_Results = Callable[[], Sequence[Tensor]]


class RefusedError(Exception):
    """A graph's results wait for a node that was refused."""


_REFUSED = object()
"""Stands for the results of such a node."""


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph can use.

    Attributes:
        array_of: Reads a tensor of the file.
        refusals: For each op and form that is refused, the first layer that has it.
        overrides: Gives the results of some nodes in place of their definitions.
        steps: The step of each loop that the graph lies in.
        draws: Numbers the random ops.
        forks: How many branches hold a copy of the nodes that follow them.
    """

    opsets: Mapping[str, int]
    array_of: Callable[[onnx_ir.TensorProtocol], Array]
    refusals: dict[str, str] = field(default_factory=dict)
    overrides: Mapping[onnx_ir.Node, Callable[..., Any]] = field(default_factory=dict)
    steps: tuple[Scalar, ...] = ()
    draws: Mapping[onnx_ir.Node, int] = field(default_factory=dict)
    forks: int = 0
    node: onnx_ir.Node | None = None
    values: ChainMap[object, Any] = field(default_factory=ChainMap)

    def run(self, graph: onnx_ir.Graph, inputs: Sequence[Any]) -> list[Any]:
        """Gives the results of a graph, which may use the values of the graphs around it.

        Raises:
            RefusedError: With the reasons in ``refusals``.
            ShapeError: That names a layer.
        """
        inner = replace(self, values=self.values.new_child())
        inner.values.update(zip(graph.inputs, inputs, strict=False))
        return inner._rest(graph, list(graph))

    def _rest(
        self, graph: onnx_ir.Graph, nodes: Sequence[onnx_ir.Node], first: _Results | None = None
    ) -> list[Any]:
        """Where the sides of an ``If`` differ in rank, each gets a copy of the nodes after it."""
        for at, node in enumerate(nodes):
            try:
                self._bind(node, first() if first and not at else self._results(node))
            except RankError as fork:
                return self._forked(graph, nodes[at:], fork)
        results = list(map(self._value, graph.outputs))
        if any(each is _REFUSED for each in results):
            raise RefusedError
        return results

    def _forked(
        self, graph: onnx_ir.Graph, nodes: Sequence[onnx_ir.Node], fork: RankError
    ) -> list[Any]:
        def side(first: _Results) -> list[Any]:
            inner = replace(self, forks=self.forks + 1, values=self.values.new_child())
            return inner._rest(graph, nodes, first)

        try:
            if self.forks < _MOST_FORKS:
                return list(branch(fork.test, *(partial(side, each) for each in fork.sides)))
        except RankError:
            if self.node is not None:
                raise
        self._refuse(nodes[0], str(fork))
        raise RefusedError

    def _bind(self, node: onnx_ir.Node, results: Sequence[Any]) -> None:
        self.values.update(zip(node.outputs, results, strict=False))
        if missing := [out for out in node.outputs[len(results) :] if is_used(out)]:
            self._refuse(node, f"with the output {missing[0].name}")
            self.values.update(dict.fromkeys(missing, _REFUSED))

    def _value(self, value: onnx_ir.Value | None) -> Any:
        if value is None or not value.name:
            return None
        if value not in self.values:
            if value.const_value is None:
                raise ShapeError(f"nothing computes '{value.name}'")
            self.values.maps[-1][value] = constant(self.array_of(value.const_value))
        return self.values[value]

    def _results(self, node: onnx_ir.Node) -> Sequence[Any]:
        inputs, layer = list(map(self._value, node.inputs)), builder().layer
        builder().layer = name = layer_of(node) if self.node is None or node.name else layer
        try:
            with ir.Location.name(name):
                return self._written(node, inputs)
        except UnsupportedError as error:
            if isinstance(error, RankError) and node.op_type == "If":
                raise
            self._refuse(node, str(error))
        except RefusedError:
            pass
        except ShapeError as error:
            raise error if "layer '" in str(error) else _at(node, name, error) from None
        finally:
            builder().layer = layer
        return [_REFUSED] * len(node.outputs)

    def _refuse(self, node: onnx_ir.Node, form: str) -> None:
        name = ".".join(filter(None, (node.domain, node.op_type)))
        self.refusals.setdefault(f"{name} {form}".strip(), layer_of(node))

    def _written(self, node: onnx_ir.Node, inputs: list[Any]) -> Sequence[Any]:
        """A node that repeats another gets that one's results, so that their sizes are one."""
        definition, version = DEFINITIONS.get((node.domain, node.op_type)), self.opsets.get("", 1)
        if definition is None and not _body_versions(node, version):
            raise UnsupportedError("")
        attributes = self._attributes(node, definition) if definition else {}
        if any(each is _REFUSED for each in inputs):
            raise RefusedError
        if node in self.overrides:
            return [self.overrides[node](*inputs)]
        if definition is None:
            opsets = {**self.opsets, "": max(version, min(_body_versions(node, version)))}
            return replace(self, node=node, opsets=opsets).run(*_body(node, inputs, opsets))
        results = 1 + max((at for at, out in enumerate(node.outputs) if is_used(out)), default=0)
        extras = {"version": version, "results": results, "scope": replace(self, node=node)}
        attributes |= {key: extras[key] for key in NOT_ATTRIBUTES if key in definition.parameters}
        if "scope" in attributes or not inputs or any(isinstance(each, list) for each in inputs):
            return _by_cases(definition, inputs, attributes)
        key = (node.domain, node.op_type, results, *inputs, repr(dict(node.attributes)))
        if any(each.type is _Kind.TENSOR for each in node.attributes.values()):
            key += (node,)
        if key not in self.values:
            self.values[key] = _by_cases(definition, inputs, attributes)
        return list(self.values[key])

    def _attributes(self, node: onnx_ir.Node, definition: Definition) -> dict[str, Any]:
        """What was an attribute in an early opset, and is an input since, becomes a tensor."""
        found, parameters, given = {}, definition.parameters, dict(node.attributes)
        for key, record in definition.records.items():
            names = [each.name for each in fields(record) if each.name in given]
            found[key] = record(**{name: given.pop(name).value for name in names})
        for name, attribute in given.items():
            if (key := _snake_case(name)) not in parameters or key in NOT_ATTRIBUTES:
                raise UnsupportedError(f"with the attribute {name}")
            value = attribute.value
            if attribute.type is _Kind.TENSOR:
                value = constant(self.array_of(value))
            elif parameters[key].kind is not Parameter.KEYWORD_ONLY:
                is_real = attribute.type in (_Kind.FLOAT, _Kind.FLOATS)
                value = constant(value, F32 if is_real else I64)
            found[key] = value
        kinds = [each.kind for each in parameters.values()]
        count = kinds.count(Parameter.POSITIONAL_OR_KEYWORD)
        extra = [each for each in node.inputs[count:] if each is not None and each.name]
        if extra and Parameter.VAR_POSITIONAL not in kinds:
            raise UnsupportedError(f"with the input {extra[0].name}")
        return found


def is_used(value: onnx_ir.Value) -> bool:
    return bool(value.name) and (bool(value.uses()) or value.is_graph_output())


def layer_of(node: onnx_ir.Node) -> str:
    return node.name or next((each.name for each in node.outputs if each.name), node.op_type)


def _at(node: onnx_ir.Node, name: str, error: ShapeError) -> ShapeError:
    return ShapeError(f"{error}, in the {node.op_type} of layer '{name}'")


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _by_cases(
    definition: Definition, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> Sequence[Any]:
    try:
        return _called(definition, inputs, attributes)
    except UnknownAxesError as unknown:
        axes, rank = unknown.axes, unknown.rank
        given = [from_end(axis, rank) for axis in axes.items()]
        if math.perm(rank, len(given)) not in range(1, _MOST_CASES + 1):
            raise

    def case(choices: Sequence[tuple[int, ...]]) -> Sequence[Tensor]:
        choice, *others = choices
        fixed = constant(choice, axes.dtype).array.reshape(static(axes.shape) or ())
        operands = [constant(fixed) if each is axes else each for each in inputs]
        taken = partial(_by_cases, definition, operands, attributes)
        holds = scalar(True)
        for axis, wanted in zip(given, choice, strict=True):
            holds &= axis.equals(wanted)
        return branch(holds, taken, partial(case, others)) if others else taken()

    return case(list(itertools.permutations(range(rank), len(given))))


def _called(
    definition: Definition, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> Sequence[Any]:
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    halves = [
        x.dtype for x in inputs if definition.widens and isinstance(x, Tensor) and is_half(x.dtype)
    ]
    operands = [widened(x) if halves and isinstance(x, Tensor) else x for x in inputs]
    found = definition.function(*operands, **attributes)
    results = found if isinstance(found, tuple) else (found,)
    keeps_wide = bool(inputs) and isinstance(inputs[0], Tensor) and inputs[0].dtype == F32
    if not halves or keeps_wide:
        return results
    return [rounded(x, halves[0]) if x is not None and x.dtype == F32 else x for x in results]


def _body_versions(node: onnx_ir.Node, version: int) -> list[int]:
    """Gives the opsets in which ONNX defines an op as a function of others."""
    if node.domain or not onnx.defs.has(node.op_type, version):
        return []
    schema: Any = onnx.defs.get_schema(node.op_type, version)
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def _body(
    node: onnx_ir.Node, inputs: Sequence[Any], opsets: Mapping[str, int]
) -> tuple[onnx_ir.Graph, list[Any]]:
    """Gives ONNX's own definition of a node, and the inputs of that."""
    proto = onnx_ir.serde.serialize_node(node)
    given = {name: each for name, each in zip(proto.input, inputs, strict=False) if name}
    typed = [helper.make_value_info(name, _type_of(each)) for name, each in given.items()]
    proto.output[:] = [name or f"unused {at}" for at, name in enumerate(proto.output)]
    graph = helper.make_graph(
        [proto], "body", typed, [onnx.ValueInfoProto(name=n) for n in proto.output]
    )
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()]
    )
    inlined = inliner.inline_selected_functions(
        model, [("", node.op_type)], inline_schema_functions=True
    )
    if any(each.op_type == node.op_type for each in inlined.graph.node):
        raise UnsupportedError("")
    body = onnx_ir.serde.deserialize_graph(inlined.graph)
    for each in body.all_nodes():
        each.name = None
    return body, list(given.values())


def _type_of(value: Tensor | Iterable[Tensor]) -> onnx.TypeProto:
    if not isinstance(value, Tensor):
        return helper.make_sequence_type_proto(_type_of(next(iter(value))))
    shape = [n if isinstance(n, int) else None for n in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def draws_in(graph: onnx_ir.Graph) -> dict[onnx_ir.Node, int]:
    """Numbers the nodes that may draw random numbers."""
    nodes = (node for node in graph.all_nodes() if node.op_type.startswith(_RANDOM))
    return {node: number for number, node in enumerate(nodes)}
