"""Has a runtime draw the numbers that the imported model draws in its first call.

No two generators agree, so this is what lets a model with random ops be compared.
"""

from typing import Any

import numpy as np
import onnx_ir

from importers.onnx.graphs import draws_in
from importers.onnx.ops.random import keys_of, noise
from importers.tensors.values import Constant

_MOST_DRAWS, _PART = 1 << 22, 1 << 20
_REPLAYED = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli")


def replay_draws(source: onnx_ir.Model) -> None:
    """Puts the start of a table in the place of each random op that lies in no loop."""
    for node, number in draws_in(source.graph).items():
        if (
            node.op_type in _REPLAYED
            and node.graph is source.graph
            and source.opset_imports[""] >= 11
        ):
            tape = onnx_ir.tape.Tape()
            result = _replayed(tape, node, number)
            onnx_ir.convenience.replace_nodes_and_values(
                source.graph, node, [node], tape.nodes, node.outputs, [result]
            )


def _replayed(tape: Any, node: onnx_ir.Node, number: int) -> onnx_ir.Value:
    given = {name: each.value for name, each in node.attributes.items()}

    def fixed(values: Any) -> onnx_ir.Value:
        return tape.op("Constant", [], {"value": onnx_ir.tensor(np.asarray(values))})  # type: ignore[no-any-return]

    is_normal = "Normal" in node.op_type
    keys = [*keys_of(number, given.get("seed")), 0]
    parts = (
        noise([_PART], keys, is_normal=is_normal, start=at) for at in range(0, _MOST_DRAWS, _PART)
    )
    table = np.concatenate([part.array for part in parts if isinstance(part, Constant)])
    start = given.get("mean" if is_normal else "low", 0.0)
    spread = given.get("scale", 1.0) if is_normal else given.get("high", 1.0) - start
    shape = (
        tape.op("Shape", node.inputs) if node.inputs else fixed(np.array(given["shape"], np.int64))
    )
    count = tape.op("ReduceProd", [shape], {"keepdims": 0})
    places = tape.op("Range", [fixed(0), count, fixed(1)])
    drawn = tape.op(
        "Reshape",
        [tape.op("Gather", [fixed(table * np.float32(spread) + np.float32(start)), places]), shape],
    )
    like = node.inputs[0] if node.inputs else None
    if node.op_type == "Bernoulli":
        drawn = tape.op("Less", [drawn, tape.op("Cast", [like], {"to": 1})])
    dtype = given.get("dtype") or (like and like.dtype and int(like.dtype)) or 1
    return tape.op("Cast", [drawn], {"to": dtype})  # type: ignore[no-any-return]
