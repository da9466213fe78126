"""The schedules of many kinds of pipelines: they settle, compile, and compute the right values."""

import functools
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executors.base import Limits
from executors.local import LocalExecutor
from executors.outcome import Status
from halide_kernels.expressions import Expression
from halide_kernels.knobs import TAILS
from halide_kernels.pipeline import Coordinate, FuncCall
from halide_kernels.rounding import Rounding, rounding_between
from halide_kernels.space import ScheduleSpace
from search_spaces.space import DEFAULT, Config, draw
from tests.support.emulated import needs_emulator
from tuner.generators import read_generator
from tuner.options.settings import ProgramOptions
from tuner.search.custom import task_of
from tuner.targets import resolve_target

ROOT = Path(__file__).parents[2]
INPUTS = {
    "corners": ("3x20x40xf32", "20x40xf32"),
    "in_place_product": ("24x70xf32", "70x48xf32"),
    "softmax": ("6x70xf32",),
    "conv": ("5x9x8xf32", "3x3x8x16xf32"),
    "equalize": ("20x40xu8", "20x40xu8", "256xi32"),
    "sharpen": (),
    "interleaved": ("3x20x70xu8",),
    "grid": ("20x40xf32",),
    "depthwise": ("6x9x32xu8", "3x3x32xu8", "32xi32", "120", "131", "1518500250", "8", "128"),
}
TARGET = resolve_target("host", 2)


@functools.cache
def kernel_of(name):
    source = ProgramOptions(ROOT / "tests/support/generators.py", name, INPUTS[name])
    if name == "depthwise":
        source = ProgramOptions(ROOT / "examples/halide/depthwise.py", None, INPUTS[name])
    return read_generator(source, TARGET)


def check(name, configs):
    task = task_of(kernel_of(name), TARGET)
    with LocalExecutor(TARGET.threads) as executor:
        futures = [executor.try_config(task, config, Limits(60)) for config in configs]
        for config, future in zip(configs, futures, strict=True):
            outcome, text = future.result(), kernel_of(name).space.script(config).text()
            assert outcome.status in (Status.OK, Status.DUPLICATE), f"{outcome.reason}\n{text}"


@pytest.mark.slow
@pytest.mark.parametrize("name", INPUTS)
def test_guesses_are_right_at_every_size_that_they_take(name):
    seeds = kernel_of(name).space.seeds()
    check(name, [seeds[0], seeds[4]])


@pytest.mark.slow
def test_each_tail_strategy_is_offered_and_right():
    space = kernel_of("in_place_product").space
    base = {"out.factor": "none", "out.lanes": 8, "out.unroll.x": 1, "out.unroll.y": 1}
    updates = [space.settle({**base, "out.parallel": 0, "out.tail.x": each}) for each in TAILS]
    updates = {each.knobs["out.tail.x"]: each for each in updates}
    space, base = kernel_of("corners").space, {"response.lanes": 8, "response.unroll.x": 1}
    pure = [space.settle({**base, "response.tail.x": each}) for each in TAILS]
    pure = {each.knobs["response.tail.x"]: each for each in pure}
    assert {*updates, *pure} == set(TAILS)
    check("in_place_product", list(updates.values()))
    check("corners", [config for tail, config in pure.items() if tail not in updates])


def test_a_sliding_window_gets_no_tail_that_goes_over_what_it_has_kept():
    space = kernel_of("corners").space
    sliding = {"yy.compute": "inside", "yy.level": 0, "yy.store": 1, "yy.lanes": 8}
    configs = {x.key: x for x in (space.settle({**sliding, "yy.tail": each}) for each in TAILS)}
    tails = {each.knobs["yy.tail"] for each in configs.values()}
    assert "GuardWithIf" in tails and "ShiftInwards" not in tails
    check("corners", list(configs.values())[:2])


