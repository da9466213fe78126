"""Programs at and beyond the stated limits."""

import contextlib
import resource
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.mlir.function import MAX_DEPTH
from dispatch_ir.reference import NoReferenceError
from executors.base import Limits
from executors.outcome import Status
from search_spaces.registry import spaces_for
from tests.support.faults import SQUARE, ramp, task_of
from tuner.errors import InputError
from tuner.frontend import limits
from tuner.tracing import computing
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import prepare_tasks

VECTOR = "tensor<64xf32>"


def chain(length):
    """One op whose body is a chain of sums and products."""
    names = ("arith.addf", "arith.mulf")
    body = "".join(f"%v{n + 1} = {names[n % 2]} %v{n}, %v0 : f32\n" for n in range(length))
    return f"""func.func @main(%x: {VECTOR}) -> {VECTOR} {{
      %y = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]}} ins(%x : {VECTOR}) outs(%x : {VECTOR}) {{
      ^bb0(%v0: f32, %unused: f32):
        {body} linalg.yield %v{length} : f32
      }} -> {VECTOR}
      return %y : {VECTOR}
    }}"""


def square_of(side):
    """A small input with a large result."""
    row, square = f"tensor<{side}xf32>", f"tensor<{side}x{side}xf32>"
    return f"""func.func @main(%x: {row}) -> {square} {{
      %empty = tensor.empty() : {square}
      %y = linalg.broadcast ins(%x : {row}) outs(%empty : {square}) dimensions = [0]
      return %y : {square}
    }}"""


@contextlib.contextmanager
def memory_to_spare(size):
    old = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + size, old[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, old)


@pytest.mark.parametrize(
    ("size", "message"), [(9 << 30, "limit of 8 GiB"), (7 << 30, "neither MLIR bytecode")]
)
def test_a_huge_file_is_refused_unread(load, tmp_path, size, message):
    with (tmp_path / "huge.mlir").open("wb") as file:
        file.truncate(size)
    with memory_to_spare(1 << 28), pytest.raises(InputError, match=message):
        load(tmp_path / "huge.mlir")


@pytest.mark.parametrize(
    ("side", "spare", "message"),
    [
        (100_000, 1 << 28, "limit is 8 GiB"),
        (24_000, 3 << 30, "limit of 2 GiB"),
        (20_000, 1 << 28, "do not fit in memory"),
    ],
)
def test_a_huge_result_is_refused(listing_of, side, spare, message):
    listing = listing_of(square_of(side))
    with memory_to_spare(spare), pytest.raises(InputError, match=message):
        choose_arguments(listing)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("module attributes {a.b = " + "[" * 100_000, "brackets deeper than the limit of 1000"),
        ("module {" * 200 + "}" * 200, "regions deeper than the limit of 100"),
    ],
    ids=["brackets", "regions"],
)
def test_deep_nesting_is_refused(load, source, message):
    with pytest.raises(InputError, match=message):
        load(source)


@settings(derandomize=True, deadline=None)
@given(st.text('()[]{}"\\/ é'), st.sampled_from([0, 1]))
def test_brackets_in_strings_and_comments_do_not_count(noise, beyond):
    escaped = noise.replace("\\", "\\\\").replace('"', '\\"')
    text = f'(// {noise}\r\n"{escaped}"' + "[" * (limits.MAX_BRACKETS - 1 + beyond)
    assert limits.brackets_are_too_deep(text.encode()) == bool(beyond)


@pytest.mark.parametrize("length", [MAX_DEPTH + 1, 10 * MAX_DEPTH])
def test_a_dispatch_beyond_the_depth_keeps_irees_choice(listing_of, target, executor, length):
    listing = listing_of(chain(length))
    (workload,) = prepare_tasks(listing, choose_arguments(listing), target, executor)
    assert workload.task is None and f"limit of {MAX_DEPTH}" in workload.reason


def test_a_dispatch_within_the_depth_is_tuned(listing_of, target, executor):
    listing = listing_of(chain(MAX_DEPTH - 3))
    (workload,) = prepare_tasks(listing, choose_arguments(listing), target, executor)
    seed = spaces_for(workload.task.problem)[0].seeds()[0]
    outcome = executor.try_config(workload.task, seed, Limits(120)).result()
    assert outcome.status is Status.OK, outcome.reason


def test_a_large_call_is_computed_in_a_child_under_limits(monkeypatch):
    monkeypatch.setattr(computing, "SMALL_ELEMENTS", 0)
    task = task_of(SQUARE)
    call = task.problem.dispatch, task.samples[0]
    (output,) = computing.compute(*call, time.monotonic() + 300, None)
    np.testing.assert_allclose(output, ramp() ** 2, rtol=1e-6, atol=1e-30)
    with pytest.raises(TimeoutError):
        computing.compute(*call, time.monotonic(), None)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1 << 20))
    assert isinstance(computing.compute(*call, time.monotonic() + 300, None), NoReferenceError)
