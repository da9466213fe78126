"""A decoder's cache as a buffer of fixed size, which is updated in place.

A model that returns ``concat(past, new)`` copies its whole cache for each token. Here each such
input becomes a buffer with room to spare, and the length of one more input says how much is in use.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir

from dispatch_ir.sample import Array
from importers.errors import ModelError
from importers.formats import Port
from importers.tensors.emission import require
from importers.tensors.movement import insert, narrow, resolved, with_axis
from importers.tensors.scalars import Size, scalar
from importers.tensors.values import Tensor

USED = Port("cache_used", "int64", ("cache_used",))


@dataclass(frozen=True)
class Cache:
    """The ``Concat`` of one cache, and its places among the model's inputs and outputs."""

    node: onnx_ir.Node
    axis: int
    input: int
    output: int

    def past(self, buffer: Array, used: int) -> Array:
        return np.ascontiguousarray(buffer[(slice(None),) * self.axis + (slice(used),)])

    def refilled(self, buffer: Array, present: Array) -> Array:
        """Gives what the buffer holds once the model has returned ``present``."""
        rest = buffer[(slice(None),) * self.axis + (slice(present.shape[self.axis], None),)]
        return np.concatenate([present, rest], self.axis)

    def updated(self, buffer: Tensor, used: Size, new: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the whole buffer, and the part of it that is then in use."""
        count = new.shape[self.axis]
        require(scalar(used + count) <= buffer.shape[self.axis], "the cache is full")
        fitted = resolved(new, with_axis(buffer.shape, self.axis, count))
        whole = insert(buffer, fitted, with_axis([0] * new.rank, self.axis, used), [1] * new.rank)
        return whole, narrow(whole, self.axis, 0, used + count)


def caches_in(graph: onnx_ir.Graph, path: Path) -> Sequence[Cache]:
    found = []
    for position, value in enumerate(graph.outputs):
        node = value.producer()
        if (
            node
            and node.op_type == "Concat"
            and len(node.inputs) == 2
            and node.inputs[0] in graph.inputs
        ):
            past = node.inputs[0]
            assert past is not None
            axis = node.attributes["axis"].as_int() % len(past.shape or [0])
            found.append(Cache(node, axis, list(graph.inputs).index(past), position))
    if not found:
        raise ModelError(
            f"{path} returns no Concat of one of its inputs, as of a cache: leave --fixed-cache out"
        )
    return found
