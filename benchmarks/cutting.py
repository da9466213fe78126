"""Cuts an ONNX model where it is chaotic, so that both of its parts can be compared."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers.sides import plain_session
from dispatch_ir.sample import Array


@dataclass(frozen=True)
class Cut:
    """Two tensors of a model, by name.

    Attributes:
        fed: The one that last digits change wholly. It becomes an input.
        watched: The last one before it. It becomes the last output.
    """

    fed: str
    watched: str

    def write(self, source: Path, feed: dict[str, Array], path: Path) -> dict[str, Array]:
        """Gives the cut model's inputs, with what onnxruntime computes for the new one."""
        import onnx

        model = onnx.load(source)
        model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in (self.watched, self.fed))
        *_, watched, fed = plain_session(model.SerializeToString()).run(None, feed)
        del model.graph.output[-2:]
        for node in model.graph.node:
            node.input[:] = ["cut" if each == self.fed else each for each in node.input]
        typed, f32 = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
        model.graph.input.append(typed("cut", f32, fed.shape))
        model.graph.output.append(typed(self.watched, f32, [None] * watched.ndim))
        onnx.save(model, path)
        return feed | {"cut": fed}
