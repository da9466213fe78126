"""Bodies of loops and branches, and sizes that come from data, against NumPy."""

import numpy as np
import pytest

from tests.support.commands import normal
from tests.support.drawn_programs import generic

WEIGHTS, OTHERS = (each / 10 for each in normal((96, 96), (96, 96)))
ROWS = "tensor<?x96xf32>"
START = f"""
  %w = arith.constant dense<"0x{WEIGHTS.tobytes().hex()}"> : tensor<96x96xf32>
  %v = arith.constant dense<"0x{OTHERS.tobytes().hex()}"> : tensor<96x96xf32>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
"""


def _mapped(result, op, operand):
    return f"""%{result} = {generic("ij", "", ["i, j"])} outs(%{operand} : {ROWS}) {{
      ^bb0(%a: f32):
        %b = {op} %a : f32
        linalg.yield %b : f32
    }} -> {ROWS}"""


def _layer(result, operand, weights, bias=None):
    """Gives ``tanh(bias + operand @ transpose(weights))``."""
    return f"""
    %{result}_rows = tensor.dim %{operand}, %c0 : {ROWS}
    %{result}_empty = tensor.empty(%{result}_rows) : {ROWS}
    %{result}_zeros = linalg.fill ins(%zero : f32) outs(%{result}_empty : {ROWS}) -> {ROWS}
    %{result}_sum = {generic("ijk", "k", ["i, k", "j, k", "i, j"])}
      ins(%{operand}, %{weights} : {ROWS}, tensor<96x96xf32>)
      outs(%{bias or f"{result}_zeros"} : {ROWS}) {{
      ^bb0(%a: f32, %b: f32, %so_far: f32):
        %term = arith.mulf %a, %b : f32
        %next = arith.addf %so_far, %term : f32
        linalg.yield %next : f32
    }} -> {ROWS}
    {_mapped(result, "math.tanh", f"{result}_sum")}"""


@pytest.fixture
def built(build, tmp_path):
    def built(arguments, body, *inputs):
        text = f"func.func @main({arguments}) -> {ROWS} {{{START}{body}\nreturn %y : {ROWS}\n}}"
        (path := tmp_path / "program.mlir").write_text(text)
        found = build(path, inputs)
        assert "pack_weights" in found.applied
        return found

    return built


def _products(found):
    """Counts the calls of each product, all of which must have packed weights and our kernel."""
    tasks = [each for each in found.tasks if "contraction" in each.entry.name]
    assert all(found.guesses[each].strategy == "contraction" for each in tasks)
    return sorted(each.calls for each in tasks)


def test_a_recurrent_cell_gets_packed_weights(built):
    body = f"""
    %steps = tensor.dim %x, %c0 : tensor<?x?x96xf32>
    %batch = tensor.dim %start, %c0 : {ROWS}
    %y = scf.for %t = %c0 to %steps step %c1 iter_args(%h = %start) -> {ROWS} {{
      %now = tensor.extract_slice %x[%t, 0, 0] [1, %batch, 96] [1, 1, 1]
        : tensor<?x?x96xf32> to {ROWS}
      {_layer("new", "h", "w", bias="now")}
      scf.yield %new : {ROWS}
    }}"""
    found = built(f"%x: tensor<?x?x96xf32>, %start: {ROWS}", body, *normal((7, 5, 96), (5, 96)))
    assert _products(found) == [7]
    for steps, batch in (7, 5), (1, 1), (0, 2), (3, 14):
        x, state = inputs = normal((steps, batch, 96), (batch, 96))
        for now in x:
            state = np.tanh(now + state @ WEIGHTS.T)
        np.testing.assert_allclose(found(*inputs)[0], state, atol=1e-5)


def test_the_branch_that_the_call_does_not_take_is_tuned_too(built):
    body = f"""{_layer("first", "x", "w")}
    %holds = tensor.extract %flag[] : tensor<i1>
    %y = scf.if %holds -> {ROWS} {{
      {_layer("one", "first", "v", bias="x")}
      scf.yield %one : {ROWS}
    }} else {{
      {_layer("other", "first", "v")}
      {_mapped("negated", "arith.negf", "other")}
      scf.yield %negated : {ROWS}
    }}"""
    (x,) = normal((9, 96))
    found = built(f"%x: {ROWS}, %flag: tensor<i1>", body, x, np.array(True))
    assert _products(found) == [0, 1, 1]
    product = np.tanh(x @ WEIGHTS.T) @ OTHERS.T
    np.testing.assert_allclose(found(x, np.array(True))[0], np.tanh(x + product), atol=1e-5)
    np.testing.assert_allclose(found(x, np.array(False))[0], -np.tanh(product), atol=1e-5)


def test_a_loop_whose_end_depends_on_its_results_is_traced_exactly(built):
    body = f"""
    %least = arith.constant 0.02 : f32
    %y = scf.while (%h = %x) : ({ROWS}) -> {ROWS} {{
      %corner = tensor.extract %h[%c0, %c0] : {ROWS}
      %size = math.absf %corner : f32
      %goes_on = arith.cmpf ogt, %size, %least : f32
      scf.condition(%goes_on) %h : {ROWS}
    }} do {{
      ^bb0(%old: {ROWS}):
      {_layer("new", "old", "w")}
      scf.yield %new : {ROWS}
    }}"""
    (x,) = normal((4, 96))
    state, steps = x, 0
    while abs(state[0, 0]) > 0.02:
        state, steps = np.tanh(state @ WEIGHTS.T), steps + 1
    found = built(f"%x: {ROWS}", body, x)
    assert _products(found) == [steps] and steps > 2
    np.testing.assert_allclose(found(x)[0], state, atol=1e-5)


def test_what_follows_a_size_from_data_is_tuned_as_dynamic(built):
    body = f"""
    %number = tensor.extract %counts[%c0] : tensor<16xi64>
    %count = arith.index_cast %number : i64 to index
    %some = tensor.extract_slice %x[1, 0] [%count, 96] [1, 1] : tensor<40x96xf32> to {ROWS}
    {_layer("y", "some", "w")}"""
    (x,), counts = normal((40, 96)), np.arange(11, 27)
    found = built("%x: tensor<40x96xf32>, %counts: tensor<16xi64>", body, x, counts)
    assert _products(found) == [1]
    [task] = (each.task for each in found.tasks if "contraction" in each.entry.name)
    assert 11 in task.problem.scalars and len(task.samples) > 1
    for count in 0, 1, 11, 39:
        [got] = found(x, np.full(16, count))
        np.testing.assert_allclose(got, np.tanh(x[1 : 1 + count] @ WEIGHTS.T), atol=1e-5)
