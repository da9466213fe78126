"""Each op that is accepted, against onnxruntime, over its attributes and wide ranges of values."""

from functools import partial
from itertools import groupby, islice
from pathlib import Path

import onnx_ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from iree.compiler import ir

from importers.errors import ModelError
from importers.formats import Model
from importers.onnx.conversion import to_bytecode
from importers.onnx.definitions import DEFINITIONS
from importers.onnx.files import array_of
from importers.onnx.graphs import Scope
from importers.tensors.emission import building
from importers.tensors.values import Constant
from tests.importers import (  # noqa: F401
    drawn_arithmetic,
    drawn_images,
    drawn_movement,
    drawn_quantized,
    drawn_sequences,
)
from tests.support.onnx_cases import GENERATORS, MS, Draw, Fixed, expected_of, fault_of, model_of

PATH = Path("cases.onnx")
_CASES = 9


def folded(case):
    """Gives what the importer computes of weights alone, unless it leaves that to IREE."""
    source = onnx_ir.from_proto(model_of([case], lambda *_: False)[0])
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with building(module, module.body, None):
            scope = Scope(source.opset_imports, partial(array_of, path=PATH))
            results = scope.run(source.graph, ())
    is_known = all(isinstance(each, Constant) for each in results)
    return [each.array for each in results] if is_known else None


def drawn_cases(key):
    """Yields seeded cases that onnxruntime takes, with its results."""
    every = (GENERATORS[key](Draw(seed), key[1]) for seed in range(200))
    return ((case, expected) for case in every if (expected := expected_of(case)) is not None)


def test_every_definition_has_cases():
    """Control flow, sequences and random ops have tests of their own."""
    elsewhere = {"control", "sequences", "random"}
    names = {
        key
        for key, each in DEFINITIONS.items()
        if each.function.__module__.rpartition(".")[2] not in elsewhere
    }
    unknown_to_onnxruntime = {
        ("", "Expm1"),
        ("", "Log1p"),
        (MS, "LayerNormalization"),
        (MS, "SimplifiedLayerNormalization"),
    }
    assert names - set(GENERATORS) == unknown_to_onnxruntime


@pytest.mark.parametrize("key", GENERATORS, ids=lambda key: ".".join(filter(None, key)))
@settings(derandomize=True, max_examples=12, deadline=None, database=None)
@given(seed=st.integers(0, 2**32))
def test_an_op_of_weights_is_computed_as_onnxruntime_does(key, seed):
    case = GENERATORS[key](Draw(seed), key[1])
    if (expected := expected_of(case)) is not None and (found := folded(case)) is not None:
        assert not fault_of(case, found, expected)


def imported(batch, ways):
    """A way is 0 for settings as weights, 1 for them as inputs, and 2 for dynamic sizes."""
    model, feed = model_of(
        batch, lambda n, x: not isinstance(x, Fixed) or (x.may_vary and ways[n] == 1)
    )
    is_dynamic = {f"in{n}_0": way == 2 for n, way in enumerate(ways)}
    calls = [
        [
            tuple(n + step * (n > 1 and is_dynamic.get(name, False)) for n in x.shape)
            for name, x in feed.items()
        ]
        for step in (0, 1)
    ]
    return to_bytecode(onnx_ir.from_proto(model), Model(PATH, lambda _: calls)), list(feed.values())


def way_of(case, wanted):
    """Some sizes, such as the number of a convolution's channels, cannot be left open."""
    try:
        imported([case], [wanted])
    except ModelError:
        assert wanted, case
        return 0
    return wanted


FAMILIES = list(dict.fromkeys(GENERATORS.values()))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=lambda each: each.__name__)
def test_an_op_of_inputs_is_computed_as_onnxruntime_does(family, run_bytecode):
    keys = [key for key, each in GENERATORS.items() if each is family]
    count = max(3, _CASES // len(keys))
    every = [pair for key in keys for pair in islice(drawn_cases(key), count)]
    assert len(every) == count * len(keys)
    faults = []
    for _, pairs in groupby(
        sorted(every, key=lambda pair: pair[0].opset), lambda pair: pair[0].opset
    ):
        batch, expected = zip(*pairs, strict=True)
        found = iter(
            run_bytecode(*imported(batch, [way_of(case, n % 3) for n, case in enumerate(batch)]))
        )
        faults += [
            fault_of(case, list(islice(found, case.results)), wanted)
            for case, wanted in zip(batch, expected, strict=True)
        ]
    assert not list(filter(None, faults))
