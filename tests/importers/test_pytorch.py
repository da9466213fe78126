"""Archives as ``torch.export.save`` writes them."""

import json
from collections import OrderedDict

import numpy as np
import pytest

from executors.runtime.device import values_of
from importers.errors import ModelError
from importers.formats import Model
from importers.running import ask, import_model
from tests.importers.test_control_flow import DEVICE
from tuner.frontend.binding import CallShapes

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow


class Result(OrderedDict):
    """As a library's own class of results, which the importer's process does not know."""


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = torch.nn.Linear(4, 4)
        self.register_buffer("offsets", torch.arange(4.0), persistent=False)
        self.register_buffer("total", torch.zeros(4))

    def forward(self, *, x, scratch, scale=1):
        self.total.add_(x.sum(0))
        scratch.mul_(2)
        levels = (x.abs().clamp(0, 1) * 250).to(torch.uint8)
        return Result(hidden=self.dense(x) * scale + self.offsets + self.total, levels=levels)


def test_keywords_classes_buffers_and_dynamic_sizes_mean_what_they_do_in_pytorch(
    compile_bytecode, tmp_path
):
    torch.utils._pytree.register_pytree_node(
        Result,
        lambda r: (list(r.values()), list(r)),
        lambda v, k: Result(zip(k, v, strict=True)),
        serialized_type_name="library.Result",
    )
    layer, path = Layer().eval(), tmp_path / "layer.pt2"
    example = {"x": torch.zeros(3, 4), "scratch": torch.zeros(2), "scale": 3}
    sizes = {"x": {0: torch.export.Dim.DYNAMIC}, "scratch": None, "scale": None}
    torch.export.save(torch.export.export(layer, (), example, dynamic_shapes=sizes), path)
    model = Model(path, CallShapes((("x=2x4xf32",), ("x=5x4xf32",))))
    function = DEVICE.load(compile_bytecode(import_model(model, 120).read()).module, "main")
    signature = json.loads(function.handle.reflection["tuner.signature"])
    assert [each["name"] for each in signature["outputs"]][:2] == ["hidden", "levels"]
    for rows in 7, 1:
        x, scratch = torch.randn(rows, 4), torch.ones(2)
        inputs = [x.numpy(), scratch.numpy().copy()]
        found = values_of(function.call(function.arguments(inputs)))
        if rows == 7:
            [first] = ask(model, "outputs", [(inputs, 0)], timeout=120).outputs
            np.testing.assert_allclose(found[0], first[0], atol=1e-5)
        expected = [*layer(x=x, scratch=scratch, scale=3).values(), scratch]
        for got, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(got, wanted.detach().numpy(), atol=1e-5, strict=True)


def test_only_a_file_that_is_cut_short_is_called_truncated(tmp_path):
    torch.export.save(
        torch.export.export(torch.nn.ReLU(), (torch.zeros(2),)), path := tmp_path / "m.pt2"
    )
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match="is truncated"):
        import_model(Model(path), 60)