@pytest.mark.slow
@needs_emulator
def test_a_masked_store_of_part_of_an_hvx_vector_is_refused():
    source = ProgramOptions(ROOT / "examples/halide/blur.py", None, ("8x100xu16",))
    kernel = read_generator(source, target := resolve_target("hexagon-hvx128"))
    wish = {"blurred.lanes": 32, "blurred.unroll.x": 1, "blurred.unroll.y": 1}
    config = kernel.space.settle({**wish, "blurred.tail.x": "GuardWithIf", "rows.compute": "root"})
    with LocalExecutor(target=target) as executor:
        outcome = executor.try_config(task_of(kernel, target), config, Limits(60)).result()
    assert outcome.status is Status.COMPILE_ERROR and "masked stores of 32 lanes" in outcome.reason


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(list(INPUTS)), st.integers(), st.booleans())
def test_any_wish_settles_to_a_config_that_stays_and_has_a_script(name, seed, is_strict):
    space = ScheduleSpace(kernel_of(name).space.pipeline, TARGET, is_strict)
    config = draw(space, Random(seed))
    assert space.settle(config.knobs) == config and config.knobs.keys() <= space.knobs.keys()
    text = space.script(config).text()
    compile(text, "schedule.py", "exec")
    assert not (is_strict and name != "depthwise" and "rfactor" in text)


def test_sizes_come_from_the_inputs_or_the_estimates():
    sample, *others = kernel_of("sharpen").samples
    assert [each.shape for each in sample] == [(3, 42, 132), (), (3, 40, 130)]
    assert {(3, 37, 131), (3, 1, 1)} <= {each[-1].shape for each in others}
    assert kernel_of("conv").samples[0][-1].shape == (3, 7, 16)


def test_a_parameter_changes_the_pipeline_and_a_tuple_has_a_buffer_for_each_value():
    path, usual = ROOT / "tests/support/generators.py", kernel_of("interleaved")
    source = ProgramOptions(path, "interleaved", INPUTS["interleaved"], flags=("radius=2",))
    wider = read_generator(source, TARGET)
    assert wider.signature != usual.signature and wider.outputs == 2
    assert [each.shape for each in wider.samples[0]] == [(3, 20, 70), (3, 16, 66), (3, 16, 66)]


def test_the_generators_own_schedule_and_the_autoschedulers_are_rivals():
    kernel = kernel_of("interleaved")
    assert kernel.rivals == ("Adams2019", "Mullapudi2016", "Li2018")
    with LocalExecutor(TARGET.threads) as executor:
        for config in DEFAULT, Config("Mullapudi2016", {}):
            outcome = executor.try_config(task_of(kernel, TARGET), config, Limits(60)).result()
            assert outcome.status is Status.OK, outcome.reason
    assert "apply_autoscheduler" in kernel.export(config)["schedule.py"]


def test_the_tolerance_follows_the_references_own_rounding():
    assert kernel_of("grid").samples[0][0].min() > 0 > kernel_of("conv").samples[0][0].min()
    assert kernel_of("depthwise").integer_slack == 0
    ones = np.ones(4, np.float32)
    assert rounding_between([ones], [ones]) == Rounding(2e-4, 1)
    assert rounding_between([ones], [ones + 2**-10]) == Rounding(2**-8, 1)
    assert rounding_between([ones], [ones * 2]) == Rounding(0.01, 1, is_tame=False)
    levels = np.array([0, 200], np.uint8)
    assert rounding_between([levels], [levels + 1]) == Rounding(None, 1)


def test_calls_are_read_through_lets_and_casts():
    text = "(let t0 = (x + r$x) - 1 in (float32)f$1(t0, y/2) + g(int32((uint8)f$1(x*2, 3))))"
    variables = {"x": "x", "y": "y", "r$x": "r"}
    first, lookup, inner = Expression(text, {"f$1": 0, "g": 1}, variables).accesses()
    assert first == FuncCall(
        0, (Coordinate(frozenset("xr"), -1), Coordinate(frozenset("y"), None, 0.5))
    )
    assert inner == FuncCall(0, (Coordinate(frozenset("x"), None, 2), Coordinate(frozenset(), 3)))
    assert lookup.callee == 1 and lookup.indices[0].is_data
